"""The joint posterior of the standardized noise-free function at some rows."""

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.prediction import Prediction
from dklab.estimators.predictor.precision import BatchPredictor
from dklab.estimators.skewed_normal import MIN_SKEW, SkewedNormal
from dklab.gp.linalg import iterate_upper_blocks, mirror_upper_triangle

__all__ = ["JointPosterior"]


class JointPosterior:
    """Each member has the predictor's marginals, joined by a Gaussian copula: the correlations of
    its GP, but that the extrapolation's part of its variance is fully correlated."""

    def __init__(self, batch_predictor: BatchPredictor, x: np.ndarray) -> None:
        predictor, members = batch_predictor.numpy_predictor, batch_predictor.predict_members(x)
        variances = predictor.compute_latent_variances(members).clip(np.finfo(float).tiny)
        self.mixture, self.weights = batch_predictor.mixture, predictor.weights
        self.x = torch.as_tensor(x, device=batch_predictor.predictor.weights.device)
        self.means, self.stds = members.means, np.sqrt(variances)
        self.skews = predictor.support.compute_skews(self.means, self.stds, predictor.origins)
        shares = np.minimum(predictor.compute_extrapolation_variance(x.T), variances) / variances
        # A member's copula is outer(gp_loadings) * correlation + outer(extrapolation_loadings).
        self.gp_loadings, self.extrapolation_loadings = np.sqrt(1 - shares), np.sqrt(shares)

    def shift_for_censoring(self, mean: np.ndarray, bounds: tuple[float, float]) -> None:
        """Shift each row so that its draws, once clipped to `bounds`, have this `mean`."""
        means = self.means + (mean - self.weights @ self.means)
        marginals = Prediction(self.weights, means, self.stds, self.stds[0], self.skews)
        self.means = marginals.censor_at(*bounds).means

    def compute_covariance(self) -> np.ndarray:
        roots = np.sqrt(self.weights)[:, None]
        stds, is_skewed = roots * self.stds, np.zeros(len(roots), bool)
        if self.skews is not None:
            is_skewed = np.abs(self.skews).max(1) > MIN_SKEW
        deviations = roots * (self.means - self.weights @ self.means)
        shared = self._to_tensor(
            np.vstack([deviations, (stds * self.extrapolation_loadings)[~is_skewed]])
        )
        covariance = shared.mT @ shared
        for indices, correlation in self.mixture.iterate_correlations(self.x, self.weights > 0):
            loadings = self._to_tensor((stds * self.gp_loadings)[indices[~is_skewed[indices]]])
            skewed = [self._get_skewed_factors(i, stds[i]) for i in indices[is_skewed[indices]]]
            for rows, columns in iterate_upper_blocks(covariance):
                block, part = covariance[rows, columns], correlation[rows, columns]
                if len(loadings):  # the Gaussian members all at once
                    block.addcmul_(loadings[:, rows].mT @ loadings[:, columns], part)
                for gp, extrapolation, amplitudes in skewed:
                    exponents = (part * gp[columns]).mul_(gp[rows, None])
                    exponents.addcmul_(extrapolation[rows, None], extrapolation[columns])
                    block.addcmul_(
                        exponents.expm1_().mul_(amplitudes[columns]), amplitudes[rows, None]
                    )
        return mirror_upper_triangle(covariance).cpu().numpy()

    def draw_samples(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws of shape (rows, count)."""
        picks = rng.choice(len(self.weights), count, p=self.weights)
        pick_counts = np.bincount(picks, minlength=len(self.weights))
        draws = np.empty((count, len(self.x)))
        for indices, correlation in self.mixture.iterate_correlations(self.x, pick_counts > 0):
            # It is often singular.
            eigenvalues, eigenvectors = np.linalg.eigh(correlation.cpu().numpy(), UPLO="U")
            root = eigenvectors * np.sqrt(eigenvalues.clip(0))
            root /= np.linalg.norm(root, axis=1, keepdims=True)
            for index in indices:
                normal = rng.normal(size=(pick_counts[index], len(self.x) + 1))
                normal = (
                    normal[:, 1:] @ root.T * self.gp_loadings[index]
                    + normal[:, :1] * self.extrapolation_loadings[index]
                )
                values = self._get_shape(index).from_normal(normal)
                draws[picks == index] = self.means[index] + self.stds[index] * values
        return draws.T

    def _get_shape(self, index: int) -> SkewedNormal:
        return SkewedNormal(None if self.skews is None else self.skews[index])

    def _get_skewed_factors(self, index: int, stds: np.ndarray) -> Tensor:
        """Return the vectors a, b and c with which a skewed member's covariance is
        outer(c) * expm1(outer(a) * correlation + outer(b)), as for any lognormals."""
        shape = self._get_shape(index)
        loadings = np.array([self.gp_loadings[index], self.extrapolation_loadings[index]])
        return self._to_tensor(np.vstack([shape.log_stds * loadings, stds / shape.skews]))

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.x.device)
