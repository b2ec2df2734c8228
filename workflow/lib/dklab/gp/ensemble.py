"""Some members of one GP model, conditioned on the training rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dklab.gp.model import GPModel, TrainingData
from dklab.gp.posterior import GPPosterior
from dklab.gp.sparse import (
    fit_sparse_posterior,
    predict_sparse_leave_one_out,
    select_inducing_points,
)
from dklab.utils.progress import show_progress

__all__ = ["Ensemble"]

CHUNK_ROW_COUNT = 2048
CANDIDATES_PER_INDUCING_POINT = 4  # with more, outliers would be chosen
MAX_CONDITIONING_ROW_COUNT = 200_000  # the network has learned from all rows


@dataclass(frozen=True)
class Ensemble:
    """`fixed_noise_variance` is what a new row is taken to have, if the user gave the noise."""

    gp_model: GPModel
    theta: Tensor  # (members, parameters), float64
    posterior: GPPosterior
    fixed_noise_variance: Tensor | None

    @classmethod
    def fit(
        cls, gp_model: GPModel, theta: Tensor, data: TrainingData, point_count: int
    ) -> Ensemble:
        """Condition on rows in random order: exactly up to `point_count` rows, and through as many
        inducing points beyond."""
        data = data.take_first(MAX_CONDITIONING_ROW_COUNT)
        kernel, row_count = gp_model.kernel, len(data.y)
        candidates = data.take_first(CANDIDATES_PER_INDUCING_POINT * point_count)
        z, signal, noise = gp_model.compute_features(theta, candidates)
        if row_count <= point_count:
            posterior = GPPosterior.fit_exact(kernel, z, signal, noise, data.y)
        else:
            indices = torch.arange(row_count, device=theta.device).split(CHUNK_ROW_COUNT)
            parts = map(data.take_rows, show_progress(indices, "sparse posterior"))
            chunks = ((*gp_model.compute_features(theta, part)[::2], part.y) for part in parts)
            points = select_inducing_points(z, point_count)
            posterior = fit_sparse_posterior(kernel, points, signal, chunks)
        return cls(gp_model, theta, posterior, None if data.noise is None else data.noise.mean())

    @property
    def is_sparse(self) -> bool:
        return self.posterior.precision_cholesky is not None

    def take_members(self, indices: list[int]) -> Ensemble:
        posterior = self.posterior.take_members(indices)
        return replace(self, theta=self.theta[indices], posterior=posterior)

    def compute_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's features and noise variances for new rows."""
        data = TrainingData(x, x[:, 0], self.fixed_noise_variance)
        z, _, noise = self.gp_model.compute_features(self.theta, data)
        return z, noise.expand(z.shape[:2])

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each member's mean, latent variance and noise variance: (members, rows)."""
        z, noise = self.compute_features(x)
        return *self.posterior.predict(z), noise

    def predict_leave_one_out(
        self, data: TrainingData, indices: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `predict`, for the training rows `indices` (members, count), each predicted from all
        the other rows."""
        part = data.take_rows(indices)
        z, _, noise = self.gp_model.compute_features(self.theta, part)
        if self.is_sparse:
            residuals, variances = predict_sparse_leave_one_out(self.posterior, z, noise, part.y)
        else:
            residuals, variances = self.posterior.predict_leave_one_out(indices)
        return part.y - residuals, (variances - noise).clamp(min=0), noise.expand_as(residuals)
