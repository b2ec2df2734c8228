"""Inputs with a constant sum, such as a mixture's shares or a category's indicator columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from dklab.data.dataset import Column
from dklab.simulation.input_space import InputSpace

__all__ = ["Composition", "find_compositions", "project_rows"]

MAX_RELATIVE_STD = 0.02  # of the sum, to its terms' sds; it allows for rounded shares
MIN_DEGREES_OF_FREEDOM = 3  # fewer rows satisfy a linear relation by chance
MIN_COUPLING = 0.1  # in the projection on the null space, relative to one over all columns
BISECTION_COUNT = 60


@dataclass(frozen=True)
class Composition:
    """In every row of a table, the inputs `indices` add up to `total`, within `tolerance`."""

    indices: np.ndarray
    total: float
    tolerance: float

    def project_values(self, space: InputSpace, rows: np.ndarray) -> np.ndarray:
        """Shift these inputs by one fraction of their ranges, and clip them, to reach the total."""
        low, high = np.array(space.bounds)[self.indices].T
        values, shifts = rows[:, self.indices], np.zeros((len(rows), 1))
        for step in 0.5 ** np.arange(1, BISECTION_COUNT):
            sums = (values + shifts * (high - low)).clip(low, high).sum(1, keepdims=True)
            shifts += step * np.sign(self.total - sums)
        values = (values + shifts * (high - low)).clip(low, high)
        is_integer = [space.inputs[index].is_integer for index in self.indices]
        return np.where(is_integer, values.round(), values)

    def contains_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.abs(rows[:, self.indices].sum(1) - self.total) <= self.tolerance


def find_compositions(rows: np.ndarray, columns: Sequence[Column]) -> list[Composition]:
    """Group a table's columns by the null space of its rows; keep groups with a constant sum."""
    is_number = [column["kind"] == "number" and "range" not in column for column in columns]
    if len(rows) <= MIN_DEGREES_OF_FREEDOM:
        return []
    indices = np.flatnonzero(is_number & (np.ptp(rows, axis=0) > 0))  # NaN excludes a column
    values = np.unique(rows[:, indices], axis=0)
    if len(indices) < 2 or len(rows) < len(indices) + MIN_DEGREES_OF_FREEDOM:
        return []
    variances, vectors = np.linalg.eigh(np.corrcoef(values.T))
    null_vectors = vectors[:, variances < MAX_RELATIVE_STD**2]
    projection = null_vectors @ null_vectors.T
    threshold = MIN_COUPLING / len(indices)
    group_count, groups = connected_components(np.abs(projection) > threshold)
    compositions = []
    for group in range(group_count):
        terms = rows[:, indices[groups == group]]
        sums = terms.sum(1)
        if sums.std() < MAX_RELATIVE_STD * np.linalg.norm(terms.std(0)) and terms.min() >= 0:
            total = float(np.median(sums))
            tolerance = np.abs(sums - total).max() + 1e-9 * total
            compositions.append(Composition(indices[groups == group], total, tolerance))
    return compositions


def project_rows(
    compositions: Sequence[Composition], space: InputSpace, rows: np.ndarray
) -> np.ndarray:
    """Give each composition its total, and return the rows that then lie in `space`."""
    rows = rows.copy()
    for composition in compositions:
        rows[:, composition.indices] = composition.project_values(space, rows)
        rows = rows[composition.contains_rows(rows)]
    return rows[space.contains_rows(rows)]
