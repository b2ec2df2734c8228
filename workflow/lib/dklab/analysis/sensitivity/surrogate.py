"""A model as sensitivity analysis uses it: its training rows, means and posterior covariances."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dklab.analysis.basis_expansion import BasisExpansion
from dklab.analysis.run_history import RunHistory
from dklab.data.dataset import Column
from dklab.io.columns import ConvertedTable
from dklab.preprocessing.applicability_domain import ApplicabilityDomain
from dklab.serialization.model_file import Savable
from dklab.utils.errors import InputError

__all__ = ["Surrogate"]


@dataclass(frozen=True)
class Surrogate:
    """The first three fields are those of a `BasisExpansion`."""

    models: list[Any]
    center: np.ndarray
    basis: np.ndarray
    history: RunHistory | None

    @classmethod
    def from_model(cls, model: Any) -> Self:
        if not isinstance(model, Savable):
            raise InputError(
                "model must be a fitted dklab estimator or the result of dklab.load, "
                f"not a {type(model).__name__}."
            )
        history = getattr(model, "history", None)
        estimator: Any = getattr(model, "estimator", None) if hasattr(model, "history") else model
        check_is_fitted(estimator)
        return cls(*BasisExpansion.from_estimator(estimator), history)

    @property
    def columns(self) -> list[Column]:
        return self.models[0].adapter_.columns

    @property
    def domain(self) -> ApplicabilityDomain:
        return self.models[0].adapter_.domain

    @property
    def has_posterior(self) -> bool:
        return hasattr(self.models[0], "joint")

    def get_training_rows(self) -> np.ndarray:
        """The stored sample of the training rows, without the outliers that the fit discounted."""
        return self.history.inlier_rows if self.history else self.domain.get_donors()

    def predict_coefficients(self, rows: np.ndarray) -> np.ndarray:
        """Map rows (..., inputs) to posterior means (..., models)."""
        table = ConvertedTable(rows.reshape(-1, rows.shape[-1]), self.columns)
        means = np.column_stack([model.predict(table) for model in self.models])
        if not np.isfinite(means).all():
            raise InputError("The model predicts non-finite values in the input distribution.")
        return means.reshape(*rows.shape[:-1], -1)

    def compute_covariances(self, rows: np.ndarray) -> np.ndarray:
        """Return the covariance (models, rows, rows) of the error of each model's mean.

        Boosted trees have no posterior. They get independent errors, with which an average over
        `rows` is as uncertain as the average of the training residuals.
        """
        table = ConvertedTable(rows, self.columns)
        if self.has_posterior:
            return np.array([model.joint(table)[1] for model in self.models])
        ratio = len(rows) / len(self.get_training_rows())
        stds = [model.predict(table, return_std=True)[1] for model in self.models]
        return np.array([np.diag(ratio * std.ravel() ** 2) for std in stds])
