"""The region that the training rows cover, and plausible values for unknown inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dklab.data.dataset import MAX_LEVEL_COUNT, Column

__all__ = ["IMPUTATION_COUNT", "ApplicabilityDomain"]

RANGE_MARGIN = 0.05
MAX_REFERENCE_COUNT = 2000
SCREENING_STRIDE, DISTANCE_TILE_SIZE = 8, 60_000
DONOR_COUNT = 512
NEIGHBOR_COUNT = 64
IMPUTATION_COUNT = 32
# An estimator learns what a missing value or a new category means only if it is this frequent.
MIN_LEARNED_MISSING_RATE = 0.05
# Format 1 stores the state as a list, in this order.
FORMAT_1_KEYS = ("low", "width", "labels", "whole", "landmarks", "reach")


class ApplicabilityDomain(NamedTuple):
    """Tells whether a row is unlike the training rows.

    A row is outside if it has a new category, lacks a value that every training row has, exceeds
    a column's range, or is farther than `max_distance` from every reference point. The last
    detects a new combination of familiar values.

    Attributes
    ----------
    low, width, is_integer, missing_rates : (columns,)
    levels : for each category column its indices in the training rows, and None for the others
    reference_points : training rows scaled to the unit cube, with 0.5 for a category or NaN
    max_distance : 1.5 times the 99th percentile of their distances to their nearest neighbor
    donors : training rows that supply unknown values
    singleton_rates : (columns,) the share of rows whose category is in no other row
    log_indices : the columns whose ranges and distances are measured on a log scale
    """

    low: np.ndarray
    width: np.ndarray
    levels: list[list[float] | None]
    is_integer: np.ndarray
    reference_points: np.ndarray
    max_distance: float
    missing_rates: np.ndarray | float = 0.0
    donors: np.ndarray | None = None
    singleton_rates: np.ndarray | None = None
    log_indices: Sequence[int] = ()

    @classmethod
    def fit(cls, X: np.ndarray, columns: Sequence[Column]) -> ApplicabilityDomain:
        low = np.nan_to_num(np.fmin.reduce(X))
        width = np.nan_to_num(np.fmax.reduce(X)) - low
        sample = X[np.random.default_rng(0).permutation(len(X))[:MAX_REFERENCE_COUNT]]
        domain = cls(
            low=low,
            width=np.where(width > 0, width, 1e-9),
            levels=[
                np.unique(values[~np.isnan(values)]).tolist()
                if column["kind"] == "category"
                else None
                for values, column in zip(X.T, columns, strict=True)
            ],
            is_integer=np.array([not (values % 1 > 0).any() for values in X.T]),
            reference_points=X[:0],
            max_distance=np.inf,
            missing_rates=np.isnan(X).mean(0),
            donors=sample[:DONOR_COUNT].copy(),
            log_indices=[i for i, column in enumerate(columns) if column.get("scale") == "log"],
            singleton_rates=np.array(
                [
                    np.sum(np.unique_counts(values[values >= 0]).counts == 1) / len(X)
                    if column["kind"] == "category"
                    else 0.0
                    for values, column in zip(X.T, columns, strict=True)
                ]
            ),
        )
        points = np.unique(np.nan_to_num(domain._scale_rows(sample), nan=0.5), axis=0)
        if len(points) < 10:
            return domain._replace(reference_points=points)
        distances = NearestNeighbors(n_neighbors=1).fit(points).kneighbors()[0]
        max_distance = max(1.5 * float(np.quantile(distances, 0.99)), 2 * RANGE_MARGIN)
        return domain._replace(reference_points=points, max_distance=max_distance)

    def is_outside(self, X: np.ndarray) -> np.ndarray:
        scaled = self._scale_rows(X)
        outside = (np.abs(scaled - 0.5) > 0.5 + RANGE_MARGIN).any(1)
        outside |= (np.isnan(X) & np.equal(self.missing_rates, 0)).any(1)
        for values, levels in zip(X.T, self.levels, strict=True):
            if levels is not None:
                outside |= ~np.isin(values, levels) & ~np.isnan(values)
        indices = np.flatnonzero(~outside & ~np.isnan(scaled).any(1))
        # Most rows are near one of a few reference points already.
        for points in self.reference_points[::SCREENING_STRIDE], self.reference_points:
            indices = indices[self._find_distant_rows(scaled[indices], points)]
        outside[indices] = True
        return outside

    def find_unknown_cells(self, X: np.ndarray) -> np.ndarray:
        """Mark the missing values and new categories that training gave no meaning."""
        is_unknown = np.isnan(X) & (self.missing_rates < MIN_LEARNED_MISSING_RATE)
        for index, levels in enumerate(self.levels):
            if not levels:
                continue
            # Target encoding gives a new category the features of the training rows' singletons.
            rate = 1 if self.singleton_rates is None else self.singleton_rates[index]
            if len(levels) <= MAX_LEVEL_COUNT or rate < MIN_LEARNED_MISSING_RATE:
                is_unknown[:, index] |= ~np.isin(X[:, index], levels) & ~np.isnan(X[:, index])
        return is_unknown

    def impute_rows(self, X: np.ndarray) -> np.ndarray:
        """Return (IMPUTATION_COUNT, rows, columns): X with its unknown cells taken from donors.

        A row's donors are its nearest training rows in the known columns (hot-deck imputation).
        """
        donors = self.get_donors()
        is_unknown = self.find_unknown_cells(X)
        distances = np.zeros((len(X), len(donors)))
        for index, levels in enumerate(self.levels):
            difference = X[:, index, None] - donors[:, index]
            squared = (difference / self.width[index]) ** 2 if levels is None else difference != 0
            distances += np.nan_to_num(squared, nan=0.25) * ~is_unknown[:, index, None]
        nearest = np.argsort(distances, kind="stable")[:, :NEIGHBOR_COUNT]
        # Evenly spaced ranks of the neighbors' values cover their range, unlike a random subset.
        values = is_unknown @ np.nan_to_num((donors - self.low) / self.width).T
        order = np.argsort(np.take_along_axis(values, nearest, 1), kind="stable")
        ranks = np.linspace(0, nearest.shape[1] - 1, IMPUTATION_COUNT).round().astype(int)
        selected = np.take_along_axis(nearest, order[:, ranks], 1)
        return np.where(is_unknown, donors[selected.T], X)

    def get_donors(self) -> np.ndarray:
        return self._derive_donors() if self.donors is None else self.donors

    def map_unit_points(self, points: np.ndarray) -> np.ndarray:
        """Map points of the unit cube to rows with the training rows' ranges and categories."""
        X = self.low + self.width * points
        X[:, self.is_integer] = np.floor(X + points * (1 - 1e-8))[:, self.is_integer]
        for index in self.log_indices:
            values = self.low[index] * (1 + self.width[index] / self.low[index]) ** points[:, index]
            X[:, index] = values.round() if self.is_integer[index] else values
        for index, levels in enumerate(self.levels):
            if levels:
                level_indices = (points[:, index] * len(levels)).astype(int)
                X[:, index] = np.take(levels, level_indices, mode="clip")
        return X

    def list_reference_rows(self) -> np.ndarray:
        """Return as many training rows as the domain can recover; none if it has no donors."""
        if any(self.levels) or self.log_indices:
            return np.zeros((0, len(self.low))) if self.donors is None else self.donors
        rows = self.low + self.width * self.reference_points
        return np.where(self.is_integer, rows.round(), rows)

    def to_state_dict(self) -> dict[str, Any]:
        return {
            "low": self.low,
            "width": self.width,
            "labels": self.levels,
            "whole": self.is_integer,
            "landmarks": self.reference_points,
            "reach": self.max_distance,
            "missing_rates": self.missing_rates,
            "donors": self.donors,
            "singleton_rates": self.singleton_rates,
            "log_indices": list(self.log_indices),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any] | list[Any]) -> ApplicabilityDomain:
        if isinstance(state, list):
            state = dict(zip(FORMAT_1_KEYS, state, strict=True))
        return cls(
            low=state["low"],
            width=state["width"],
            levels=state["labels"],
            is_integer=state["whole"],
            reference_points=state["landmarks"],
            max_distance=state["reach"],
            missing_rates=state.get("missing_rates", 0.0),
            donors=state.get("donors"),
            singleton_rates=state.get("singleton_rates"),
            log_indices=state.get("log_indices", ()),
        )

    def _find_distant_rows(self, scaled: np.ndarray, points: np.ndarray) -> np.ndarray:
        is_distant, size = np.empty(len(scaled), bool), max(DISTANCE_TILE_SIZE // len(points), 1)
        coefficients = np.vstack([-2 * points.T, np.square(points).sum(1)])
        for start in range(0, len(scaled), size):
            rows = scaled[start : start + size]
            nearest = (np.column_stack([rows, np.ones(len(rows))]) @ coefficients).min(1)
            is_distant[start : start + size] = (
                nearest + np.square(rows).sum(1) > self.max_distance**2
            )
        return is_distant

    def _scale_rows(self, X: np.ndarray) -> np.ndarray:
        is_ordered = np.array([levels is None for levels in self.levels])
        scaled = np.where(is_ordered, (X - self.low) / self.width, 0.5)
        for index in self.log_indices:
            ratios = (X[:, index] / self.low[index]).clip(np.finfo(float).tiny)
            scaled[:, index] = np.log(ratios) / np.log1p(self.width[index] / self.low[index])
        return scaled

    def _derive_donors(self) -> np.ndarray:
        """Format 1 has no donors: unscale the reference points, and draw their categories."""
        rng = np.random.default_rng(0)
        count = min(max(len(self.reference_points), IMPUTATION_COUNT), DONOR_COUNT)
        points = np.resize(rng.permutation(self.reference_points), (count, len(self.low)))
        donors = self.low + self.width * points
        for index, levels in enumerate(self.levels):
            if levels:
                donors[:, index] = rng.permutation(np.resize(levels, count))
        return donors
