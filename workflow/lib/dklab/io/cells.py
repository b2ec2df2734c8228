"""What all column kinds share: missing values, text extraction and errors that name a row."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dklab.utils.errors import InputError

__all__ = [
    "MISSING_TOKENS",
    "TEXT_DTYPE",
    "extract_groups",
    "get_text",
    "is_binary_or_nested",
    "reject_cells",
]

TEXT_DTYPE = pd.StringDtype("pyarrow")
# These words mean a missing value among numbers or dates, but can name a category.
MISSING_WORDS = frozenset({"none", "nil", "missing", "unknown", "not available", "tbd"})
MISSING_TOKENS = MISSING_WORDS | {
    *("", "-", "--", "---", "–", "—", "?", ".", "..", "\\n"),
    *("na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)"),
    *("(blank)", "#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
}


def get_text(cells: pd.Series, keep_words: bool = False) -> pd.Series:
    """Return the cells that hold a value, as trimmed text."""
    text = cells.dropna().astype(TEXT_DTYPE).str.strip()
    tokens = MISSING_TOKENS - MISSING_WORDS if keep_words else MISSING_TOKENS
    is_missing = pc.is_in(pc.ascii_lower(pa.array(text)), pa.array(list(tokens)))
    return text[~is_missing.to_numpy(zero_copy_only=False)]


def is_binary_or_nested(cells: pd.Series) -> bool:
    values = cells.dropna() if cells.dtype == object else cells.iloc[:0]
    return len(values) > 0 and (
        isinstance(values.iloc[0], bytes) or pd.api.types.is_list_like(values.iloc[0])
    )


def extract_groups(text: pd.Series, pattern: str) -> pd.DataFrame:
    """Return the named groups of the cells that match all of `pattern`; an unused group is ""."""
    matches = pc.extract_regex(pa.array(text), f"(?i)^(?:{pattern})$")
    is_match = matches.is_valid()
    groups = pa.Table.from_struct_array(matches.filter(is_match)).to_pandas()
    return groups.set_axis(text.index[is_match.to_numpy(zero_copy_only=False)])


def reject_cells(invalid_cells: pd.Series, reason: str) -> None:
    """Raise an InputError that names the first of `invalid_cells`, if there are any."""
    if count := len(invalid_cells):
        suffix = f" {count - 1:,} more cells of that column are affected." if count > 1 else ""
        location = f"Row {invalid_cells.index[0]}, column {invalid_cells.name!r}"
        raise InputError(f"{location}: {str(invalid_cells.iloc[0])[:60]!r} {reason}{suffix}")
