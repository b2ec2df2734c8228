"""Detecting columns and rows that are not data: identifiers, copies of the target, totals."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dklab.data.dataset import Column
from dklab.io.column_names import normalize_name

__all__ = ["Finding", "find_totals_row", "inspect_column"]

# These names mean an identifier, unlike "price index" or "atomic no".
IDENTIFIER_NAME = re.compile(
    r".*\b(id|uid)|id .*|unnamed.*|#|idx|index|key|no|nr"
    r"|(row|record|serial|obs|observation|sample|run|case) ?(s|no|nr|num|number|#|index|names?)?"
)
TIME_NAME = re.compile(r"\b(year|quarter|month|week|day|date|hour|time|t|period|step|age)s?\b")
SUSPICIOUS_RANK_CORRELATION = 0.9999
SAMPLE_SIZE = 5000
MIN_EVIDENCE_ROW_COUNT = 10


class Finding(NamedTuple):
    """`description` completes a sentence about the column. A certain finding drops it."""

    description: str
    is_certain: bool


def inspect_column(
    column: Column, values: np.ndarray, y: np.ndarray, is_only_input: bool
) -> Finding | None:
    is_known = ~np.isnan(values)
    if not is_known.all():
        values, y = values[is_known], y[is_known]
    if not len(values):
        return Finding("is empty", True)
    if np.ptp(values) == 0:
        return Finding("has the same value in every row", True) if is_known.all() else None
    if column["kind"] == "category":
        counts = np.unique_counts(values).counts
        category_count = len(counts)
        if category_count > 10 and np.sum(counts == 1) > len(values) / 2:
            return Finding("is an identifier: most of its categories occur once", True)
        if is_only_input or len(values) < 20 or len(pd.unique(y)) != category_count:
            return None
        if len(pd.unique(values + 1j * y)) != category_count:
            return None
        is_binary = category_count == 2  # its indicator is then an affine copy
        return Finding("copies the target" if is_binary else "determines the target", is_binary)
    if column["kind"] == "date" or is_only_input:
        return None
    return _inspect_numbers(column["name"], values, y)


def _inspect_numbers(name: str, values: np.ndarray, y: np.ndarray) -> Finding | None:
    stride = len(values) // SAMPLE_SIZE + 1
    name = normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])|\.", " ", name))
    is_identifier_name = IDENTIFIER_NAME.fullmatch(name)
    if is_identifier_name and not (values % 1).any() and pd.Index(values).is_unique:
        return Finding("is a row number or identifier", True)
    sample = pd.DataFrame({"values": values[::stride], "y": y[::stride]})
    if len(values) >= MIN_EVIDENCE_ROW_COUNT and sample.nunique().min() > 1:
        if _is_affine_copy(values[::stride], y[::stride]) and _is_affine_copy(values, y):
            return Finding("copies the target", True)
        if abs(sample.corr("spearman").iloc[0, 1]) > SUSPICIOUS_RANK_CORRELATION:
            return Finding(
                "has the same rank order as the target, so it may be derived from it", False
            )
    counts_rows = (
        values[0] in (0, 1) and values[-1] < 1.1 * len(values) and (np.diff(values) >= 1).all()
    )
    if counts_rows and not TIME_NAME.search(name):
        return Finding("counts the rows, so it may be a row number", False)
    return None


def _is_affine_copy(values: np.ndarray, y: np.ndarray) -> bool:
    """Test whether `values` is a * y + b, up to the rounding of both columns."""
    centered, y_centered = values - values.mean(), y - y.mean()
    slope = centered @ y_centered / (y_centered @ y_centered)
    error = np.abs(centered - slope * y_centered).max()
    if error > 1e-6 * np.ptp(values) + 1e-2 * np.std(values):
        return False
    # The spread is robust, so that one extreme row cannot make the other rows' errors look small.
    distinct = np.unique(values)
    spread = np.median(np.abs(distinct - np.median(distinct)))
    rounding = _find_rounding_step(values) + abs(slope) * _find_rounding_step(y)
    return error <= max(1e-6 * spread, min(rounding, 1e-2 * spread))


def _find_rounding_step(values: np.ndarray) -> float:
    """Return the unit of the last decimal, or 0 for integers, which are more often exact."""
    for decimals in range(8):
        if np.allclose(values, values.round(decimals), rtol=1e-14, atol=0):
            return 10.0**-decimals if decimals else 0.0
    return 0.0


def find_totals_row(matrix: np.ndarray, columns: Sequence[Column]) -> tuple[int, str] | None:
    """Return the row index and column name of a cell that is the sum of the rest of its column.

    The candidates are the first row, and the last three since averages can follow the totals.
    """
    row_count = len(matrix)
    for row_index in (*range(max(row_count - 3, 1), row_count), 0) if row_count else ():
        for values, column in zip(matrix.T, columns, strict=True):
            total, terms = values[row_index], values[:row_index] if row_index else values[1:]
            # A sum that one term dominates can match by chance, or be a geometric series.
            if (
                column["kind"] == "number"
                and abs(total) > 2.5 * np.fmax.reduce(np.abs(terms[:SAMPLE_SIZE]), initial=0)
                and abs(np.nansum(terms) - total) <= 1e-3 * abs(total)
                and np.count_nonzero(np.nan_to_num(terms)) >= MIN_EVIDENCE_ROW_COUNT
            ):
                return row_index, column["name"]
    return None
