"""The peers that dklab is timed against, each set up the way its own documentation advises."""

import warnings
from collections.abc import Callable

import gpytorch
import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

Predictor = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def use_exact_solves() -> gpytorch.settings.fast_computations:
    return gpytorch.settings.fast_computations(False, False, False)


def make_two_layer_network(inputs: int) -> torch.nn.Module:
    linear, tanh = torch.nn.Linear, torch.nn.Tanh
    return torch.nn.Sequential(linear(inputs, 32), tanh(), linear(32, 16), tanh(), linear(16, 2))


class ExactDKL(gpytorch.models.ExactGP):
    def __init__(self, x: torch.Tensor, y: torch.Tensor, net: torch.nn.Module) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.net = net
        self.mean = gpytorch.means.ZeroMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        z = self.net(x)
        return gpytorch.distributions.MultivariateNormal(self.mean(z), self.kernel(z))


def fit_gpytorch_dkl(X: np.ndarray, y: np.ndarray, seed: int, steps: int = 500) -> Predictor:
    """Maximum-likelihood DKL on standardised data, in GPyTorch's default float32."""
    torch.manual_seed(seed)
    scaler = StandardScaler().fit(X)
    x = torch.tensor(scaler.transform(X), dtype=torch.float32)
    target = torch.tensor((y - y.mean()) / y.std(), dtype=torch.float32)
    model = ExactDKL(x, target, make_two_layer_network(X.shape[1]))
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    with use_exact_solves():
        for _ in range(steps):
            optimiser.zero_grad()
            (-objective(model(x), target)).backward()
            optimiser.step()
    model.eval()

    def predict(X_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.no_grad(), use_exact_solves():
            out = model.likelihood(model(torch.tensor(scaler.transform(X_new)).float()))
            return out.mean.numpy() * y.std() + y.mean(), out.stddev.numpy() * y.std()

    return predict


def fit_sklearn_gp(X: np.ndarray, y: np.ndarray) -> Pipeline:
    """The best by evidence of scikit-learn's ARD GPs with learned noise, over three kernels."""
    ones = np.ones(X.shape[1])
    fits = []
    for base in (Matern(ones, nu=1.5), Matern(ones, nu=2.5), RBF(ones)):
        gp = GaussianProcessRegressor(ConstantKernel() * base + WhiteKernel(0.1), normalize_y=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits.append(make_pipeline(StandardScaler(), gp).fit(X, y))
    return max(fits, key=lambda fit: fit[-1].log_marginal_likelihood_value_)
