"""Options that several commands parse alike."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from dklab.utils.errors import InputError

__all__ = ["parse_bounds", "parse_restrictions"]


def parse_restrictions(arguments: Namespace) -> dict[str, Any]:
    """Return `--fix`, `--bounds` and `--constraint` as the library's keyword arguments."""
    return {
        "fix": _parse_assignments("--fix", "NAME=VALUE", arguments.fix),
        "bounds": parse_bounds(arguments.bounds),
        "constraints": arguments.constraint,
    }


def parse_bounds(assignments: Sequence[str]) -> dict[str, list[str]]:
    ranges = _parse_assignments("--bounds", "NAME=LOW:HIGH", assignments)
    return {name: text.split(":") for name, text in ranges.items()}


def _parse_assignments(option: str, form: str, assignments: Sequence[str]) -> dict[str, str]:
    values = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator or name in values:
            raise InputError(f"{option} takes {form}, once for an input, not {assignment!r}.")
        values[name] = value
    return values
