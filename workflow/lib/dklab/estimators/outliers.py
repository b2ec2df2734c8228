"""Rows with a gross input or target value, which a fit leaves out.

A gross value is one of a few that lie beyond a gap, which the tail of the others is too light to
explain. That keeps heavy tails, and tests on a row's neighbors keep real jumps.
"""

import numpy as np
import torch

from dklab.estimators.baseline.ard_search import SEARCH_ROW_COUNT, fit_first_kernel
from dklab.estimators.baseline.candidates import compute_relevance, compute_residuals
from dklab.estimators.training_rows import TrainingRows
from dklab.gp.model import TrainingData
from dklab.preprocessing.standardizer import Standardizer

__all__ = ["find_outliers"]

MIN_ROW_COUNT = 15
MAX_OUTLIER_SHARE = 0.05
GAP_SIGNIFICANCE = 6.0  # minus the log probability of such a gap in a Pareto tail
MIN_TARGET_GAP, MIN_INPUT_GAP = 3.0, 5.0  # as ratios
MIN_TAIL_INDEX = 0.2
MIN_ERROR = 0.7  # in sds of the target; a smaller error cannot ruin a fit
SUSPECT_SCORE = 7.0  # in median absolute standardized residuals
MIN_CONTINUOUS_LEVEL_COUNT = 10
NEIGHBOR_COUNT = 5
MAX_CLUSTER_PROBABILITY = 0.01


def find_outliers(rows: TrainingRows) -> np.ndarray:
    """Return a mask of the rows, which must be in random order."""
    row_count = len(rows.y)
    is_outlier = np.zeros(row_count, bool)
    if row_count < MIN_ROW_COUNT:
        return is_outlier
    max_count = int(max(min(MAX_OUTLIER_SHARE * row_count, row_count**0.5), 1 + (row_count >= 25)))
    for values in rows.X.T:
        is_outlier |= _find_extreme_values(values, max_count, MIN_INPUT_GAP)
    if is_outlier.sum() > 2 * max_count:  # not a few rows, but the nature of these columns
        is_outlier[:] = False
    if rows.noise_std is None:  # otherwise the user has said how far a target can be off
        remaining = rows.take_rows(~is_outlier) if is_outlier.any() else rows
        is_outlier[~is_outlier] = _find_target_outliers(remaining, max_count)
    return is_outlier


def _find_extreme_values(values: np.ndarray, max_count: int, min_gap: float) -> np.ndarray:
    return _find_values_beyond_gap(np.abs(values - np.median(values)), max_count, min_gap)


def _find_values_beyond_gap(scores: np.ndarray, max_count: int, min_gap: float) -> np.ndarray:
    """In a Pareto tail of index g, k log(s_k / s_k+1) of the k-th largest score is exponential with
    mean g. Estimate g from the scores below each gap (Hill, 1975), and take the lowest gap."""
    positive_count = int(np.count_nonzero(scores))
    max_count = min(max_count, positive_count // 8)
    tail_count = max(min(positive_count // 5, 10 * max_count), min(positive_count // 2, 8))
    if not max_count:
        return np.zeros(len(scores), bool)
    top_count = max_count + tail_count + 1
    logs = np.log(np.sort(np.partition(scores, -top_count)[-top_count:])[::-1])
    for count in range(max_count, 0, -1):
        gap, tail = logs[count - 1] - logs[count], logs[count : count + tail_count + 1]
        if gap > np.log(min_gap):
            tail_index = max(np.mean(tail[:-1] - tail[-1]), MIN_TAIL_INDEX)
            if count * gap > GAP_SIGNIFICANCE * tail_index:
                return scores > np.exp(logs[count] + gap / 2)
    return np.zeros(len(scores), bool)


def _find_target_outliers(rows: TrainingRows, max_count: int) -> np.ndarray:
    y = rows.y
    is_extreme = _find_extreme_values(y, max_count, MIN_TARGET_GAP)
    counts = np.unique(y, return_counts=True)[1]
    x = Standardizer.fit(rows.X).transform(rows.X)
    # A rare value of a discrete or mostly constant target has a large residual by nature.
    if len(counts) < MIN_CONTINUOUS_LEVEL_COUNT or counts.max() > len(y) / 2:
        return is_extreme & ~_find_clusters(x, y - np.median(y), is_extreme)

    residuals, scores, relevance = _fit_without_rows(rows, x, is_extreme)
    is_suspect = scores > max(SUSPECT_SCORE * np.median(scores), np.sort(scores)[-max_count - 1])
    is_suspect &= np.abs(residuals) > MIN_ERROR
    if (is_suspect & ~is_extreme).any():  # they have inflated the noise, and hide their own gap
        residuals, scores, relevance = _fit_without_rows(rows, x, is_suspect | is_extreme)
    is_suspect = _find_values_beyond_gap(scores, max_count, MIN_TARGET_GAP) | is_extreme
    is_suspect &= (np.abs(residuals) > MIN_ERROR) & (scores > SUSPECT_SCORE * np.median(scores))
    if not is_suspect.any():
        return is_suspect
    is_real = _find_clusters(x, residuals, is_suspect)
    standardized = Standardizer.fit(y[~is_extreme]).transform(y)
    fitted = standardized - residuals
    for index in np.flatnonzero(is_suspect):
        sign = np.sign(residuals[index])
        distances = np.square((x - x[index]) * relevance).sum(1)
        distances[index] = np.inf
        neighbors = np.argsort(distances, kind="stable")[:NEIGHBOR_COUNT]
        is_similar = (
            sign * (standardized[index] - standardized[neighbors]) < abs(residuals[index]) / 2
        )
        # Two gross values can be neighbors by chance, so it takes more of those.
        is_real[index] |= (is_similar & ~is_suspect[neighbors]).any() or is_similar[:3].sum() >= 2
        is_on_trend = np.mean(sign * fitted >= sign * fitted[index]) <= MAX_OUTLIER_SHARE
        is_real[index] |= is_on_trend and abs(standardized[index]) < 10 * abs(fitted[index])
    return is_suspect & ~is_real


def _fit_without_rows(
    rows: TrainingRows, x: np.ndarray, is_excluded: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's out-of-sample residual and absolute z-score, and each input's relevance."""
    order = np.argsort(is_excluded, kind="stable")
    y = Standardizer.fit(rows.y[~is_excluded]).transform(rows.y)
    weights = rows.relative_weights
    noise_scale = None if weights is None else torch.as_tensor(1 / weights[order])
    data = TrainingData(torch.as_tensor(x[order]), torch.as_tensor(y[order]), None, noise_scale)
    included_count = int(np.sum(~is_excluded))
    estimate = fit_first_kernel(data.take_first(included_count), "matern32", tolerance=2)
    residuals, stds = compute_residuals(estimate, data, min(included_count, SEARCH_ROW_COUNT))
    inverse = np.argsort(order)
    return residuals[inverse], np.abs(residuals / stds)[inverse], compute_relevance(estimate)


def _find_clusters(x: np.ndarray, residuals: np.ndarray, is_suspect: np.ndarray) -> np.ndarray:
    """Mask the suspects of one sign if they fill too short a range of one input to be chance."""
    is_clustered = np.zeros(len(x), bool)
    for sign in (-1, 1):
        is_member = is_suspect & (sign * residuals > 0)
        if (count := is_member.sum()) > 1:
            low, high = x[is_member].min(0), x[is_member].max(0)
            shares = ((x >= low) & (x <= high)).mean(0)
            is_at_end = (low == x.min(0)) | (high == x.max(0))
            probabilities = np.where(is_at_end, 2 * shares**count, count * shares ** (count - 1))
            if probabilities.min() * x.shape[1] < MAX_CLUSTER_PROBABILITY:
                is_clustered |= is_member
    return is_clustered
