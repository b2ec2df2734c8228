"""The blog post's two GPyTorch models, exactly as published (Ruglioni, 2024)."""

from dataclasses import dataclass
from typing import Self

import gpytorch
import numpy as np
import torch
from torch import Tensor, nn

from dklab.estimators.prediction import Prediction

__all__ = ["BlogGP"]

STEP_COUNT = 500
CHUNK_ROW_COUNT = 500  # GPyTorch builds a test-by-test matrix


class _ExactGP(gpytorch.models.ExactGP):
    def __init__(self, x: Tensor, y: Tensor, net: nn.Module) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.net = net
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
        z = self.net(x)
        return gpytorch.distributions.MultivariateNormal(self.mean(z), self.kernel(z))


@dataclass
class BlogGP:
    deep: bool = False
    random_state: int = 0

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        x, target = _to_float32(X), _to_float32(y)
        with torch.random.fork_rng([]):
            torch.manual_seed(self.random_state)
            layers = [nn.Linear(X.shape[1], 8), nn.Softplus(), nn.Linear(8, 4), nn.Softplus()]
            net = nn.Sequential(*layers, nn.Linear(4, 2)) if self.deep else nn.Identity()
        model = _ExactGP(x, target, net)
        parameters = [*net.parameters(), *model.mean.parameters(), *model.kernel.parameters()]
        noise = {"params": model.likelihood.parameters(), "lr": 0.05 if self.deep else 0.1}
        optimizer = torch.optim.Adam([{"params": parameters}, noise], lr=0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=100, gamma=0.5)
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        with _use_exact_solves():
            for _ in range(STEP_COUNT):
                optimizer.zero_grad()
                (-objective(model(x), target)).backward()
                optimizer.step()
                scheduler.step()
        self.model_ = model.eval()
        self.summary_ = f"noise sd {model.likelihood.noise.sqrt().item():.3g}"
        return self

    @torch.no_grad()
    def predict_distribution(self, X: np.ndarray) -> Prediction:
        with _use_exact_solves(), gpytorch.settings.debug(False):
            latents = map(self.model_, _to_float32(X).split(CHUNK_ROW_COUNT))
            mean, variance = np.hstack(
                [[latent.mean.numpy(), latent.variance.numpy()] for latent in latents]
            )
        noise = self.model_.likelihood.noise.item()
        return Prediction.from_gaussian(mean, np.sqrt(variance + noise), np.sqrt(variance))

    @torch.no_grad()
    def transform(self, X: np.ndarray) -> np.ndarray:
        return self.model_.net(_to_float32(X)).numpy()


def _to_float32(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _use_exact_solves() -> gpytorch.settings.fast_computations:
    """Above 800 rows GPyTorch would otherwise switch to random, iterative ones."""
    return gpytorch.settings.fast_computations(False, False, False)
