"""The distribution of one input, estimated from its values in a table."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import stats

from dklab.analysis.sensitivity.dependence import SIGNIFICANCE_LEVEL, is_stratified
from dklab.analysis.sensitivity.estimation import BLOCK_COUNT

__all__ = ["QuantileFunction", "fit_empirical_marginal", "fit_uniform_marginal"]

LEGENDRE_DEGREE = 4
MAX_END_SHIFT = 0.03  # the sd, as a fraction of the range

type QuantileFunction = Callable[[np.ndarray], np.ndarray]


def fit_empirical_marginal(values: np.ndarray) -> QuantileFunction:
    """It gives observed values only, so categories, integers and missing values stay valid."""
    sorted_values = np.sort(values)
    return lambda levels: sorted_values[(levels * len(values)).astype(int)]


def fit_uniform_marginal(values: np.ndarray, rng: np.random.Generator) -> QuantileFunction | None:
    """Return None unless a continuous column passes Neyman's smooth test of uniformity.

    The ends of the range are estimates. Each block of the Monte Carlo sample gets its own, so that
    the spread of the blocks, and thus every interval, includes their error.
    """
    count, values = len(values), np.sort(values)
    if np.isnan(values).any() or not (values % 1).any() or 2 * len(np.unique(values)) <= count:
        return None
    spacing = np.ptp(values) / (count - 1)
    ends, end_std = values[[0, -1]] + [-spacing, spacing], spacing
    if is_stratified(values):  # every value then tells where its stratum lies
        line = stats.linregress((np.arange(count) + 0.5) / count, values)
        ends, end_std = line.intercept + np.array([0, line.slope]), line.intercept_stderr
    unit_values = (values - ends[0]) / np.ptp(ends)
    moments = legvander(2 * unit_values - 1, LEGENDRE_DEGREE).mean(0)[1:]
    statistic = count * (2 * np.arange(1, LEGENDRE_DEGREE + 1) + 1) @ moments**2
    if stats.chi2.sf(statistic, LEGENDRE_DEGREE) < SIGNIFICANCE_LEVEL:
        return None
    shift_std = min(np.sqrt(BLOCK_COUNT) * end_std, MAX_END_SHIFT * np.ptp(ends))
    block_ends = ends + shift_std * stats.zscore(rng.normal(size=(BLOCK_COUNT, 2)), ddof=1)

    def compute_quantiles(levels: np.ndarray) -> np.ndarray:
        low, high = block_ends.repeat(len(levels) // BLOCK_COUNT, axis=0).T
        return low + (high - low) * levels

    return compute_quantiles
