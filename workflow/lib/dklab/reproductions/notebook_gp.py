"""The notebook's GPs, exactly as published (Scheidegger, lecture 14, notebook 08)."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern
from sklearn.preprocessing import StandardScaler

from dklab.estimators.prediction import Prediction

__all__ = ["NotebookGP"]

BOUNDS = (1e-2, 1e2)
ASSUMED_NOISE = 0.05  # the notebook adds this to every interval, and does not learn it


@dataclass
class NotebookGP:
    kernel: str = "rbf"
    standardise: bool = True
    alpha: float = 1e-4
    restarts: int = 3
    random_state: int = 0

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.scaler_ = StandardScaler(with_mean=self.standardise, with_std=self.standardise).fit(X)
        ones = np.ones(X.shape[1])
        base = RBF(ones, BOUNDS) if self.kernel == "rbf" else Matern(ones, BOUNDS, nu=1.5)
        self.gp_ = GaussianProcessRegressor(
            ConstantKernel(1.0, BOUNDS) * base,
            alpha=self.alpha,
            n_restarts_optimizer=self.restarts,
            normalize_y=True,
            random_state=self.random_state,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.gp_.fit(self.scaler_.transform(X), y)
        self.summary_ = str(self.gp_.kernel_)
        return self

    def predict_distribution(self, X: np.ndarray) -> Prediction:
        mean, std = self.gp_.predict(self.scaler_.transform(X), return_std=True)
        return Prediction.from_gaussian(mean, np.hypot(std, ASSUMED_NOISE), std)
