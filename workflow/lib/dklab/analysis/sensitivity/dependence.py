"""How each column of a table depends on the others: an additive ridge regression of its basis."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

__all__ = ["SIGNIFICANCE_LEVEL", "ColumnDependence", "compute_ranks", "is_stratified"]

COSINE_COUNT = 4
MAX_INDICATOR_COUNT = 24
MAX_FEATURE_COUNT = 500
FOLD_COUNT = 8
MAX_Z_SCORE = 5
MAX_STRATIFIED_VARIATION = 0.7
RIDGE_PENALTIES = (1e-4, 1e-2, 0.2, 2)  # for each row
SIGNIFICANCE_LEVEL = 0.01
# Rows times out-of-fold R², which is about a likelihood-ratio statistic. The first admits a
# regression, and the second alone proves dependence.
MIN_USEFUL_GAIN, MIN_SIGNIFICANT_GAIN = 4, 20


@dataclass(frozen=True)
class ColumnDependence:
    """Rows with similar `predictions[i]` have similar conditional distributions of column i."""

    predictions: list[np.ndarray]
    is_significant: bool

    @classmethod
    def fit(cls, rows: np.ndarray, is_category: list[bool]) -> Self:
        """`rows` are in random order."""
        bases = list(map(_expand_column, rows.T, is_category, strict=True))
        if sum(basis.shape[1] for basis in bases) > MAX_FEATURE_COUNT:
            bases = [basis[:, : max(MAX_FEATURE_COUNT // len(bases), 1)] for basis in bases]
        features = np.hstack(bases)
        owners = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        predictions, gains = _predict_from_other_columns(features, owners)

        # The columns of a quasi-random design are functions of each other at high frequencies.
        is_designed = np.array(list(map(is_stratified, rows.T)))[owners]
        is_linear = np.diff(owners, prepend=-1) > 0
        is_tested = ~np.outer(is_designed, is_designed) | np.outer(is_linear, is_linear)
        correlations = (features.T @ features / len(rows))[is_tested & (owners[:, None] < owners)]
        gains = gains[~is_designed]
        threshold = stats.norm.isf(SIGNIFICANCE_LEVEL / 2 / max(len(correlations), 1))
        # Fisher's transformation, with which a small table can reach the threshold.
        limit = np.tanh(threshold / np.sqrt(max(len(rows) - 3, 1)))
        return cls(
            [predictions[:, owners == index] for index in range(len(bases))],
            bool((np.abs(correlations) > limit).any() or (gains > MIN_SIGNIFICANT_GAIN).any()),
        )


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return midranks in (0, 1), and NaN for a missing value."""
    return (stats.rankdata(values, nan_policy="omit") - 0.5) / max(np.isfinite(values).sum(), 1)


def is_stratified(values: np.ndarray) -> bool:
    """Whether values are more evenly spaced than uniform random ones, whose spacings have CV 1."""
    spacings = np.diff(np.sort(values))
    return bool(spacings.std() < MAX_STRATIFIED_VARIATION * spacings.mean())


def _expand_column(values: np.ndarray, is_category: bool) -> np.ndarray:
    """Return standardized functions of a column, (rows, functions), the linear one first."""
    is_missing = np.isnan(values)
    levels, counts = np.unique_counts(values[~is_missing])
    if is_category or len(levels) <= COSINE_COUNT:
        functions = values == levels[np.argsort(-counts)[:MAX_INDICATOR_COUNT], None]
    else:
        z_scores = stats.zscore(values, nan_policy="omit").clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        angles = np.pi * np.outer(np.arange(1, COSINE_COUNT + 1), compute_ranks(values))
        functions = np.nan_to_num(np.vstack([z_scores, np.cos(angles)]))
    basis = np.vstack([functions, is_missing]).T.astype(float)
    basis = basis[:, np.ptp(basis, axis=0) > 0]
    return (basis - basis.mean(0)) / basis.std(0)


def _predict_from_other_columns(
    features: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's out-of-fold prediction from the other columns' features, and its gain.

    One inverse serves all columns, through the partitioned inverse. A feature that cannot be
    predicted has predictions of 0.
    """
    row_count, feature_count = features.shape
    gram, residuals = features.T @ features, np.empty((len(RIDGE_PENALTIES), *features.shape))
    is_same_column = owners[:, None] == owners
    for fold in range(min(FOLD_COUNT, row_count)):
        held_out = features[fold::FOLD_COUNT]
        training_gram = gram - held_out.T @ held_out
        for index, penalty in enumerate(RIDGE_PENALTIES):
            precision = np.linalg.inv(training_gram + penalty * row_count * np.eye(feature_count))
            blocks = precision * is_same_column
            residuals[index, fold::FOLD_COUNT] = np.linalg.solve(blocks, precision @ held_out.T).T
    all_gains = row_count - np.square(residuals).sum(1)
    gains = all_gains.max(0)
    predictions = features - residuals[all_gains.argmax(0), :, np.arange(feature_count)].T
    return predictions * (gains > MIN_USEFUL_GAIN), gains
