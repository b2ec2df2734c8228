"""A package imports only the packages before it, and only the last two know Snakemake."""

import ast
import re

import pytest

from dklab.utils.paths import LIBRARY_ROOT, PROJECT_ROOT

ORDER = [
    *("utils", "data", "io", "preprocessing", "gp", "serialization", "estimators", "simulation"),
    *("analysis", "surrogates", "evaluation", "problems", "reproductions", "reporting"),
    *("study", "cli"),
]


def list_imports(path):
    """Yield the dotted name of every import, including lazy ones and those for type checking."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_order_lists_every_package_as_documented():
    packages = {path.parent.name for path in (LIBRARY_ROOT / "dklab").glob("*/__init__.py")}
    assert packages == set(ORDER)
    page = (PROJECT_ROOT / "docs" / "architecture.md").read_text()
    assert re.findall(r"(?m)^\| `(\w+)/` \|", page) == ORDER


@pytest.mark.parametrize("package", ORDER)
def test_package_imports_only_earlier_packages(package):
    paths = list((LIBRARY_ROOT / "dklab" / package).rglob("*.py"))
    allowed = tuple(f"dklab.{name}." for name in ORDER[: ORDER.index(package) + 1])
    restricted = ("dklab.",) if package in ("study", "cli") else ("dklab.", "snakemake")
    assert len(paths) > 1
    violations = [
        f"{path.name} imports {name}"
        for path in paths
        for name in list_imports(path)
        if f"{name}.".startswith(restricted) and not f"{name}.".startswith(allowed)
    ]
    assert violations == []
