"""Metropolis-Hastings proposals from a mixture that is fitted to a population of particles."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

__all__ = ["MixtureProposal"]

MAX_COMPONENT_COUNT = 24
PARTICLES_PER_DIMENSION = 10  # in a component
GLOBAL_WEIGHT = 0.02  # of each of two components that cover the population and the prior


@dataclass(frozen=True)
class MixtureProposal:
    """A mixture q of multivariate t distributions. Every move is reversible with respect to q.

    Attributes
    ----------
    roots, inverse_roots : (components, dimensions, dimensions), square roots of the scale matrices
    log_factors : (components,) the log of each weight over the determinant of its root
    """

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    inverse_roots: np.ndarray
    log_factors: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, rng: np.random.Generator) -> Self:
        points, size = np.unique(points, axis=0), points.shape[1]
        center, scale = points.mean(0), points.std(0).clip(1e-12)
        count = min(len(points) // (PARTICLES_PER_DIMENSION * (size + 1)), MAX_COMPONENT_COUNT)
        weights, means = np.ones(2), np.array([center, np.zeros(size)])
        covariances = np.array([np.diag(scale**2), np.eye(size)])
        if count:
            mixture = GaussianMixture(
                count, max_iter=10, reg_covar=1e-10, random_state=int(rng.integers(2**31))
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                mixture.fit((points - center) / scale)
            weights = np.hstack([GLOBAL_WEIGHT * weights, mixture.weights_])
            means = np.vstack([means, center + scale * mixture.means_])
            covariances = np.vstack([covariances, np.outer(scale, scale) * mixture.covariances_])
        roots, weights = np.linalg.cholesky(covariances), weights / weights.sum()
        log_factors = np.log(weights) - np.log(np.einsum("ijj->ij", roots)).sum(1)
        return cls(weights, means, roots, np.linalg.inv(roots), log_factors)

    def propose_points(
        self, points: np.ndarray, step_sizes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the proposals, and log q(point) - log q(proposal).

        A step size of 1 gives an independent draw, which can reach another mode. A smaller one
        gives a Crank-Nicolson step within a component that holds the point, and so follows a ridge.
        """
        is_local, freedom = step_sizes < 1, self._degrees_of_freedom
        log_terms, distances = self._compute_log_terms(points)
        probabilities = np.where(is_local[:, None], softmax(log_terms, axis=1), self.weights)
        indices = (probabilities.cumsum(1)[:, :-1] < rng.random((len(points), 1))).sum(1)
        distances = is_local * distances[np.arange(len(points)), indices]
        # A t distribution is a normal with a random scale, which is drawn given the point.
        scales = (freedom + distances) / rng.chisquare(freedom + is_local * points.shape[1])
        noise = np.matvec(self.roots[indices], rng.normal(size=points.shape))
        means = self.means[indices]
        proposals = means + np.sqrt(1 - step_sizes**2)[:, None] * (points - means)
        proposals += (step_sizes * np.sqrt(scales))[:, None] * noise
        log_densities = logsumexp([log_terms, self._compute_log_terms(proposals)[0]], axis=2)
        return proposals, log_densities[0] - log_densities[1]

    @property
    def _degrees_of_freedom(self) -> int:
        return self.means.shape[1] + 4

    def _compute_log_terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted log densities, up to a constant, and the squared distances."""
        whitened = (points - self.means[:, None]) @ self.inverse_roots.mT
        distances, freedom = np.vecdot(whitened, whitened).T, self._degrees_of_freedom
        exponent = (freedom + points.shape[1]) / 2
        return self.log_factors - exponent * np.log1p(distances / freedom), distances
