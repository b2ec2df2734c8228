"""Sequential Monte Carlo with adaptive tempering, on the unit cube.

The particles move from the prior to the posterior together, so each step is one batch of
predictions and every mode keeps its share. They form populations that are resampled separately,
and whose agreement is the convergence diagnostic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, softmax
from scipy.stats import rankdata

from dklab.analysis.calibration.proposal import MixtureProposal

__all__ = ["MAX_R_HAT", "POPULATION_COUNT", "Particles", "compute_diagnostics", "sample_posterior"]

POPULATION_COUNT = 8
MAX_R_HAT = 1.01
RETAINED_FRACTION = 0.4  # the effective sample size after one stage's reweighting
PRECISION_FACTOR = 4  # between trials of the next stage's precision
MAX_STAGE_COUNT = 100
SWEEP_STEP_COUNT = 4  # between two fits of the proposal
MAX_SWEEP_COUNT, MAX_FINAL_SWEEP_COUNT = 3, 20
MAX_CORRELATION, MAX_FINAL_CORRELATION = 0.6, 0.3  # with the particles' values at resampling
TARGET_ACCEPTANCE_RATE = 0.3


class _CoordinateSystem(NamedTuple):
    """Coordinates in which a uniform point of the cube has mean 0 and variance 1."""

    from_unit: Callable[[np.ndarray], np.ndarray]
    to_unit: Callable[[np.ndarray], np.ndarray]
    compute_log_prior: Callable[[np.ndarray], np.ndarray | float]


COORDINATE_SYSTEMS = (
    _CoordinateSystem(ndtri, ndtr, lambda points: -np.vecdot(points, points) / 2),
    _CoordinateSystem(
        lambda points: (points - 0.5) * 12**0.5, lambda points: points / 12**0.5 + 0.5, lambda _: 0
    ),
)


@dataclass(frozen=True)
class Particles:
    """`unit_points` are in population order; `is_converged` covers tempering and mixing."""

    unit_points: np.ndarray
    log_densities: np.ndarray
    is_converged: bool


class TemperedDensity(Protocol):
    """Densities on the cube, from the prior at precision 0 to the posterior at precision 1."""

    def evaluate_points(self, unit_points: np.ndarray) -> np.ndarray:
        """Return a row of statistics for each point. This is the expensive step."""

    def compute_log_density(self, statistics: np.ndarray, precision: float) -> np.ndarray: ...


def sample_posterior(
    density: TemperedDensity, prior_points: np.ndarray, rng: np.random.Generator
) -> Particles:
    """The count of `prior_points` is a multiple of POPULATION_COUNT."""
    state = _SamplerState(density, prior_points, rng)
    for _ in range(MAX_STAGE_COUNT):
        state.raise_precision()
        is_final = state.precision == 1
        start_ranks = state.rank_particles()
        for _ in range(MAX_FINAL_SWEEP_COUNT if is_final else MAX_SWEEP_COUNT):
            state.move_particles()
            correlation = np.vecdot(start_ranks, state.rank_particles(), axis=0).max()
            is_mixed = correlation < (MAX_FINAL_CORRELATION if is_final else MAX_CORRELATION)
            if is_final and is_mixed:
                is_mixed = compute_diagnostics(state.points)[0].max() < MAX_R_HAT
            if is_mixed:
                break
        if is_final:
            break
    return Particles(state.points, state.log_densities, bool(is_final and is_mixed))


def compute_diagnostics(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's R-hat and effective sample size, from the spread between populations.

    R-hat is the larger of those of the normalized ranks of the values and of their distances from
    the median, so it also detects populations that differ only in width.
    """
    folded = np.abs(samples - np.median(samples, axis=0))
    scores = ndtri((rankdata([samples, folded], axis=1) - 0.5) / len(samples))
    scores = scores.reshape(2, POPULATION_COUNT, -1, samples.shape[1])
    between = scores.mean(2).var(1, ddof=1)
    ratios = between / scores.var(2).mean(1).clip(1e-12)
    sizes = POPULATION_COUNT * (1 + 1 / ratios[0].clip(1e-12))
    return np.sqrt(1 + ratios.max(0)), sizes.clip(max=len(samples))


class _SamplerState:
    def __init__(
        self, density: TemperedDensity, points: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._density, self._rng = density, rng
        self._step_sizes, self._sweep_count = [0.5] * len(COORDINATE_SYSTEMS), 0
        self.points, self.precision = points, 0.0
        self._statistics = density.evaluate_points(points)
        self.log_densities = density.compute_log_density(self._statistics, 0)

    def rank_particles(self) -> np.ndarray:
        """Return the centered ranks of each coordinate and of the density, with unit norms."""
        ranks = rankdata(np.column_stack([self.points, self.log_densities]), axis=0)
        ranks -= ranks.mean(0)
        return ranks / np.linalg.norm(ranks, axis=0).clip(1)

    def raise_precision(self) -> None:
        """Reweight and resample."""
        self.precision = self._find_next_precision()
        log_densities = self._density.compute_log_density(self._statistics, self.precision)
        indices = self._resample_populations(log_densities - self.log_densities)
        self.points, self._statistics = self.points[indices], self._statistics[indices]
        self.log_densities = log_densities[indices]

    def _find_next_precision(self) -> float:
        """Return the first at which the effective sample size falls to RETAINED_FRACTION.

        It can rise again later, once all the particles of a narrow mode have lost their weight.
        """

        def compute_log_weights(precision: float) -> np.ndarray:
            return (
                self._density.compute_log_density(self._statistics, precision) - self.log_densities
            )

        def compute_excess(precision: float) -> float:
            weights = softmax(compute_log_weights(precision))
            return 1 / (weights @ weights) / len(weights) - RETAINED_FRACTION

        low = self.precision or 1
        while not self.precision and np.ptp(compute_log_weights(low)) > 1:
            low /= PRECISION_FACTOR**4
        while low < 1:
            high = min(low * PRECISION_FACTOR, 1)
            if compute_excess(high) < 0:
                return brentq(compute_excess, low, high, xtol=1e-6 * low)
            low = high
        return 1

    def _resample_populations(self, log_weights: np.ndarray) -> np.ndarray:
        """Return the indices of a systematic resample of each population."""
        weights = softmax(log_weights.reshape(POPULATION_COUNT, -1), axis=1)
        edges = np.floor(weights.shape[1] * weights.cumsum(1) + self._rng.random((len(weights), 1)))
        edges[:, -1] = weights.shape[1]
        counts = np.diff(edges.clip(max=weights.shape[1]), prepend=0).astype(int)
        return np.repeat(np.arange(weights.size), counts.ravel())

    def move_particles(self) -> None:
        """Alternate between the cube, where a linear ridge is straight, and its normal scores,
        where an input that the data leave free is Gaussian and no proposal leaves the cube."""
        rng, count = self._rng, len(self.points)
        index = self._sweep_count % len(COORDINATE_SYSTEMS)
        system, self._sweep_count = COORDINATE_SYSTEMS[index], self._sweep_count + 1
        # A proposal that was fitted to the particles that it moves would bias them.
        halves = np.split(system.from_unit(self.points), 2)
        proposals = [MixtureProposal.fit(half, rng) for half in halves[::-1]]
        for _ in range(SWEEP_STEP_COUNT):
            is_local, current = rng.random(count) < 0.5, system.from_unit(self.points)
            local_sizes = (self._step_sizes[index] * rng.lognormal(0, 0.5, count)).clip(max=0.99)
            arguments = np.split(current, 2), np.split(np.where(is_local, local_sizes, 1), 2)
            results = map(
                MixtureProposal.propose_points, proposals, *arguments, [rng] * 2, strict=True
            )
            proposed, log_ratios = map(np.concatenate, zip(*results, strict=True))
            log_ratios += system.compute_log_prior(proposed) - system.compute_log_prior(current)
            is_accepted = self._accept_points(system.to_unit(proposed), log_ratios)
            change = np.exp(2 * (is_accepted[is_local].mean() - TARGET_ACCEPTANCE_RATE))
            self._step_sizes[index] = min(self._step_sizes[index] * change, 0.9)

    def _accept_points(self, points: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
        """Take a Metropolis-Hastings step, and return which particles moved."""
        is_accepted = ((points > 0) & (points < 1)).all(1)
        if is_accepted.any():
            statistics = self._density.evaluate_points(points[is_accepted])
            log_densities = self._density.compute_log_density(statistics, self.precision)
            changes = log_densities + (log_ratios - self.log_densities)[is_accepted]
            is_kept = -self._rng.exponential(size=len(changes)) < changes
            is_accepted[np.flatnonzero(is_accepted)] = is_kept
            self.points[is_accepted] = points[is_accepted]
            self._statistics[is_accepted] = statistics[is_kept]
            self.log_densities[is_accepted] = log_densities[is_kept]
        return is_accepted
