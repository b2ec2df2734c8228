"""Where the workflow's own files are: in the wheel's bundle, or in the checkout."""

from pathlib import Path

__all__ = ["LIBRARY_ROOT", "PROJECT_ROOT", "get_script_path"]

_PACKAGE = Path(__file__).resolve().parents[1]
LIBRARY_ROOT = _PACKAGE.parent
PROJECT_ROOT = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parents[2]


def get_script_path(name: str) -> Path:
    return PROJECT_ROOT / "workflow" / "scripts" / f"{name}.py"
