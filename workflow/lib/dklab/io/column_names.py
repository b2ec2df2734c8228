"""Matching column names as people type them."""

import unicodedata
from collections.abc import Iterable

from dklab.utils.errors import make_unknown_name_error

__all__ = ["find_column", "normalize_name"]


def normalize_name(name: object) -> str:
    """Remove differences in case, spacing, Unicode form and a leading comment marker."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ")
    return " ".join(text.split()).removeprefix("# ")


def find_column(name: str, columns: Iterable[object], kind: str = "column") -> int:
    """Return the index of the column with exactly this name, or else the same normalized name.

    `kind` is what an error calls it.
    """
    names = [str(column) for column in columns]
    if name in names:
        return names.index(name)
    matches = [
        index for index, other in enumerate(names) if normalize_name(other) == normalize_name(name)
    ]
    if len(matches) != 1:
        raise make_unknown_name_error(kind, name, names)
    return matches[0]
