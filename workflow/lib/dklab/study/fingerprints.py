"""Content digests of data and of code: every local module imported, and each library's version."""

import hashlib
import json
import sys
from dataclasses import dataclass, is_dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dklab.simulation.digests import DIGEST_LENGTH, hash_file
from dklab.utils.errors import InputError
from dklab.utils.imports import parse_imports
from dklab.utils.paths import LIBRARY_ROOT

__all__ = [
    "CodeFingerprint",
    "compute_code_fingerprint",
    "compute_digest",
    "find_imports",
]

# The distributions that determine a package's results, where they are not just its namesake.
DISTRIBUTIONS = {
    "gpytorch": ("gpytorch", "linear_operator", "torch"),
    "mpl_toolkits": ("matplotlib",),
    "pandas": ("pandas", "numpy"),
    "scipy": ("scipy", "numpy"),
    "seaborn": ("seaborn", "matplotlib"),
    "sklearn": ("scikit-learn", "scipy", "numpy"),
    "yaml": ("pyyaml",),
}


@dataclass(frozen=True)
class CodeFingerprint:
    file_digests: dict[str, str]
    library_versions: dict[str, str]

    @property
    def source_digest(self) -> str:
        """Independent of the paths, so that a checkout can be moved."""
        return compute_digest(sorted(self.file_digests.values()))

    @property
    def digest(self) -> str:
        return compute_digest(self.source_digest, self.library_versions)

    def check_unchanged(self) -> None:
        """A result made by other code than its key describes would stay cached as if valid."""
        for path, digest in self.file_digests.items():
            if hash_file(Path(path)) != digest:
                raise InputError(f"{path} was edited while the study ran. Run it again.")
        for name, expected in self.library_versions.items():
            if (actual := _get_version(name)) != expected:
                raise InputError(
                    f"The study was started with {name} {expected}, but this job finds {actual}. "
                    "Use one environment for both."
                )


def compute_digest(*values: Any) -> str:
    """Hash JSON values, dataclasses and paths."""
    text = json.dumps(
        values, sort_keys=True, default=lambda x: vars(x) if is_dataclass(x) else str(x)
    )
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def compute_code_fingerprint(source: str) -> CodeFingerprint:
    """Fingerprint a `file.py` or a `package.module`, with everything that it imports."""
    files, packages = find_imports(source)
    names = sorted({name for package in packages for name in _find_distributions(package)})
    return CodeFingerprint(
        {str(path): hash_file(path) for path in sorted(files)},
        {name: version for name in names if (version := _get_version(name))},
    )


def find_imports(source: str) -> tuple[set[Path], set[str]]:
    """Return the source files that `source` imports, transitively, and the installed packages.

    Source files are dklab's, those beside a `file.py`, and those outside site-packages, whose
    version, if they have one, does not follow their edits.
    """
    if source.endswith(".py"):
        queue, packages = [Path(source).expanduser()], set()
        script_directory = queue[0].parent
    else:
        paths, package = _resolve_module(tuple(source.split(".")), None, None)
        queue, packages, script_directory = list(paths), {package}, None
    files = set(queue)
    while queue:
        path = queue.pop()
        for level, parts in _parse_imports(path):
            root = path.absolute().parents[level - 1] if level else None
            paths, package = _resolve_module(parts, root, script_directory)
            queue += paths - files
            files |= paths
            packages.add(package)
    return files, packages - sys.stdlib_module_names - {""}


@cache
def _resolve_module(
    parts: tuple[str, ...], root: Path | None, script_directory: Path | None
) -> tuple[set[Path], str]:
    """Return the source files that importing a dotted name runs, or else its installed package."""
    if (root := root or _find_source_root(parts[0], script_directory)) is None:
        return set(), parts[0]
    stems = [root.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
    paths = [path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py")]
    return set(filter(Path.is_file, paths)), ""


@cache
def _find_source_root(package: str, script_directory: Path | None) -> Path | None:
    if package == "dklab":
        return LIBRARY_ROOT
    if package in sys.stdlib_module_names:
        return None
    if script_directory and any(
        (script_directory / f"{package}{end}").exists() for end in (".py", "/")
    ):
        return script_directory
    spec = find_spec(package)
    locations = spec and list(spec.submodule_search_locations or filter(None, [spec.origin]))
    root = Path(locations[0]).parent if locations else None
    return None if root is None or _is_install_directory(root) else root


@cache
def _is_install_directory(path: Path) -> bool:
    return path.name in ("site-packages", "dist-packages") or any(path.glob("*.dist-info"))


_parse_imports = cache(parse_imports)


@cache
def _find_distributions(package: str) -> tuple[str, ...]:
    if package in DISTRIBUTIONS or _get_version(package):
        return DISTRIBUTIONS.get(package, (package,))
    return tuple(metadata.packages_distributions().get(package, ()))  # slow, hence last


@cache
def _get_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution).partition("+")[0]  # a login node may lack +cuda
    except metadata.PackageNotFoundError:
        return None
