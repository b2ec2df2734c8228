"""The adapter that lets any scikit-learn-style regressor compete in a study."""

import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Self

import numpy as np
lazy from sklearn.pipeline import Pipeline

from dklab.data.splits import make_validation_splits
from dklab.estimators.prediction import Prediction
from dklab.estimators.residual_intervals import fit_scale_mixture
from dklab.utils.errors import InputError

__all__ = ["ExternalRegressor", "load_regressor_class"]

MIN_RELATIVE_STD = 1e-6  # of the target's sd; a standard deviation of 0 has no finite NLPD
MIN_RESIDUAL_COUNT = 1000  # further validation folds are skipped once there are this many


@dataclass
class ExternalRegressor:
    """Build `class_path` with `params`, and give it a predictive distribution.

    That is a Gaussian if its `predict` takes `return_std`. Otherwise it is a scale mixture fitted
    to validation residuals, on splits that respect `groups` or `times`.
    """

    class_path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    random_state: int = 0

    def fit(
        self,
        X: np.ndarray,
        y: np.ndarray,
        groups: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> Self:
        def fit_rows(indices: np.ndarray) -> Any:
            model = self._build_model()
            labels = {
                name: values[indices]
                for name, values in (("groups", groups), ("times", times))
                if values is not None and name in signature(model.fit).parameters
            }
            model.fit(X[indices], y[indices], **labels)  # copies, which it may modify
            return model

        self.model_, self.target_std_ = fit_rows(np.arange(len(y))), float(y.std()) or 1.0
        self.has_std_ = _has_return_std(self.model_)
        if not self.has_std_:
            residuals = np.empty(0)
            for train, validation in make_validation_splits(X, y, self.random_state, groups, times):
                mean = self._check_output(fit_rows(train).predict(X[validation]), len(validation))
                residuals = np.append(residuals, y[validation] - mean)
                # Groups and periods differ from each other, so every fold of theirs is needed.
                if len(residuals) >= MIN_RESIDUAL_COUNT and groups is None and times is None:
                    break
            self.weights_, self.stds_ = fit_scale_mixture(residuals / self.target_std_)
        self.summary_ = f"intervals from {'return_std' if self.has_std_ else 'held-out residuals'}"
        return self

    def predict_distribution(self, X: np.ndarray) -> Prediction:
        latent_std = np.full(len(X), np.nan)
        if self.has_std_:
            outputs = self.model_.predict(X.copy(), return_std=True)
            if not isinstance(outputs, tuple | list) or len(outputs) != 2:
                raise InputError(
                    f"{self.class_path}: predict(X, return_std=True) must return (mean, std)."
                )
            mean, std = (self._check_output(output, len(X)) for output in outputs)
            if (std < 0).any():
                raise InputError(f"{self.class_path}: predict returned a negative std.")
            std = np.maximum(std, MIN_RELATIVE_STD * self.target_std_)
            return Prediction.from_gaussian(mean, std, latent_std)
        stds = np.outer(self.stds_ * self.target_std_, np.ones(len(X)))
        mean = self._check_output(self.model_.predict(X.copy()), len(X))
        return Prediction(self.weights_, np.broadcast_to(mean, stds.shape), stds, latent_std)

    def _build_model(self) -> Any:
        """Construct the regressor, and seed every `random_state` that `params` leaves unset."""
        regressor_class, params = load_regressor_class(self.class_path), deepcopy(dict(self.params))
        if "random_state" in signature(regressor_class).parameters:
            params.setdefault("random_state", self.random_state)
        try:
            model = regressor_class(**params)
        except TypeError as error:
            raise InputError(f"{self.class_path} rejects params={self.params}: {error}") from error
        if not hasattr(model, "fit"):
            raise InputError(f"{self.class_path} is not a regressor: it has no fit method.")
        if hasattr(model, "get_params") and hasattr(model, "set_params"):
            model.set_params(
                **{
                    name: self.random_state
                    for name, value in model.get_params().items()
                    if name.split("__")[-1] == "random_state" and value is None
                }
            )
        return model

    def _check_output(self, output: Any, row_count: int) -> np.ndarray:
        values = np.asarray(output, dtype=float)
        if values.shape not in ((row_count,), (row_count, 1)):
            raise InputError(
                f"{self.class_path}: predict returned shape {values.shape} for {row_count} rows."
            )
        if invalid_count := (~np.isfinite(values)).sum():
            raise InputError(
                f"{self.class_path}: predict returned NaN or infinity "
                f"in {invalid_count} of {row_count} rows."
            )
        return values.ravel()


def load_regressor_class(class_path: str) -> Callable[..., Any]:
    """Import `package.module:Class` or `file.py:Class`. A factory function works as a class."""
    location, _, name = class_path.rpartition(":")
    try:
        if location.endswith(".py"):
            path = Path(location).expanduser().resolve()
            regressor_class = getattr(_execute_module(path, path.read_bytes()), name)
        else:
            regressor_class = resolve_name(class_path)
    except (Exception, SystemExit) as error:  # importing runs the user's code
        raise InputError(
            f"Cannot load class={class_path!r}: {type(error).__name__}: {error}. "
            "Expected 'package.module:Class' or 'file.py:Class'."
        ) from error
    is_regressor = all(hasattr(regressor_class, method) for method in ("fit", "predict"))
    if not (is_regressor if isinstance(regressor_class, type) else callable(regressor_class)):
        raise InputError(f"class={class_path!r} is not a class with fit and predict methods.")
    return regressor_class


@cache
def _execute_module(path: Path, source: bytes) -> ModuleType:
    """Run `source` itself: a bytecode cache misses a same-size edit within one second."""
    module = ModuleType(f"dklab_external_{sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look it up there
    sys.path.append(str(path.parent))  # for the modules beside it
    exec(compile(source, path, "exec"), vars(module))
    return module


def _has_return_std(model: Any) -> bool:
    if isinstance(model, Pipeline):  # it forwards keyword arguments to its last step
        return _has_return_std(model[-1])
    return "return_std" in signature(model.predict).parameters
