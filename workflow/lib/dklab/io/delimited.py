"""Reading delimited text: the first rows decide the layout, and pyarrow parses the body."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from dklab.io.cells import TEXT_DTYPE
from dklab.io.header import HEAD_ROW_COUNT, Header, find_header_index, parse_header, trim_row
from dklab.io.limits import Limits
from dklab.io.numbers import is_number_like
from dklab.io.options import ReadOptions
from dklab.io.text_files import BLOCK_SIZE, read_blocks
from dklab.utils.errors import InputError

__all__ = ["read_delimited_chunks"]

WHITESPACE = " "
DELIMITERS = ("\t", ";", "|", ",", WHITESPACE)  # the last two also occur inside cells
WHITESPACE_TOKEN = re.compile(r'"[^"]*"(?!\S)|\S+')
END_MARKER = "\uffff"  # a noncharacter, which no text contains


def read_delimited_chunks(
    path: Path, expected_names: Sequence[str], options: ReadOptions, limits: Limits
) -> Iterator[pd.DataFrame]:
    blocks = read_blocks(path, options)
    first_block = next(blocks, "")
    if 4 * first_block.count("\0") > len(first_block):
        raise UnicodeError  # UTF-16 without a byte-order mark is valid UTF-8
    lines = list(islice(io.StringIO(first_block), 10 * HEAD_ROW_COUNT))
    heads = {
        delimiter: _split_head(lines, delimiter)
        for delimiter in DELIMITERS
        if delimiter == "\t" or any(delimiter in line for line in lines)
    }
    options.delimiter = max(heads, key=lambda key: _rank_head(heads[key][0], expected_names))
    head, line_counts = heads[options.delimiter]
    # An extra cell between commas is more often a decimal comma than a row name, which R quotes.
    allows_row_names = options.delimiter != "," or lines[-1].startswith('"')
    header = parse_header(head, expected_names, options.notes, allows_row_names)
    if any(cell.count("\n") > 10 for cell in header.cells):
        raise _make_quote_error(header.row_number)
    lengths = Counter(
        len(row) for row in head[header.row_number :] if len(row) >= len(header.names)
    )
    parser = _BodyParser(
        header,
        options.delimiter,
        cell_count=max(lengths, key=lengths.__getitem__, default=len(header.names)),
        header_length=max(len(header.names), len(head[header.row_number - 1])),
    )
    body = first_block[sum(map(len, lines[: line_counts[header.row_number - 1]])) :]
    row_count = character_count = 0
    for block in _split_blocks(chain([body], blocks), parser.cell_count):
        character_count += len(block)
        chunk = header.remove_non_data_rows(parser.parse_block(block))
        row_count += len(chunk)
        blank_row_count = parser.next_row_number - header.row_number - 1 - row_count
        limits.check_counts(row_count, len(header.names), character_count, blank_row_count)
        yield chunk
    if parser.pending_text:
        raise _make_quote_error(parser.next_row_number)
    if parser.text_row_numbers:
        count, first = len(parser.text_row_numbers), parser.text_row_numbers[0]
        options.notes.append(
            f"Lines skipped as comments or footnotes: {count:,}, from row {first}."
        )


def _split_blocks(blocks: Iterable[str], cell_count: int) -> Iterator[str]:
    """Bound the cells of a block, since pyarrow expands each blank line to a full row."""
    size = max(BLOCK_SIZE // cell_count, 1)
    for block in blocks:
        if block.count("\n") <= size:
            yield block
        else:
            lines = io.StringIO(block)
            while part := "".join(islice(lines, size)):
                yield part


def _to_tab_delimited(line: str) -> str:
    return "\t".join(WHITESPACE_TOKEN.findall(line) if '"' in line else line.split())


def _split_head(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and the number of lines up to the end of each."""
    if delimiter == WHITESPACE:
        lines = [_to_tab_delimited(line.lstrip().lstrip("#%")) + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter.replace(WHITESPACE, "\t"), skipinitialspace=True)
    rows, line_counts = [], []
    try:
        for row in islice(reader, HEAD_ROW_COUNT):
            rows.append(row)
            line_counts.append(reader.line_num)
    except csv.Error:  # an oversized cell: the wrong delimiter, or a quote that is never closed
        pass
    if delimiter == WHITESPACE and any(rows):  # prose splits too, but not into the usual length
        length = Counter(map(len, filter(None, reversed(rows)))).most_common(1)[0][0]
        table_rows = [row if length - len(row) in (0, 1) else [] for row in rows]
        if any(row and not any(map(is_number_like, row)) for row in table_rows):
            rows = table_rows  # they include a header
    return rows, line_counts


def _rank_head(head: list[list[str]], expected_names: Sequence[str]) -> tuple[int, int]:
    """Count the expected names in the header, then the rows that are as long as it."""
    index, match_count = find_header_index(head, expected_names)
    if index is None or len(head[index]) == 1:
        return match_count, 0
    return match_count, sum(len(row) >= len(head[index]) for row in head[index:])


def _make_quote_error(row_number: int) -> InputError:
    return InputError(
        f"Row {row_number} opens a quotation mark that is never closed in that row. Remove it; "
        "if it is a ditto mark, write out the value."
    )


class _BodyParser:
    """Parses consecutive blocks of lines to text cells, indexed by row number.

    `cell_count` is the usual number of cells in a row. `header_length` includes the header's
    trailing empty cells, under which a spreadsheet's export can have remarks.
    """

    def __init__(self, header: Header, delimiter: str, cell_count: int, header_length: int) -> None:
        self.header, self.cell_count, self.header_length = header, cell_count, header_length
        self.is_whitespace = delimiter == WHITESPACE
        self.delimiter = "\t" if self.is_whitespace else delimiter
        self.next_row_number = header.row_number + 1
        self.pending_text = ""  # a row with a quoted cell that continues in the next block
        self.text_row_numbers: list[int] = []

    def parse_block(self, block: str) -> pd.DataFrame:
        text = self.pending_text + self._normalize_block(block)
        if len(self.header.names) > 1 and not text.lstrip(f"{self.delimiter} \n"):
            self.next_row_number += text.count("\n")
            text = ""
        # The marker's row is one cell too long. If it is not reported, a quote has absorbed it.
        marker_row = self.delimiter * self.cell_count + END_MARKER
        table, ragged_rows = self._parse_text(text + marker_row)
        self.pending_text = ""
        row_count = len(table) + len(ragged_rows) - 1
        if not ragged_rows or ragged_rows[-1][1] != marker_row:
            if len(text) > 4 * BLOCK_SIZE:
                raise _make_quote_error(self.next_row_number + row_count)
            return self._defer_last_row(text, row_count)
        del ragged_rows[-1]

        is_regular = np.ones(row_count, bool)
        is_regular[[index for index, _ in ragged_rows]] = False
        chunk = table.to_pandas(types_mapper=lambda _: TEXT_DTYPE)
        chunk.index = np.flatnonzero(is_regular) + self.next_row_number
        width = len(self.header.names)
        for _, cells in chunk.iloc[:, width:].items():
            for row_number in cells.index[cells.str.strip().fillna("") != ""][:1]:
                raise self._make_length_error(row_number, self.cell_count)
        chunk = chunk.iloc[:, :width].set_axis(self.header.names, axis=1)
        if rows := self._parse_ragged_rows(ragged_rows):
            extra = pd.DataFrame(list(rows.values()), list(rows), self.header.names, TEXT_DTYPE)
            chunk = pd.concat([chunk, extra.mask(extra == "")]).sort_index()
        if '"' in text and text.count("\n") > row_count:
            self._reject_absorbed_rows(chunk)
        self.next_row_number += row_count
        return chunk

    def _defer_last_row(self, text: str, row_count: int) -> pd.DataFrame:
        """Parse the first `row_count` rows, and keep the rest for the next block."""
        lines = io.StringIO(text).readlines()
        reader = csv.reader(lines, delimiter=self.delimiter)
        line_count = max((reader.line_num for _ in islice(reader, row_count)), default=0)
        chunk = self.parse_block("".join(lines[:line_count]))
        self.pending_text = "".join(lines[line_count:])
        return chunk

    def _normalize_block(self, block: str) -> str:
        if self.is_whitespace:
            lines = map(_to_tab_delimited, block.split("\n"))
            return "\n".join("" if line.startswith(("#", "%")) else line for line in lines)
        if '"' in block and f"{self.delimiter} " in block and ' "' in block:
            # pyarrow takes a quote after a space literally.
            cell = rf'(?<![^\n{self.delimiter}]) *("[^"]*(?:""[^"]*)*")'
            return re.sub(cell, r"\1", block)
        return block

    def _parse_text(self, text: str) -> tuple[pa.Table, list[tuple[int, str]]]:
        """Return the rows with `cell_count` cells, and the index and text of all others."""
        ragged_rows = []

        def record_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            ragged_rows.append((row.number - 1, row.text))
            return "skip"

        data, names = text.encode(), list(map(str, range(self.cell_count)))
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=record_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                default_column_type=pa.large_string(),
                null_values=[""],
                strings_can_be_null=True,
                include_columns=names[: len(self.header.names)] + names[self.header_length :][:10],
            ),
        )
        return table, ragged_rows

    def _parse_ragged_rows(self, ragged_rows: list[tuple[int, str]]) -> dict[int, list[str]]:
        """Return the rows that differ only by trailing cells; skip text; reject the others."""
        rows, width = {}, len(self.header.names)
        for index, text in ragged_rows:
            row_number = self.next_row_number + index
            cells = next(csv.reader([text], delimiter=self.delimiter))
            filled = trim_row(cells)
            if not filled or filled == self.header.cells[1:]:  # blank, or R's header again
                continue
            if len(cells) >= len(trim_row(self.header.cells)) and len(filled) <= self.header_length:
                rows[row_number] = (cells + [""] * width)[:width]
            elif text.startswith("#") or self._is_footnote(filled):
                self.text_row_numbers.append(row_number)
            else:
                raise self._make_length_error(row_number, len(cells))
        return rows

    def _is_footnote(self, cells: list[str]) -> bool:
        is_prose = self.is_whitespace or all(cell.startswith(" ") for cell in cells[1:])
        return is_prose and not is_number_like(cells[0]) and sum(map(is_number_like, cells)) <= 1

    def _make_length_error(self, row_number: int, cell_count: int) -> InputError:
        width = len(self.header.names)
        remedy = (
            "Quote any value that contains the delimiter."
            if cell_count > width
            else "Add the missing cells, even if they are empty."
        )
        return InputError(
            f"Row {row_number} has {cell_count} cells, but the header (row "
            f"{self.header.row_number}) has {width}. {remedy}"
        )

    def _reject_absorbed_rows(self, chunk: pd.DataFrame) -> None:
        """Two stray quotes turn the rows between them into one cell, delimiters included."""
        for _, cells in chunk.items():
            text = cells[cells.str.contains("\n", regex=False, na=False)]
            delimiter_counts = text.str.count(f"[{self.delimiter}]") - text.str.count(
                f"[{self.delimiter}] "
            )
            is_absorbed = delimiter_counts >= text.str.count("\n") * max(self.cell_count - 1, 1)
            for row_number in text.index[is_absorbed][:1]:
                raise _make_quote_error(row_number)
