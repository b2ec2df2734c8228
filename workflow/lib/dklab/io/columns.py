"""Inferring each column's kind, and converting any dataframe to a matrix by column name."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dklab.data.dataset import Column, get_level_names
from dklab.io.cells import MISSING_TOKENS, TEXT_DTYPE, get_text, is_binary_or_nested, reject_cells
from dklab.io.column_names import find_column
from dklab.io.dates import ISO_FORMAT, compute_date_fraction, parse_dates
from dklab.io.numbers import compute_number_fraction, detect_decimal_mark, parse_numbers
from dklab.io.options import ReadOptions
from dklab.io.ranges import is_range_column, parse_ranges
from dklab.io.times import DURATION, parse_durations
from dklab.utils.errors import InputError

__all__ = [
    "ConvertedTable",
    "TableConverter",
    "convert_values",
    "factorize_categories",
    "infer_column",
    "infer_columns",
    "is_dataframe",
    "to_table",
]

INFERENCE_SAMPLE_SIZE = 2000
NUMBER_WITH_UNIT = r"[-+]?[\d.,]+ ?[^\d\s]{1,6}[23]?|[^\d\s]{1,6} [-+]?[\d,]+\.\d+"
BOOLEAN_VALUES = {"false": 0, "no": 0, "0": 0, "0.0": 0, "true": 1, "yes": 1, "1": 1, "1.0": 1}
INTEGRAL_FLOAT = re.compile(r"^(-?\d+)\.0$")  # workbooks store integers as floats


@dataclass(frozen=True)
class ConvertedTable:
    """A result of `TableConverter.to_matrix`, which an estimator takes like its dataframe."""

    matrix: np.ndarray
    columns: list[Column]


def is_dataframe(X: Any) -> bool:
    # The class comes first, since a lazy frame computes its columns on access.
    return any(hasattr(each, name) for each in (type(X), X) for name in ("columns", "column_names"))


def _to_dataframe(X: Any) -> Any:
    """Return a pandas or narwhals DataFrame, or None if X is no dataframe."""
    if isinstance(X, pd.DataFrame | np.ndarray):
        return X if isinstance(X, pd.DataFrame) else None
    frame = nw.from_native(pa.table(X) if isinstance(X, pa.RecordBatch) else X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if isinstance(frame, nw.DataFrame):
        return frame
    if is_dataframe(X):  # never match these by position
        raise InputError(f"X is a {type(X).__name__}; convert it to a pandas DataFrame.")
    return None


def _to_pandas(frame: Any) -> pd.DataFrame:
    """Return a DataFrame whose index identifies its rows."""
    if not isinstance(frame, pd.DataFrame):  # a Boolean column with nulls would become objects
        names = [name for name, dtype in frame.schema.items() if dtype == nw.Boolean]
        frame = frame.to_pandas().astype(dict.fromkeys(names, "boolean"))
    is_identified = frame.index.is_unique and frame.index.nlevels == 1
    return frame if is_identified else frame.reset_index(drop=True)


def infer_columns(X: Any, categorical: Collection[str] = ()) -> list[Column]:
    """Describe every column of any dataframe. A categorical dtype makes a column a category."""
    if (frame := _to_dataframe(X)) is None:
        raise InputError(f"X must be a dataframe, but is a {type(X).__name__}.")
    table, columns = _to_pandas(frame), []
    if len(repeated := table.columns[table.columns.astype(str).duplicated()]):
        raise InputError(f"X has several columns named {repeated[0]!r}. Rename them.")
    for name, cells in table.items():
        is_categorical = name in categorical or isinstance(cells.dtype, pd.CategoricalDtype)
        if not is_categorical and pd.api.types.is_bool_dtype(cells):
            columns.append(Column(name=str(name), kind="number", format="boolean"))
        else:
            columns.append(infer_column(cells, ReadOptions(), is_categorical))
    return columns


def infer_column(cells: pd.Series, options: ReadOptions, is_categorical: bool = False) -> Column:
    """Use the majority of the cells, so that a stray one is an error and not a change of kind."""
    name = str(cells.name)
    if is_binary_or_nested(cells):
        raise InputError(f"Column {name!r} holds binary or nested values. Remove it.")
    if not is_categorical and not pd.api.types.is_bool_dtype(cells):
        if pd.api.types.is_numeric_dtype(cells):
            return Column(name=name, kind="number")
        if cells.dtype.kind == "M":
            return Column(name=name, kind="date", format=ISO_FORMAT)
        if cells.dtype.kind == "m":
            return Column(name=name, kind="number", format="duration")
        sample = _sample_cells(cells)
        if is_range_column(cells, sample):
            return Column(name=name, kind="number", format="range")
        if compute_number_fraction(sample) >= 0.5:
            return Column(name=name, kind="number")
        if compute_date_fraction(sample) >= 0.5:
            date_format = parse_dates(cells, options.date_order, None)[1]
            return Column(name=name, kind="date", format=date_format)
        text = get_text(sample)
        if text.str.fullmatch(f"(?i:{DURATION})").mean() >= 0.5:
            return Column(name=name, kind="number", format="duration")
        if text.nunique() > 20 and text.str.fullmatch(f"(?:{NUMBER_WITH_UNIT})").all():
            reject_cells(
                text[:1], "is a number with a unit. Remove the units, or use --categorical."
            )
    return _make_category_column(name, get_text(cells, keep_words=True))


def _make_category_column(name: str, text: pd.Series) -> Column:
    """Each level keeps its most frequent spelling, and the first in sorted order of a tie."""
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    variants = [INTEGRAL_FLOAT.sub(r"\1", variant) for variant in counts.index.tolist()[::-1]]
    spellings = dict(zip(_normalize_categories(variants), variants, strict=True))
    levels = sorted(spellings)
    column = Column(name=name, kind="category", levels=levels)
    if (names := [spellings[level] for level in levels]) != levels:
        column["spellings"] = names
    return column


def _sample_cells(cells: pd.Series) -> pd.Series:
    """Return evenly spaced cells, or all non-missing ones if those are mostly missing."""
    if len(cells) <= INFERENCE_SAMPLE_SIZE:
        return cells
    sample = cells.iloc[:: len(cells) // INFERENCE_SAMPLE_SIZE]
    return sample if len(get_text(sample)) >= 100 else cells[get_text(cells).index]


def factorize_categories(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's index (-1 for null) into the normalized spellings, which can repeat."""
    codes, values = pd.factorize(cells.astype(TEXT_DTYPE))
    return codes, _normalize_categories(values.tolist())


def _normalize_categories(values: Sequence[str]) -> list[str]:
    labels = [" ".join(unicodedata.normalize("NFKC", value).split()) for value in values]
    labels = [INTEGRAL_FLOAT.sub(r"\1", label) for label in labels]
    # Unlike str.lower, this maps each character alone, as the levels in saved models were.
    lowercase = pc.utf8_lower(pa.array(labels, pa.large_string())).to_pylist()
    # Case and a final period are typos in a word (Red, red), but significant in a code (Aa, aa).
    return [
        label if len(label) <= 2 else lower.removesuffix(".") or lower
        for label, lower in zip(labels, lowercase, strict=True)
    ]


class TableConverter:
    """Converts tables to the matrix that `columns` describe: NaN is missing, -1 a new category."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = columns
        self.names = [column["name"] for column in columns]
        self.is_all_numeric = all(column["kind"] == "number" for column in columns)

    def to_matrix(self, X: Any, options: ReadOptions | None = None) -> np.ndarray:
        """Match a dataframe's columns by name, and an array's by position."""
        frame = _to_dataframe(X)
        if frame is not None:
            indices = self._find_columns(list(frame.columns))
        elif np.ndim(X) == 2 and np.shape(X)[1] == len(self.names):
            indices = list(range(len(self.names)))
        else:
            raise InputError(f"X has shape {np.shape(X)}, but the inputs are {self.names}.")
        if frame is not None and frame.shape[1] > len(indices):
            frame = frame[:, indices] if isinstance(frame, nw.DataFrame) else frame.iloc[:, indices]
            indices = list(range(len(indices)))
        if self.is_all_numeric and options is None:
            values = np.asarray(X) if frame is None else frame.to_numpy()
            if values.dtype.kind in "fiub" and not np.isinf(values).any():
                return values.take(indices, 1).astype(float, copy=False)
        table = pd.DataFrame(X, columns=self.names) if frame is None else _to_pandas(frame)
        return self._parse_table(table.iloc[:, indices], options or ReadOptions())

    def _find_columns(self, frame_names: list[Any]) -> list[int]:
        if frame_names == self.names:
            return list(range(len(frame_names)))
        try:
            return [find_column(name, frame_names) for name in self.names]
        except InputError as error:
            raise InputError(f"The table lacks an input of the model. {error}") from None

    def _parse_table(self, table: pd.DataFrame, options: ReadOptions) -> np.ndarray:
        pairs = list(zip(self.columns, (cells for _, cells in table.items()), strict=True))
        options.decimal = options.decimal or detect_decimal_mark(
            [
                cells
                for column, cells in pairs
                if column["kind"] == "number" and "format" not in column
            ],
            options.delimiter,
        )
        matrix = np.empty(table.shape, order="F")
        for index, (column, cells) in enumerate(pairs):
            if column["kind"] == "category":
                matrix[:, index] = self._encode_categories(cells, self._level_indices[index])
            elif column["kind"] == "date":
                matrix[:, index] = _parse_date_chunk(cells, column, options)
            elif column.get("format") == "boolean":
                matrix[:, index] = _parse_booleans(cells)
            elif column.get("format") == "range":
                matrix[:, index] = parse_ranges(cells)
            elif "format" in column:
                matrix[:, index] = parse_durations(cells)
            else:
                matrix[:, index] = parse_numbers(cells, options.decimal or ".", options.notes)
        return matrix

    @cached_property
    def _level_indices(self) -> list[dict[str, int]]:
        return [
            {
                spelling: index
                for spellings in (_normalize_categories(levels), levels)
                for index, spelling in enumerate(spellings)
            }
            for levels in (column.get("levels", []) for column in self.columns)
        ]

    @staticmethod
    def _encode_categories(cells: pd.Series, level_indices: dict[str, int]) -> np.ndarray:
        codes, labels = factorize_categories(cells)
        indices = [
            level_indices.get(label, np.nan if label.lower() in MISSING_TOKENS else -1)
            for label in labels
        ]
        return np.array([*indices, np.nan])[codes]


def convert_values(values: Sequence[Any], column: Column) -> np.ndarray:
    """Convert values as cells of `column`: NaN if missing, -1 for a new category."""
    cells = pd.DataFrame({column["name"]: list(map(str, values))})
    return TableConverter([column]).to_matrix(cells)[:, 0]


def _parse_booleans(cells: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        return parse_numbers(cells, ".", [])
    text = get_text(cells)
    values = text.str.lower().map(BOOLEAN_VALUES)
    reject_cells(text[values.isna()], "is neither true nor false.")
    return values.reindex(cells.index).to_numpy(float, na_value=np.nan)


def _parse_date_chunk(cells: pd.Series, column: Column, options: ReadOptions) -> np.ndarray:
    earlier_format = options.date_formats.get(column["name"])
    days, date_format = parse_dates(
        cells, options.date_order, earlier_format or column.get("format"), "format" not in column
    )
    if date_format != ISO_FORMAT:
        if earlier_format and re.findall("[dmy]", earlier_format.lower()) != re.findall(
            "[dmy]", date_format.lower()
        ):
            raise InputError(
                f"Column {cells.name!r} was read as {earlier_format} before row {cells.index[0]}, "
                f"but later dates are {date_format}. Use one format, and specify --date-order."
            )
        options.date_formats[column["name"]] = date_format
    return days


def to_table(matrix: np.ndarray, columns: Sequence[Column]) -> pd.DataFrame:
    """Invert `TableConverter.to_matrix`."""
    table = pd.DataFrame(matrix, columns=[column["name"] for column in columns])
    for values, column in zip(matrix.T, columns, strict=True):
        if column["kind"] == "category":
            table[column["name"]] = [get_level_names(column)[int(value)] for value in values]
        elif column["kind"] == "date":
            table[column["name"]] = pd.to_datetime(values, unit="D").round("s").astype(str)
    return table
