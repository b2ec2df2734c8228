"""Reading the import statements of a Python file, without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from dklab.utils.errors import InputError

__all__ = ["parse_imports"]


def parse_imports(path: Path) -> list[tuple[int, tuple[str, ...]]]:
    """List each imported name as its relative level and its dotted parts.

    The keys of stored simulator runs depend on the result, so it must not change for the same file.
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix != ".py":
        return []
    try:
        return list(_walk_imports(ast.parse(path.read_bytes())))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from error


def _walk_imports(node: ast.AST) -> Iterator[tuple[int, tuple[str, ...]]]:
    if isinstance(node, ast.Import):
        yield from ((0, tuple(alias.name.split("."))) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module_parts = node.module.split(".") if node.module else []
        yield from ((node.level, (*module_parts, alias.name)) for alias in node.names)
    elif not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from _walk_imports(child)
