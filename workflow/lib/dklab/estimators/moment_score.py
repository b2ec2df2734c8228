"""A score of a mixture's mean and sd alone, for stacking."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

__all__ = ["CandidateMoments"]

DEGREES_OF_FREEDOM = 4  # so that one row across a jump does not set the sd of all


class CandidateMoments(NamedTuple):
    """Of shape (candidates, rows). Scales apply to `variances`, but not to `mean_variances`."""

    means: np.ndarray
    variances: np.ndarray  # the average of the members'
    mean_variances: np.ndarray  # between the members' means

    @classmethod
    def from_members(cls, candidates: Sequence[Sequence[np.ndarray]]) -> CandidateMoments:
        """Each candidate starts with its members' weights, means and sds."""
        moments = [
            (mean := weights @ means, weights @ stds**2, weights @ (means - mean) ** 2)
            for weights, means, stds, *_ in candidates
        ]
        return cls(*np.swapaxes(moments, 0, 1))

    def compute_loss(
        self, y: np.ndarray, weights: np.ndarray, variance_factors: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the negative log density of Student's t with the mixture's mean and sd, summed
        over the rows, and its gradients in the logarithms of `weights` and `variance_factors`.

        The first gradient holds for changes that keep the weights' sum at 1.
        """
        errors = y - weights @ self.means
        deviations = self.means - weights @ self.means
        scaled = variance_factors[:, None] * self.variances
        terms = scaled + self.mean_variances + deviations**2
        variance, exponent = weights @ terms + 1e-300, (DEGREES_OF_FREEDOM + 1) / 2
        total = (DEGREES_OF_FREEDOM - 2) * variance + errors**2
        loss = np.log(variance) / 2 + exponent * (np.log(total) - np.log(variance))
        d_variance = (0.5 - exponent * errors**2 / total) / variance
        d_weights = terms @ d_variance - deviations @ (2 * exponent * errors / total)
        return loss.sum(), weights * d_weights, weights * (scaled @ d_variance)
