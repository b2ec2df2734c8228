"""The posterior of the inputs: a prior and a likelihood, and the search for its maximum."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution

from dklab.analysis.calibration.emulator import Emulator
from dklab.analysis.calibration.likelihood import FactorMoments, Likelihood
from dklab.analysis.calibration.observations import Observations
from dklab.analysis.calibration.prior import Prior
from dklab.analysis.calibration.sampler import POPULATION_COUNT, Particles, sample_posterior
from dklab.simulation.input_space import InputSpace
from dklab.utils.threads import limit_blas_threads

__all__ = ["Posterior"]

PRIOR_POINT_COUNT = 4096
SEARCH_POINT_COUNT, SEARCH_GENERATION_COUNT = 64, 40


class Posterior:
    """`emulators` are in the order of `observations.target_names`.

    Attributes
    ----------
    prior_points : unit points drawn from the prior, given that the run succeeds
    """

    def __init__(
        self,
        emulators: Sequence[Emulator],
        observations: Observations,
        seed: int,
        distributions: Mapping[str, Any] | None = None,
    ) -> None:
        self.space: InputSpace = emulators[0].space
        self.prior, self.seed = Prior(self.space, emulators, distributions or {}), seed
        self._variance_factor = 1.0
        self.prior_points = self.prior.draw_unit_points(PRIOR_POINT_COUNT, self.make_rng("prior"))
        probe_rows = self.prior.to_rows(self.prior_points[:256])
        self.likelihood = Likelihood(emulators, observations, probe_rows)

    def make_rng(self, purpose: str) -> np.random.Generator:
        """Each purpose has its own stream, so the order of calls does not matter."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def predict_factors(self, unit_points: np.ndarray) -> FactorMoments:
        return self.likelihood.predict_factors(self.prior.to_rows(unit_points))

    def evaluate_points(self, unit_points: np.ndarray) -> np.ndarray:
        """Return each point's log prior weight, then its factors' means, then their variances."""
        rows = self.prior.to_rows(unit_points)
        statistics = np.zeros((len(rows), 1 + 2 * len(self.likelihood.factor_precisions)))
        statistics[:, 0] = self.prior.compute_log_weight(rows)
        if (is_allowed := np.isfinite(statistics[:, 0])).any():
            means, variances = self.likelihood.predict_factors(rows[is_allowed])
            statistics[is_allowed, 1:] = np.hstack([means, self._variance_factor * variances])
        return statistics

    def compute_log_density(self, statistics: np.ndarray, precision: float = 1) -> np.ndarray:
        """Tempering inflates the observations' errors, and not the surrogates'.

        A power of the density would first favor the wide regions where a surrogate is uncertain,
        and lose a narrow mode where it is accurate.
        """
        moments = FactorMoments(*np.hsplit(statistics[:, 1:], 2))
        return statistics[:, 0] + self.likelihood.compute_misfit(moments, precision)[1]

    def inflate_variances(self, factor: float) -> Posterior:
        """Return the posterior of surrogates whose variances are `factor` times as large."""
        posterior = copy(self)
        posterior._variance_factor = factor
        return posterior

    def draw_particles(self, min_count: int) -> Particles:
        rng, count = self.make_rng("particles"), min_count + -min_count % POPULATION_COUNT
        with limit_blas_threads():
            return sample_posterior(self, self.prior.draw_unit_points(count, rng), rng)

    def shuffle_particles(self, particles: Particles) -> np.ndarray:
        """Return the unit points in an order in which any leading part is a fair sample."""
        return self.make_rng("order").permutation(particles.unit_points)

    def find_best_point(self, particles: Particles) -> np.ndarray:
        """Return the unit point of highest likelihood, searching from the best particles."""
        order = np.argsort(-particles.log_densities)[:SEARCH_POINT_COUNT]

        def compute_loss(points: np.ndarray) -> np.ndarray:
            log_densities = self.compute_log_density(self.evaluate_points(points.T))
            return np.arcsinh(particles.log_densities.max() - log_densities)  # against overflow

        with limit_blas_threads():
            return differential_evolution(
                compute_loss,
                [(0, 1)] * particles.unit_points.shape[1],
                init=particles.unit_points[order],
                maxiter=SEARCH_GENERATION_COUNT,
                recombination=0.9,
                tol=0,
                atol=1e-4,
                polish=False,
                vectorized=True,
                updating="deferred",
                rng=self.make_rng("search"),
            ).x
