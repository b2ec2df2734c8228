"""Beside GPyTorch's variational DKL, on fold 0: python benchmarks/variational.py TABLE [DEVICE]"""

import sys
from typing import Any

import gpytorch
import numpy as np
import pandas as pd
import torch
from gpytorch.variational import CholeskyVariationalDistribution, VariationalStrategy
from sklearn.preprocessing import StandardScaler
from torch import nn

from dklab import DeepKernelRegressor
from dklab.estimators.prediction import Prediction
from dklab.evaluation.metrics import compute_metrics
from peers import Predictor
from timing import print_header, print_row, time_call, use_one_thread

STEPS, BATCH, INDUCING, FEATURES = 6000, 512, 128, 8


class VariationalGP(gpytorch.models.ApproximateGP):
    def __init__(self, inducing: torch.Tensor) -> None:
        distribution = CholeskyVariationalDistribution(len(inducing))
        super().__init__(
            VariationalStrategy(self, inducing, distribution, learn_inducing_locations=True)
        )
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RBFKernel(ard_num_dims=FEATURES)
        )

    def forward(self, z: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean(z), self.kernel(z))


def fit_variational_dkl(X: np.ndarray, y: np.ndarray, device: str) -> Predictor:
    """Three SiLU layers of 256, a cosine schedule, and a higher rate for the GP's parameters."""
    torch.manual_seed(0)
    scaler = StandardScaler().fit(X)
    x, target = (
        torch.tensor(a, device=device).float()
        for a in (scaler.transform(X), (y - y.mean()) / y.std())
    )
    hidden = [layer for n in (X.shape[1], 256, 256) for layer in (nn.Linear(n, 256), nn.SiLU())]
    net = nn.Sequential(*hidden, nn.Linear(256, FEATURES)).to(device)
    gp = VariationalGP(net(x[torch.randperm(len(x))[:INDUCING]]).detach()).to(device)
    floor = gpytorch.constraints.GreaterThan(1e-6)
    likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=floor).to(device)
    objective = gpytorch.mlls.VariationalELBO(likelihood, gp, len(x))
    head: dict[str, Any] = {"params": [*gp.parameters(), *likelihood.parameters()], "lr": 0.02}
    optimiser = torch.optim.Adam([{"params": net.parameters()}, head], lr=0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(x), (BATCH,), device=device)
        optimiser.zero_grad()
        (-objective(gp(net(x[rows])), target[rows])).backward()
        optimiser.step()
        schedule.step()
    gp.eval()

    @torch.no_grad()
    def predict(X_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        out = likelihood(gp(net(torch.tensor(scaler.transform(X_new)).to(x))))
        return out.mean.cpu().numpy() * y.std() + y.mean(), out.stddev.cpu().numpy() * y.std()

    return predict


if __name__ == "__main__":
    use_one_thread()
    table, device = pd.read_csv(sys.argv[1]), (*sys.argv[2:], "cpu")[0]
    test, y, X = (table.pop("fold") == 0).to_numpy(), table.pop("y").to_numpy(), table.to_numpy()
    predict, slow = time_call(fit_variational_dkl, X[~test], y[~test], device)
    mean, std = predict(X[test])
    model, fast = time_call(DeepKernelRegressor("quick", device=device).fit, X[~test], y[~test])
    print_header("model", "seconds", "speed-up", "RMSE", "NLPD", "coverage")
    for name, seconds, prediction in [
        ("GPyTorch", slow, Prediction.from_gaussian(mean, std, std)),
        ("quick", fast, model.predict_distribution(X[test])),
    ]:
        scores = compute_metrics(prediction, y[test])
        print_row(
            name,
            seconds,
            slow / seconds,
            scores.rmse,
            scores.nlpd - np.log(y.std()),
            scores.coverage95,
        )
