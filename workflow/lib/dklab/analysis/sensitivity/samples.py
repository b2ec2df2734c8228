"""Samples of an input distribution in which some inputs can be redrawn, given the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dklab.analysis.sensitivity.dependence import ColumnDependence, compute_ranks

__all__ = ["DesignSample", "InputSample", "TableSample"]

PROPOSAL_COUNTS = (1, 4, 16, 64, 200)  # cumulative; a feasibility test has a high fixed cost
MAX_NEIGHBOR_COUNT, MAX_REPEAT_COUNT = 32, 8
FIRST_ORDER_FACTOR = 4
TIE_DISTANCE = 1e-4  # the length of a random coordinate that breaks ties


class InputSample(Protocol):
    """`rows` is (rows, inputs). Each method returns (repeats, rows, inputs)."""

    @property
    def rows(self) -> np.ndarray: ...

    def redraw_input(self, index: int) -> np.ndarray: ...

    def redraw_other_inputs(self, kept_indices: Sequence[int]) -> np.ndarray: ...


@dataclass(frozen=True)
class DesignSample:
    """Independent inputs, or their restriction to the rows that `is_feasible` accepts.

    Every redraw takes the same `proposals` in the same order, so that differences between two
    redraws have a low variance. A row for which no proposal is feasible stays as it is.
    """

    rows: np.ndarray
    proposals: np.ndarray
    is_feasible: Callable[[np.ndarray], np.ndarray] | None = None

    def redraw_input(self, index: int) -> np.ndarray:
        return self.redraw_other_inputs([i for i in range(self.rows.shape[1]) if i != index])

    def redraw_other_inputs(self, kept_indices: Sequence[int]) -> np.ndarray:
        is_kept = np.isin(np.arange(self.rows.shape[1]), kept_indices)
        if self.is_feasible is None:
            return np.where(is_kept, self.rows, self.proposals)[None]
        result, pending = self.rows.copy(), np.arange(len(self.rows))
        shifts = np.random.default_rng(0).permutation(len(self.proposals))[: PROPOSAL_COUNTS[-1]]
        for batch in np.split(shifts, PROPOSAL_COUNTS[:-1]):
            proposals = self.proposals.take(pending + batch[:, None], axis=0, mode="wrap")
            candidates = np.where(is_kept, self.rows[pending], proposals)
            mask = self.is_feasible(candidates.reshape(-1, len(is_kept))).reshape(len(batch), -1)
            is_done = mask.any(0)
            result[pending[is_done]] = candidates[mask.argmax(0)[is_done], is_done]
            if not len(pending := pending[~is_done]):
                break
        return result[None]


@dataclass(frozen=True)
class TableSample:
    """Given rows. A redrawn value comes from a row that is similar in the inputs that are kept."""

    rows: np.ndarray
    coordinates: np.ndarray
    dependence: ColumnDependence
    repeat_count: int

    @classmethod
    def from_rows(
        cls, rows: np.ndarray, is_category: list[bool], dependence: ColumnDependence, size: int
    ) -> Self:
        """`size` limits the number of rows of a redraw."""
        ranks = np.column_stack(list(map(compute_ranks, rows.T)))
        # Different categories, and missing values, are farther apart than any two ranks.
        coordinates = np.nan_to_num(np.where(is_category, 2 * rows, ranks), nan=-4)
        repeat_count = min(max(size // len(rows), 1), MAX_REPEAT_COUNT)
        return cls(rows, coordinates, dependence, repeat_count)

    def redraw_input(self, index: int) -> np.ndarray:
        result = np.tile(self.rows, (self.repeat_count, 1, 1))
        donors = self._draw_neighbors(self.dependence.predictions[index], self.repeat_count, 1 / 3)
        result[..., index] = self.rows[donors, index]
        return result

    def redraw_other_inputs(self, kept_indices: Sequence[int]) -> np.ndarray:
        coordinates = self.coordinates[:, kept_indices]
        # These differ from their row in all other inputs, so a first-order index needs more.
        repeat_count = self.repeat_count * (FIRST_ORDER_FACTOR if len(kept_indices) == 1 else 1)
        exponent = 2 / (3 + len(kept_indices))
        result = self.rows[self._draw_neighbors(coordinates, repeat_count, exponent, 1)]
        result[..., kept_indices] = self.rows[:, kept_indices]
        return result

    def _draw_neighbors(
        self,
        coordinates: np.ndarray,
        repeat_count: int,
        exponent: float,
        max_distance: float = np.inf,
    ) -> np.ndarray:
        """Return indices (repeats, rows), spread over the `rows ** exponent` nearest others.

        Exact ties add no bias, so more of them are used.
        """
        rng, row_count = np.random.default_rng(0), len(coordinates)
        points = np.column_stack([coordinates, rng.random(row_count) * TIE_DISTANCE])
        search = NearestNeighbors(n_neighbors=min(MAX_NEIGHBOR_COUNT, row_count - 1))
        distances, indices = search.fit(points).kneighbors()
        near_counts = (distances[:, : round(row_count**exponent)] < max_distance).sum(1)
        counts = np.maximum(near_counts, (distances <= TIE_DISTANCE).sum(1))
        levels = (np.arange(repeat_count)[:, None] + rng.random(row_count)) / repeat_count
        ranks = (levels * counts).astype(int)
        return indices[np.arange(row_count), ranks]
