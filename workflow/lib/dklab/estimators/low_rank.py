"""A regressor for paths and fields: one model for each coefficient of a low-rank basis."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted

from dklab.estimators.input_validation import get_target_names
from dklab.estimators.prediction import Prediction
from dklab.io.columns import ConvertedTable
from dklab.serialization.model_file import Savable, deserialize_model, serialize_model
from dklab.utils.errors import InputError

__all__ = ["LowRankRegressor", "PathPrediction"]

# By import path, so that the fits of other models do not depend on the GP code.
GP_IMPORT_PATH = "dklab.estimators.gp:GPRegressor"
# This many coefficients get a GP estimator itself, and the rest a cheap GP. A noisy coefficient
# counts twice: it costs more than one of the noisy values, and pooling those gains accuracy anyway.
LEADING_COUNT = 4
DEFAULT_MAX_GP_RANK, DEFAULT_MAX_RANK = 14, 5  # either costs about five fits of the estimator
FOLD_COUNT = 5
NEGLIGIBLE_ERROR_RATIO = 0.02  # of the squared truncation error to that of the coefficients
MAX_UNEXPLAINED_FRACTION = 0.9  # of a predictable coefficient's variance
MAX_RESIDUAL_COUNT = 64
PROBE_COUNT = 64
EXPORT_MESSAGE = (
    "A model of an array cannot be exported whole. Export each of its `coefficient_models_`; "
    "the mean is `center_ + coefficients @ basis_`."
)
FITTED_ARRAYS = ("center_", "basis_", "residuals_", "truncation_std_")


@dataclass(frozen=True)
class PathPrediction:
    """Normal marginal distributions. Each array has shape (rows, values)."""

    mean: np.ndarray
    std: np.ndarray
    latent_std: np.ndarray

    def flatten_values(self, positions: np.ndarray | slice = slice(None)) -> Prediction:
        """Return the values at `positions` as the rows of a `Prediction`, path by path."""
        arrays = self.mean, self.std, self.latent_std
        return Prediction.from_gaussian(*(array[:, positions].ravel() for array in arrays))

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        if np.shape(y) != self.mean.shape:
            raise ValueError(f"y has shape {np.shape(y)}; expected {self.mean.shape}.")
        return self.flatten_values().log_prob(y).reshape(self.mean.shape)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.flatten_values().interval(level)
        return lower.reshape(self.mean.shape), upper.reshape(self.mean.shape)


class LowRankRegressor(RegressorMixin, BaseEstimator, Savable):
    """Predicts y of shape (rows, values) through its principal components.

    Components are added until the truncation error on held-out rows is negligible beside the
    error of the coefficients, or two in succession cannot be predicted.

    Parameters
    ----------
    estimator : an unfitted dklab estimator; by default `GPRegressor()`
    standardize : bool
        Give each column unit variance first, as columns in different units need.
    max_rank : int, optional
        By default 14 for a GP and 5 for other estimators.

    Attributes
    ----------
    coefficient_models_ : one for each row of `basis_`
    basis_ : (rank, values), in the units of y
    residuals_ : (up to 64, values), held-out truncation errors, from which draws take their own
    truncation_std_ : (values,)
    value_names_ : the columns of a dataframe y; otherwise None
    """

    def __init__(
        self, estimator: Any = None, *, standardize: bool = False, max_rank: int | None = None
    ) -> None:
        self.estimator = estimator
        self.standardize = standardize
        self.max_rank = max_rank

    def fit(self, X: Any, y: ArrayLike, **fit_params: Any) -> Self:
        """`fit_params`, such as `groups`, go to each coefficient's model."""
        estimator = resolve_name(GP_IMPORT_PATH)() if self.estimator is None else self.estimator
        paths = check_array(y, dtype=float, ensure_min_samples=FOLD_COUNT, input_name="y")
        noise_std = fit_params.get("noise_std", getattr(estimator, "noise_std", None))
        if self.standardize and np.any(noise_std):
            raise InputError("With standardize=True, noise_std must be None or 0.")
        is_gp = hasattr(estimator, "joint")
        default_rank = DEFAULT_MAX_GP_RANK if is_gp else DEFAULT_MAX_RANK
        if (max_rank := default_rank if self.max_rank is None else self.max_rank) < 1:
            raise InputError(f"max_rank must be at least 1, not {max_rank}.")
        if not (is_varying := np.ptp(paths, axis=0) > 0).any():
            raise InputError("Every row of y is the same: there is nothing to predict.")
        self.center_, self.value_names_ = paths.mean(0), get_target_names(y)
        scale = np.where(is_varying & self.standardize, paths.std(0), 1.0)
        centered = (paths - self.center_) / scale
        basis = _compute_basis(centered)[:max_rank]
        compute_residuals = _make_held_out_truncation(centered)

        models: list[Any] = []
        squared_error, unpredictable_count, spent_count = 0.0, 0, 0
        for coefficients in basis @ centered.T:
            is_minor = is_gp and spent_count >= LEADING_COUNT
            models.append(model := _make_cheap_gp(models[-1]) if is_minor else deepcopy(estimator))
            model.fit(X, coefficients, **fit_params)
            variance, latent_variance = _estimate_error_variances(model, X)
            spent_count += 2 if latent_variance < variance / 2 else 1
            is_predictable = variance < MAX_UNEXPLAINED_FRACTION * coefficients.var()
            unpredictable_count = 0 if is_predictable else unpredictable_count + 1
            squared_error += variance
            residuals = compute_residuals(len(models))
            truncation_error = np.square(residuals).sum(1).mean()
            if (
                truncation_error <= NEGLIGIBLE_ERROR_RATIO * squared_error
                or unpredictable_count > 1
            ):
                break
        # A value that was constant in training may not be so in a new row.
        min_variance = 1e-6 * squared_error / paths.shape[1]
        self.truncation_std_ = scale * np.sqrt(np.square(residuals).mean(0) + min_variance)
        self.residuals_ = (
            scale * np.random.default_rng(0).permutation(residuals)[:MAX_RESIDUAL_COUNT]
        )
        self.basis_, self.coefficient_models_ = scale * basis[: len(models)], models
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        if return_std:
            prediction = self.predict_distribution(X)
            return prediction.mean, prediction.std
        check_is_fitted(self)
        means = np.column_stack([model.predict(X) for model in self.coefficient_models_])
        return self.center_ + means @ self.basis_

    def predict_distribution(self, X: Any) -> PathPrediction:
        check_is_fitted(self)
        parts = [model.predict_distribution(X) for model in self.coefficient_models_]
        means, *stds = np.array([[p.mean, p.std, p.latent_std] for p in parts]).transpose(1, 2, 0)
        variances = np.square(stds) @ self.basis_**2 + self.truncation_std_**2
        return PathPrediction(self.center_ + means @ self.basis_, *np.sqrt(variances))

    def summarize_rows(
        self, X: Any, summarize: Callable[[Prediction], Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        """Return `summarize(prediction)` as one array of (rows * values, statistics)."""
        return [np.column_stack(summarize(self.predict_distribution(X).flatten_values()))]

    def gradient(self, X: Any) -> np.ndarray:
        """The gradient of the mean, of shape (rows, values, inputs)."""
        check_is_fitted(self)
        return self.basis_.T @ np.stack(
            [model.gradient(X) for model in self.coefficient_models_], 1
        )

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Draws of shape (rows, values, n_samples), correlated across rows and along each path."""
        check_is_fitted(self)
        rng = np.random.default_rng(random_state)
        draws = np.stack([each.sample_y(X, n_samples, rng) for each in self.coefficient_models_], 1)
        norms = np.linalg.norm(self.residuals_, axis=0).clip(np.finfo(float).tiny)
        weights = rng.normal(size=(len(draws), len(self.residuals_), n_samples))
        truncation = (self.residuals_ / norms * self.truncation_std_).T @ weights
        return self.center_[:, None] + self.basis_.T @ draws + truncation

    def joint(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the covariance between rows and the noise variance, averaged over the path."""
        check_is_fitted(self)
        covariance: Any = 0
        mean, noise = self.center_.mean(), np.mean(self.truncation_std_**2)
        for model, vector in zip(self.coefficient_models_, self.basis_, strict=True):
            coefficient_mean, coefficient_covariance, coefficient_noise = model.joint(X)
            mean = mean + vector.mean() * coefficient_mean
            covariance += np.mean(vector**2) * coefficient_covariance
            noise = noise + np.mean(vector**2) * coefficient_noise
        return mean, covariance, noise

    def to_torch(self) -> NoReturn:
        raise InputError(EXPORT_MESSAGE)

    def export(self, path: object, distill: bool = False) -> NoReturn:
        raise InputError(EXPORT_MESSAGE)

    @property
    def summary_(self) -> str:
        return f"rank {len(self.basis_)}, first coefficient: {self.coefficient_models_[0].summary_}"

    def __getattr__(self, name: str) -> Any:
        """What describes the inputs is the same in every coefficient's model."""
        shared_names = "adapter_", "converter_", "feature_names_in_", "n_features_in_"
        if name in (*shared_names, "outlier_indices_", "is_approximate_"):
            return getattr(self.coefficient_models_[0], name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")

    def to_state_dict(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "settings": {"standardize": self.standardize, "max_rank": self.max_rank},
            "models": list(map(serialize_model, self.coefficient_models_)),
            "value_names": self.value_names_,
            **{name: getattr(self, name) for name in FITTED_ARRAYS},
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], **context: Any) -> Self:
        models = [deserialize_model(each, **context) for each in state["models"]]
        model = cls(type(models[0])(**models[0].get_params(deep=False)), **state["settings"])
        for name in FITTED_ARRAYS:
            setattr(model, name, state[name])
        model.coefficient_models_, model.value_names_ = models, state.get("value_names")
        return model


def _compute_basis(centered: np.ndarray) -> np.ndarray:
    """Return the orthonormal principal directions that are not rounding error, as rows."""
    _, singular_values, directions = np.linalg.svd(centered, full_matrices=False)
    return directions[singular_values > 1e-10 * singular_values[0]]


def _make_held_out_truncation(centered: np.ndarray) -> Callable[[int], np.ndarray]:
    """Return a function from a rank to each row's residual from the basis of the other folds."""
    folds = np.random.default_rng(0).permutation(len(centered)) % FOLD_COUNT
    bases = [_compute_basis(centered[folds != fold]) for fold in range(FOLD_COUNT)]

    def compute_residuals(rank: int) -> np.ndarray:
        residuals = centered.copy()
        for fold, basis in enumerate(bases):
            residuals[folds == fold] -= centered[folds == fold] @ basis[:rank].T @ basis[:rank]
        return residuals

    return compute_residuals


def _make_cheap_gp(estimator: Any) -> Any:
    """A GP with the settings and the kernel of a fitted estimator, and no structure search."""
    settings = {name: getattr(estimator, name) for name in ("noise_std", "device", "random_state")}
    kernel = getattr(estimator, "kernel_", "auto")
    return resolve_name(GP_IMPORT_PATH)(kernel=kernel, structure="ard", **settings)


def _estimate_error_variances(model: Any, X: Any) -> np.ndarray:
    """The median predictive and latent variance at new combinations of the training inputs."""
    adapter = getattr(model, "adapter_", None)
    rows = np.random.default_rng(0).permuted(adapter.domain.donors if adapter else X, axis=0)
    probes = ConvertedTable(rows[:PROBE_COUNT], adapter.columns) if adapter else rows[:PROBE_COUNT]
    prediction = model.predict_distribution(probes)
    return np.median([prediction.std, prediction.latent_std], axis=1) ** 2
