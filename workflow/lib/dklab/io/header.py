"""Finding the header in a file's first rows, and removing later rows that are not data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd

from dklab.io.cells import MISSING_TOKENS, TEXT_DTYPE
from dklab.io.column_names import normalize_name
from dklab.io.limits import MAX_COLUMN_COUNT, STREAMING_LIMITS
from dklab.io.numbers import is_number_like
from dklab.utils.errors import InputError

__all__ = [
    "HEAD_ROW_COUNT",
    "Header",
    "find_header_index",
    "make_column_names",
    "parse_header",
    "trim_row",
]

MAX_HEADER_ROW = 100
HEAD_ROW_COUNT = MAX_HEADER_ROW + 20

type Rows = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Header:
    """The header's row number (from 1), its cells as written, and the column names."""

    row_number: int
    cells: list[str]
    names: list[str]

    def remove_non_data_rows(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Remove blank rows, and the repeated headers of concatenated files.

        With one column, a blank row is a missing value and stays.
        """
        is_blank = np.full(len(chunk), len(self.names) > 1)
        is_header = np.ones(len(chunk), bool)
        for index, header_cell in enumerate(self.cells):
            if not (is_blank | is_header).any():
                return chunk
            text = chunk.iloc[:, index].astype(TEXT_DTYPE).str.strip().fillna("")
            is_blank &= (text == "").to_numpy(bool)
            is_header &= (text == header_cell).to_numpy(bool)
        return chunk[~(is_blank | is_header)]


def trim_row(cells: Sequence[Any]) -> list[Any]:
    """Remove the empty cells at the end."""
    length = len(cells)
    while length and not str(cells[length - 1]).strip():
        length -= 1
    return list(cells[:length])


def find_header_index(head: Rows, expected_names: Iterable[str]) -> tuple[int | None, int]:
    """Return the header's index in `head` (None if all is blank), and how many names it matches.

    Rows with few cells are titles. Of the others, the header is the first with the most expected
    names and, since data can equal a name too, the most text. Failing that, it is the first.
    """
    expected = set(map(normalize_name, expected_names))
    rows = [[cell for cell in row[: 2 * MAX_COLUMN_COUNT] if str(cell).strip()] for row in head]
    if not any(rows[:MAX_HEADER_ROW]):
        return None, 0
    typical_count = median_low([len(row) for row in rows if row][-20:])

    def rank_row(index: int) -> tuple[int, bool, int]:
        match_count = len(expected.intersection(map(normalize_name, rows[index])))
        is_wide = 2 * len(rows[index]) > typical_count
        if not match_count:
            return 0, is_wide, 0
        text_count = len({cell for cell in rows[index] if not is_number_like(cell)})
        return match_count, is_wide, min(text_count, typical_count)

    index = max((index for index, row in enumerate(rows[:MAX_HEADER_ROW]) if row), key=rank_row)
    return index, rank_row(index)[0]


def parse_header(
    head: Rows, expected_names: Sequence[str], notes: list[str], allows_row_names: bool = False
) -> Header:
    """Find and check the header. `head` holds the file's first rows, untrimmed."""
    trimmed_rows = list(map(trim_row, head))
    index, match_count = find_header_index(trimmed_rows, expected_names)
    if index is None:
        raise InputError(f"The table is empty, or its first {MAX_HEADER_ROW} rows are.")
    cells, body = trimmed_rows[index], [row for row in trimmed_rows[index + 1 :] if row]
    if not match_count and 2 * sum(map(is_number_like, cells)) >= len(cells):
        raise InputError(
            f"The table has no header: row {index + 1} holds numbers, and no row names "
            f"{expected_names[0]!r}. Add a first row with the column names."
        )
    if allows_row_names and _has_row_names(body, len(head[index])):
        notes.append("The header is one cell short, so the first column was read as row names.")
        cells = ["", *cells]
    else:  # columns without a name count if they hold data
        width = min(max(map(len, body), default=0), len(head[index]))
        cells += [""] * (width - len(cells))
    STREAMING_LIMITS.check_counts(column_count=len(cells))
    _reject_units_row(trimmed_rows[index + 1 :], index + 2)
    return Header(index + 1, [str(cell).strip() for cell in cells], make_column_names(cells))


def _has_row_names(body: Rows, header_length: int) -> bool:
    """Recognize R's write.table, which writes no header cell for its row names."""
    row_names = [str(row[0]).strip() for row in body]
    return (
        2 * sum(len(row) == header_length + 1 for row in body) > len(body)
        and len(set(row_names)) == len(row_names)
        and all(name.isdecimal() or not is_number_like(name) for name in row_names)
    )


def _reject_units_row(body: Rows, row_number: int) -> None:
    if len(body) < 3 or any(map(is_number_like, body[0])):
        return
    first_row, *rows = (
        {
            index: cell
            for index, cell in enumerate(row)
            if str(cell).strip().lower() not in MISSING_TOKENS
        }
        for row in body[:20]
    )
    units = [
        str(cell)
        for index, cell in first_row.items()
        if {is_number_like(row[index]) for row in rows if index in row} == {True}
    ]
    if len(units) > 1 or len(units) == len(first_row) == 1:
        raise InputError(
            f"Row {row_number} holds units or a second header ({', '.join(units[:5])}) above "
            "columns of numbers. Delete that row."
        )


def make_column_names(cells: Sequence[Any]) -> list[str]:
    cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
    names = [" ".join(str(cell).split()) or f"Unnamed: {i}" for i, cell in enumerate(cells)]
    match names[0].split() if names else []:
        case ["#", name] if name not in names:  # numpy.savetxt writes the header as a comment
            names[0] = name
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} columns are called {name!r}. Give each a unique name.")
    return names
