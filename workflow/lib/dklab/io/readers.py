"""Reading any supported file as chunks of raw cells, indexed by the file's row numbers."""

import csv
import lzma
import struct
import warnings
import zlib
from collections.abc import Iterator, Sequence
from compression.zstd import ZstdError
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from dklab.io.delimited import read_delimited_chunks
from dklab.io.header import HEAD_ROW_COUNT, find_header_index, make_column_names, parse_header
from dklab.io.limits import IN_MEMORY_LIMITS, STREAMING_LIMITS, Limits
from dklab.io.options import ReadOptions
from dklab.utils.errors import InputError, make_unknown_name_error

__all__ = ["read_chunks"]

CHUNK_CELL_COUNT = 400_000
STATA_CHUNK_ROW_COUNT = 20_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
READ_ERRORS = (
    *(OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError, ZstdError, BadZipFile),
    *(CalamineError, pa.ArrowException),
)


def read_chunks(
    path: Path,
    expected_names: Sequence[str],
    options: ReadOptions,
    limits: Limits = STREAMING_LIMITS,
) -> Iterator[pd.DataFrame]:
    """Yield chunks, which can be empty. `expected_names` tell the header from a title."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            yield from _assign_row_numbers(_read_parquet_chunks(path, limits), limits)
        elif suffix == ".dta":
            yield from _assign_row_numbers(_read_stata_chunks(path), limits)
        elif suffix in WORKBOOK_SUFFIXES:
            yield _read_workbook(path, expected_names, options, limits)
        else:
            yield from read_delimited_chunks(path, expected_names, options, limits)
    except UnicodeError as error:
        raise InputError(
            f"{path} cannot be decoded as {options.encoding or 'text'}. Save it as UTF-8, or "
            "specify its encoding, such as --encoding cp1252 or --encoding utf-16-le."
        ) from error
    except READ_ERRORS as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _assign_row_numbers(chunks: Iterator[pd.DataFrame], limits: Limits) -> Iterator[pd.DataFrame]:
    row_count = 0
    for chunk in chunks:
        chunk.columns = make_column_names(list(chunk.columns))
        chunk.index = range(row_count + 1, row_count + 1 + len(chunk))
        row_count += len(chunk)
        limits.check_counts(row_count, len(chunk.columns))
        yield chunk


def _read_parquet_chunks(path: Path, limits: Limits) -> Iterator[pd.DataFrame]:
    file = pq.ParquetFile(path)
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    limits.check_counts(file.metadata.num_rows, len(names))
    for batch in file.iter_batches(CHUNK_CELL_COUNT // max(len(names), 1), columns=names):
        for index, field in enumerate(batch.schema):
            if pa.types.is_binary(field.type):  # some writers store text this way
                with suppress(pa.ArrowInvalid):
                    batch = batch.set_column(index, field.name, batch[index].cast(pa.string()))
        yield batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)


def _read_stata_chunks(path: Path) -> Iterator[pd.DataFrame]:
    # Chunks can have different categories, which pandas warns of; only their text is used.
    ignore_categories = warnings.catch_warnings(
        action="ignore", category=pd.errors.CategoricalConversionWarning
    )
    try:
        with ignore_categories, pd.read_stata(path, chunksize=STATA_CHUNK_ROW_COUNT) as reader:
            yield from reader
    except (ValueError, KeyError, struct.error) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _read_workbook(
    path: Path, expected_names: Sequence[str], options: ReadOptions, limits: Limits
) -> pd.DataFrame:
    workbook = CalamineWorkbook.from_path(path)
    supports_merges = path.suffix.lower() in (".xlsx", ".xlsm", ".xls")
    if options.sheet is not None and options.sheet not in workbook.sheet_names:
        raise make_unknown_name_error("sheet", options.sheet, workbook.sheet_names)

    def read_rows(name: str, row_count: int | None = None) -> list[list[Any]]:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=supports_merges)
        if row_count is None and sheet.end:
            Limits(max_cell_count=IN_MEMORY_LIMITS.max_cell_count).check_counts(
                (sheet.end[0] + 1) * (sheet.end[1] + 1), 1
            )
        rows = sheet.to_python(skip_empty_area=False, nrows=row_count)
        # A cell merged down a column belongs to each row that it spans.
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or []:
            for row in rows[top + 1 : bottom + 1]:
                if left == right < len(row):
                    row[left] = rows[top][left]
        return rows

    names = [options.sheet] if options.sheet else workbook.sheet_names
    if len(names) > 1:
        match_counts = {
            name: find_header_index(read_rows(name, HEAD_ROW_COUNT), expected_names)[1]
            for name in names
        }
        best_count = max(match_counts.values())
        names = [name for name in names if match_counts[name] == best_count]
        if best_count and len(names) > 1:
            raise InputError(f"Sheets {names} all have the columns. Select one with --sheet.")
    rows = read_rows(names[0])
    header = parse_header(rows[:HEAD_ROW_COUNT], expected_names, options.notes)
    body = [row[: len(header.names)] for row in rows[header.row_number :]]
    table = pd.DataFrame(body, range(header.row_number + 1, len(rows) + 1), header.names)
    table = header.remove_non_data_rows(table)
    limits.check_counts(*table.shape)
    return table
