"""A predictive distribution for a model that has none, from its validation residuals."""

import numpy as np
from scipy.special import ndtri, stdtrit

__all__ = ["compute_small_sample_factor", "fit_scale_mixture"]

COMPONENT_COUNT = 8


def fit_scale_mixture(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and sds of centered Gaussians, by expectation-maximization.

    The residuals should be in units of the target's sd.
    """
    stds = max(np.sqrt(np.mean(residuals**2)), 1e-6) * np.geomspace(1 / 8, 4, COMPONENT_COUNT)
    densities = np.exp(-0.5 * np.minimum((residuals / stds[:, None]) ** 2, 1000)) / stds[:, None]
    weights = np.full(COMPONENT_COUNT, 1 / COMPONENT_COUNT)
    for _ in range(50):
        shares = weights[:, None] * densities
        weights = ((shares / shares.sum(0)).sum(1) + 1 / COMPONENT_COUNT) / (len(residuals) + 1)
    return weights, stds


def compute_small_sample_factor(unit_count: float) -> float:
    """Return Student's widening of a 95% interval whose sd comes from so many independent units."""
    return float(stdtrit(max(unit_count - 1, 2), 0.975) / ndtri(0.975))
