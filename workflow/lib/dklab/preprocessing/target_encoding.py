"""Target encoding: two features for a category column with too many levels for indicators."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from dklab.data.splits import Split

__all__ = ["LevelStatistics", "make_encoding_splits"]

FOLD_COUNT = 10
PERIOD_COUNT = 30
MIN_PRIOR_COUNT, MAX_PRIOR_COUNT = 0.05, 20.0  # in rows


class LevelStatistics(NamedTuple):
    """Each level's row count, and its mean of the target's normal scores, shrunk towards 0.

    Normal scores keep a skewed target or a gross value from dominating a mean. The shrinkage is
    that of a one-way random-effects model, with variances by the method of moments.
    """

    means: np.ndarray
    counts: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, y: np.ndarray) -> LevelStatistics:
        """`values` are level indices, or NaN."""
        is_known = values >= 0
        levels = values[is_known].astype(int)
        _, ranks, tie_counts = np.unique(y[is_known], return_inverse=True, return_counts=True)
        scores = ndtri((np.cumsum(tie_counts) - tie_counts / 2) / len(levels))[ranks]
        scores -= scores.sum() / max(len(scores), 1)
        counts, sums = np.bincount(levels, minlength=1), np.bincount(levels, scores, minlength=1)
        prior_count = MAX_PRIOR_COUNT
        if (degrees_of_freedom := len(levels) - np.count_nonzero(counts)) > 0:
            within = np.square(scores - sums[levels] / counts[levels]).sum() / degrees_of_freedom
            if (between := scores.var() - within) > 0:
                prior_count = np.clip(within / between, MIN_PRIOR_COUNT, MAX_PRIOR_COUNT)
        return cls(sums / (counts + prior_count), counts)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, 2): the mean and log(1 + count); both are 0 for a new or missing level."""
        is_known = (values >= 0) & (values < len(self.counts))
        levels = np.where(is_known, values, 0).astype(int)
        features = np.column_stack([self.means[levels], np.log1p(self.counts[levels])])
        return features * is_known[:, None]

    def to_state_dict(self) -> dict[str, Any]:
        return {"means": self.means, "counts": self.counts}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> LevelStatistics:
        return cls(state["means"], state["counts"])


def make_encoding_splits(
    row_count: int, groups: np.ndarray | None, times: np.ndarray | None
) -> Iterator[Split]:
    """Yield the rows that supply statistics and the rows that they encode, for distinct rows.

    Each row is encoded once: from other rows, from other groups, or from earlier times.
    """
    if times is not None and np.ptp(times) > 0:
        ends = np.quantile(times, np.arange(1, PERIOD_COUNT) / PERIOD_COUNT, method="lower")
        periods = np.searchsorted(ends, times)
        for period in np.unique(periods):
            yield np.flatnonzero(periods < period), np.flatnonzero(periods == period)
        return
    units = np.arange(row_count)
    if groups is not None and np.ptp(groups) > 0:
        units = np.unique(groups, return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % FOLD_COUNT
    for fold in np.unique(folds):
        yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
