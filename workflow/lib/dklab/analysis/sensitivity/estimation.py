"""Monte Carlo estimates of partial variances, with the uncertainty of the surrogate.

With f the centered output, every partial variance is E[f Pf] for a self-adjoint operator P, such
as the expectation given one input. Redrawing inputs gives an unbiased estimate of Pf at each row:
its *effect*. These are the estimators of Saltelli et al. (2010) and Jansen (1999).

The true function is f + e, where e is the posterior error, so its partial variance is

    E[f Pf] + 2 E[e Pf] + E[e Pe].

The second term needs draws of e at a few hundred rows only, whatever the number of inputs. The
third is a bias, whose expectation follows from the covariance of a row and its redraws.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched

import numpy as np
import pandas as pd
from scipy import stats

from dklab.analysis.sensitivity.binning import assign_bins
from dklab.analysis.sensitivity.samples import DesignSample, InputSample, TableSample
from dklab.analysis.sensitivity.surrogate import Surrogate

__all__ = ["BLOCK_COUNT", "PartialVariance", "VarianceEstimator", "compute_margin", "split_blocks"]

BLOCK_COUNT = 8
FIRST_ORDER_BIN_COUNT = 64
ERROR_ROW_COUNT, ERROR_DRAW_COUNT = 512, 200
BIAS_ROW_COUNT, BIAS_BATCH_SIZE = 32, 7
BIAS_FACTOR = 2  # E[e Pe] is itself random, and often has few degrees of freedom

type RedrawKey = int | tuple[int, ...]  # the one input that is redrawn, or those that are kept


@dataclass(frozen=True)
class PartialVariance:
    """A partial covariance matrix (models, models) of the surrogate's coefficients.

    Attributes
    ----------
    effects : (rows, models)
    blocks : (blocks, models, models), whose spread gives the Monte Carlo error of `value`
    signs : of the redraws that it combines
    is_difference : it is half the mean squared change from one redraw, not a sum of covariances
    """

    value: np.ndarray
    effects: np.ndarray
    blocks: np.ndarray
    signs: dict[RedrawKey, int]
    is_difference: bool


class VarianceEstimator:
    """`values` are the coefficients at the sample's rows, less their `mean`."""

    def __init__(self, surrogate: Surrogate, sample: InputSample, rng: np.random.Generator) -> None:
        self.surrogate, self.sample, self._rng = surrogate, sample, rng
        self.is_table = isinstance(sample, TableSample)
        self.is_independent = isinstance(sample, DesignSample) and sample.is_feasible is None
        self._bias_rows: dict[RedrawKey, np.ndarray] = {}
        self._redrawn_values: dict[RedrawKey, np.ndarray] = {}
        values = surrogate.predict_coefficients(sample.rows)
        self.mean, self.values = values.mean(0), values - values.mean(0)
        self._predict_redraw(())
        if self.is_table:  # with no common random numbers, this baseline would only add noise
            self._redrawn_values[()] *= 0
        blocks = _average_blocks(self.values, self.values)
        self.variance = PartialVariance(blocks.mean(0), self.values, blocks, {(): 1}, True)

    def estimate_first_order(self, index: int) -> PartialVariance:
        part = self._combine_redraws({(index,): 1, (): -1}, index)
        if self.is_independent or self.is_table:
            return part
        # Rejection spoils the quasi-random points. Replacing f by its mean in narrow bins of the
        # input keeps the expectation, and removes the noise of the other inputs.
        bins = assign_bins(self.sample.rows[:, index], False, FIRST_ORDER_BIN_COUNT)
        means = pd.DataFrame(self.values).groupby(bins).transform("mean").to_numpy()
        blocks = _average_blocks(means, part.effects + self.values - means)
        return replace(part, value=blocks.mean(0), blocks=blocks)

    def estimate_second_order(self, first: int, second: int) -> PartialVariance:
        """The estimate is more precise if `second` is the less important input."""
        return self._combine_redraws(
            {(first, second): 1, (first,): -1, (second,): -1, (): 1}, second
        )

    def estimate_total_order(self, index: int) -> PartialVariance:
        changes = self.values - self._predict_redraw(index)
        blocks = np.mean([_average_blocks(each, each) for each in changes], 0) / 2
        return PartialVariance(blocks.mean(0), changes.mean(0), blocks, {index: 1}, True)

    def compute_shares(self, parts: Sequence[PartialVariance], weights: np.ndarray) -> np.ndarray:
        """Return each part's share of the variance, with the bounds of its 95% interval.

        Parameters
        ----------
        weights : (outputs, models, models), whose inner product with a covariance matrix of the
            coefficients is the variance of an output

        Returns
        -------
        array of shape (3, parts, outputs); 0 for an output that does not vary
        """

        def project_matrices(matrices: np.ndarray) -> np.ndarray:
            return np.tensordot(matrices, weights, ((-2, -1), (1, 2)))

        def compute_terms(part: PartialVariance) -> list[np.ndarray]:
            effects = part.effects[:ERROR_ROW_COUNT]
            errors = 2 * np.tensordot(self.error_draws, effects, (1, 0)) / len(effects)
            bias = BIAS_FACTOR * np.diag(self._compute_bias(part))
            return list(map(project_matrices, (part.value, part.blocks, errors, bias)))

        variance, variance_blocks, variance_errors, variance_bias = compute_terms(self.variance)
        rounding_error = np.finfo(np.float32).eps ** 2 * variance.max()
        variance = np.where(variance > rounding_error, variance, np.inf)
        results = []
        for value, blocks, errors, bias in map(compute_terms, parts):
            share, biased_share = value / variance, (value + bias) / (variance + variance_bias)
            margin = compute_margin(
                errors - share * variance_errors, blocks - share * variance_blocks
            )
            low, high = np.sort([share, biased_share], 0)
            results.append([share, low - margin / variance, high + margin / variance])
        return np.reshape(results, (len(parts), 3, len(weights))).swapaxes(0, 1)

    @cached_property
    def error_draws(self) -> np.ndarray:
        """Draws (draws, rows, models) of the posterior error at the first rows of the sample."""
        covariances = self.surrogate.compute_covariances(self.sample.rows[:ERROR_ROW_COUNT])
        eigenvalues, eigenvectors = np.linalg.eigh(covariances)  # they are often singular
        normal = self._rng.normal(size=(*eigenvalues.shape, ERROR_DRAW_COUNT))
        return (eigenvectors @ (np.sqrt(eigenvalues.clip(0))[..., None] * normal)).T.copy()

    def _predict_redraw(self, key: RedrawKey) -> np.ndarray:
        if key not in self._redrawn_values:
            sample = self.sample
            rows = (
                sample.redraw_input(key)
                if isinstance(key, int)
                else sample.redraw_other_inputs(key)
            )
            self._bias_rows[key] = rows[0, :BIAS_ROW_COUNT].copy()
            self._redrawn_values[key] = self.surrogate.predict_coefficients(rows) - self.mean
        return self._redrawn_values[key]

    def _combine_redraws(self, signs: dict[RedrawKey, int], index: int) -> PartialVariance:
        """`index` is an input without which the effects are 0."""
        effects = np.sum([sign * self._predict_redraw(k).mean(0) for k, sign in signs.items()], 0)
        values = self.values
        if self.is_independent:  # swapping that input only negates the effect (Owen, 2013)
            values = (values - self._predict_redraw(index)[0]) / 2
        blocks = _average_blocks(values, effects)
        value = blocks.mean(0)
        if self.is_table:  # a row is also its neighbors' neighbor, which this influence includes
            blocks = _average_blocks(2 * self.values - effects, effects)
        return PartialVariance(value, effects, blocks, signs, False)

    def _compute_bias(self, part: PartialVariance) -> np.ndarray:
        """Return E[e Pe] of each model."""
        if not self.surrogate.has_posterior:
            return np.zeros(len(self.mean))
        moments = [sign * self._error_moments[key] for key, sign in part.signs.items()]
        return np.sum(moments, 0)[int(part.is_difference)]

    @cached_property
    def _error_moments(self) -> dict[RedrawKey, np.ndarray]:
        """The error's covariance and semivariance (2, models) between a row and each redraw."""
        rows, moments = self.sample.rows[:BIAS_ROW_COUNT], {}
        for keys in batched(self._bias_rows, BIAS_BATCH_SIZE, strict=False):
            matrices = self.surrogate.compute_covariances(
                np.vstack([rows, *(self._bias_rows[key] for key in keys)])
            )
            shape = len(matrices), *(len(keys) + 1, len(rows)) * 2
            averages = np.einsum("mirjr->ijm", matrices.reshape(shape)) / len(rows)
            for index, key in enumerate(keys, 1):
                covariance, variance = (
                    averages[0, index],
                    (averages[0, 0] + averages[index, index]) / 2,
                )
                moments[key] = np.array([covariance, variance - covariance])
        return moments


def compute_margin(error_draws: np.ndarray, block_estimates: np.ndarray) -> np.ndarray:
    """Return the half-width of a 95% interval, from the surrogate's and the Monte Carlo error."""
    return np.hypot(
        stats.norm.ppf(0.975) * error_draws.std(0),
        stats.t.ppf(0.975, len(block_estimates) - 1)
        * np.sqrt(block_estimates.var(0, ddof=1) / len(block_estimates)),
    )


def split_blocks(values: np.ndarray) -> list[np.ndarray]:
    """Consecutive rows of a Sobol sequence are a quasi-random sample themselves."""
    return np.array_split(values, min(BLOCK_COUNT, len(values)))


def _average_blocks(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean outer product of the rows in each block."""
    pairs = zip(split_blocks(first), split_blocks(second), strict=True)
    sums = np.array([left.T @ right for left, right in pairs])
    return sums * len(sums) / len(first)
