"""The error for anything that a user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral

__all__ = ["InputError", "check_seed", "make_unknown_name_error"]


class InputError(ValueError):
    """Bad input. The command line prints the message alone, so it must name cause and remedy."""


def check_seed(seed: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"The seed must be a non-negative integer, not {seed!r}.")


def make_unknown_name_error(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """Describe a misspelt name, with the nearest valid one."""
    choices = list(valid)
    nearest = get_close_matches(str(name), choices, n=1, cutoff=0)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} The choices are: {listed}.")
