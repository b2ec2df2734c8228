"""Writing CSV that a spreadsheet displays and does not evaluate."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dklab.io.cells import TEXT_DTYPE, is_binary_or_nested
from dklab.utils.errors import InputError

__all__ = ["append_columns", "check_csv_path", "to_csv"]

FORMULA = re.compile(r"(?s:\s*[-+=@].*|[\t\r].*)")
SIGNED_NUMBER = re.compile(r"\s*[-+]?[\d.,' ]*(?:\d[eEdD][-+]?\d+)?%?\s*|-+")
NEEDS_QUOTES = re.compile(r'[",\r\n]')
# Most cells that need no escaping. pandas would match it in Python, fifty times more slowly.
PLAIN_CELL = r'^(?:-?[0-9.]*[0-9](?:[eE][-+]?[0-9]+)?|[A-Za-z0-9][^",\r\n]*)$'
NON_CSV_SUFFIXES = {
    *(".safetensors", ".onnx", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".dta"),
    *(".parquet", ".pq", ".gz", ".bz2", ".xz", ".zst", ".zip"),
}


def _format_cells(cells: pd.Series) -> pa.Array:
    if cells.dtype.kind in "fiu":
        return pa.array(cells).cast(pa.large_string())
    if cells.dtype == bool:
        return pa.array(["False", "True"], pa.large_string()).take(cells.to_numpy(int))
    if is_binary_or_nested(cells):
        cells = cells.map(str, na_action="ignore")
    text = pa.chunked_array(cells.astype(TEXT_DTYPE), pa.large_string()).combine_chunks()
    is_special = pc.invert(pc.match_substring_regex(text, PLAIN_CELL).fill_null(True))
    if not is_special.true_count:
        return text
    escaped = map(_escape_cell, text.filter(is_special).to_pylist())
    return pc.replace_with_mask(text, is_special, pa.array(escaped, text.type))


def _escape_cell(cell: str) -> str:
    if FORMULA.fullmatch(cell) and not SIGNED_NUMBER.fullmatch(cell):
        cell = f"'{cell}"
    return '"' + cell.replace('"', '""') + '"' if NEEDS_QUOTES.search(cell) else cell


def _join_cells(columns: Iterable[pa.Array]) -> bytes:
    # pyarrow's own writer quotes every text cell, including the numbers that are passed through.
    comma, newline, empty, quotes = pa.array([",", "\r\n", "", '""'], pa.large_string())
    lines = pc.binary_join_element_wise(*columns, comma, null_handling="replace")
    lines = pc.binary_join_element_wise(
        pc.if_else(pc.equal(lines, empty), quotes, lines), empty, newline
    )
    text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), empty)
    return text[0].as_buffer().to_pybytes()


def to_csv(table: pd.DataFrame, header: bool = True) -> bytes:
    """Format a table. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    names = ",".join(_escape_cell(str(name)) for name in table.columns) or '""'
    body = b"" if table.empty else _join_cells(_format_cells(cells) for _, cells in table.items())
    return f"{names}\r\n".encode() * header + body


def append_columns(table: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Append a model's outputs, with a prefix if one of the user's columns has their name."""
    prefix = ""
    while any(prefix + name in table for name in columns):
        prefix += "predicted_"
    return pd.concat([table, pd.DataFrame(columns, table.index).add_prefix(prefix)], axis=1)


def check_csv_path(path: Path, header_suffix: str | None = None) -> None:
    """Refuse an output path unless it is new, empty, a device, a pipe or a CSV file.

    A text file is CSV if its name ends with .csv, or its first line with `header_suffix`.
    """
    if path.is_dir() or {path.suffix.lower(), path.resolve().suffix.lower()} & NON_CSV_SUFFIXES:
        raise InputError(f"The output is plain CSV, so it cannot be written to {path}.")
    if not path.is_file():
        return
    with path.open("rb") as file:
        head = file.read(65_536)
    is_csv = path.resolve().suffix.lower() == ".csv" or (
        header_suffix is not None and head.split(b"\n")[0].rstrip().endswith(header_suffix.encode())
    )
    if head and (b"\0" in head or not is_csv):
        raise InputError(f"{path} exists and is not a CSV file, so it was not overwritten.")
