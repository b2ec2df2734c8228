"""Main-effect curves: the mean output given one input."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dklab.analysis.sensitivity.binning import assign_bins
from dklab.analysis.sensitivity.estimation import (
    PartialVariance,
    VarianceEstimator,
    compute_margin,
    split_blocks,
)
from dklab.data.dataset import MAX_LEVEL_COUNT, Column
from dklab.io.columns import to_table

__all__ = ["list_main_effects"]

MIN_BIN_COUNT, MAX_BIN_COUNT = 12, 32
BIN_SIZE = 128


def list_main_effects(
    estimator: VarianceEstimator, index: int, first_order: PartialVariance
) -> Iterator[tuple[Any, ...]]:
    """Yield the value, mean output, 95% bounds and fraction of the rows of each bin of an input.

    An array output is averaged over its positions. The value of the missing rows' bin is None.
    """
    surrogate, values = estimator.surrogate, estimator.sample.rows[:, index]
    column, weights = surrogate.columns[index], surrogate.basis.mean(1)
    mean = surrogate.center.mean() + estimator.mean @ weights
    errors, is_category = estimator.error_draws @ weights, column["kind"] == "category"
    # Only independent inputs have effects that are less noisy than the outputs themselves.
    effects = (first_order.effects if estimator.is_independent else estimator.values) @ weights
    max_bin_count = MAX_BIN_COUNT if estimator.is_independent else MIN_BIN_COUNT
    bins = assign_bins(
        values, is_category, min(max(len(values) // BIN_SIZE, MIN_BIN_COUNT), max_bin_count)
    )
    counts = np.bincount(bins)
    for bin_index in np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVEL_COUNT]):
        if counts[bin_index] < 2:
            continue
        mask = bins == bin_index
        # A rare value may be in none of the rows that have draws; any one row then stands in.
        bin_errors = errors[:, mask[: errors.shape[1]]]
        margin = compute_margin(
            bin_errors.mean(1) if bin_errors.size else errors.ravel(),
            np.array([block.mean() for block in split_blocks(effects[mask])]),
        )
        estimate = mean + effects[mask].mean()
        value = _convert_value(values[mask], column)
        yield value, estimate, estimate - margin, estimate + margin, mask.mean()


def _convert_value(values: np.ndarray, column: Column) -> Any:
    """Return a bin's mean value as the user writes it."""
    if np.isnan(values[0]):
        return None
    if column["kind"] == "category" and values[0] < 0:
        return "(new)"
    value = values[0] + (values - values[0]).mean()  # exact where all are equal
    return to_table(np.array([[value]]), [column]).iloc[:, 0].tolist()[0]
