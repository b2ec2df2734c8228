"""How the GP estimators fit: from the start, from an earlier fit, or to new targets alone."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from dklab.estimators.compression import compress_mixture
from dklab.estimators.input_validation import validate_new_targets
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.mixture_regressor import MixtureRegressor
from dklab.estimators.refitting.target_update import TargetUpdater
from dklab.estimators.refitting.warm_start import PreviousFit, get_search_settings
from dklab.estimators.training_problem import TrainingProblem
from dklab.estimators.training_rows import TrainingRows
from dklab.estimators.validation import ValidationScheme
from dklab.gp.device import find_device
from dklab.gp.model import TrainingData
from dklab.preprocessing.standardizer import Standardizer
from dklab.utils.errors import InputError
from dklab.utils.torch_context import isolate_computation

__all__ = ["KernelRegressor"]


class KernelRegressor(MixtureRegressor):
    """A subclass gives `_fit_mixture`, which also sets `structure_` and `is_approximate_`."""

    noise_std: Any
    warm_start: bool

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        noise_std: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit to X of shape (rows, inputs) and y of shape (rows,) or (rows, targets).

        Parameters
        ----------
        groups : array of shape (rows,), optional
            Validation holds out whole groups, so that the intervals hold for new groups.
        sample_weight : array of shape (rows,), optional
            Each row's relative precision: its noise variance is divided by it.
        noise_std : array of shape (rows,), optional
            Each row's known noise sd, in the units of y. A new row gets their mean variance.
        times : array of shape (rows,), optional
            Validation predicts later rows from earlier ones, so that the intervals hold for them.
        """
        find_device(self.device)
        self._check_settings()
        noise_std = self.noise_std if noise_std is None else noise_std
        return self._fit_all_targets(X, y, groups, times, sample_weight, noise_std)

    def update_targets(self, y: ArrayLike) -> Self:
        """Condition on new targets for the rows of the last `fit`, in their order, with its kernel.

        The level, scale, warp and bounds of the target follow y, and so does the predictive sd.
        """
        check_is_fitted(self)
        models = self._get_target_models()
        if not hasattr(models[0], "updater_"):
            raise InputError(
                "update_targets needs the training rows, which a loaded model does not have. Call "
                "set_params(warm_start=True).fit(X, y) once; that continues from its parameters."
            )
        shape = len(models[0].updater_.given.y), len(models)
        targets = validate_new_targets(y, shape, self.target_names_)
        updated = list(map(copy, models))  # an error leaves every target as it was
        with isolate_computation():
            for model, values in zip(updated, targets.T, strict=True):
                model._update_target(values)
        for model, source in zip(models, updated, strict=True):
            model.__dict__ = source.__dict__
        return self

    def _check_settings(self) -> None:
        raise NotImplementedError

    def _fit_mixture(self, problem: TrainingProblem, seed: int) -> tuple[FittedMixture, str]:
        """Return the mixture, and a short summary of it."""
        raise NotImplementedError

    def _select_configs(self, data: TrainingData) -> Mapping[str, Any]:
        """Return the families of networks to train on `data`."""
        return {}

    def _compress_mixture(
        self, mixture: FittedMixture, data: TrainingData, seed: int
    ) -> FittedMixture:
        """The single stationary kernel and the classic deep kernel are references, kept exact."""
        if getattr(self, "structure", "auto") == "auto" and getattr(self, "sampling", True):
            return compress_mixture(mixture, data, seed)
        return mixture

    def _fit_target_models(self, given: Sequence[TrainingRows], is_target_2d: bool) -> None:
        earlier: list[PreviousFit | None] = [None] * len(given)
        if self.warm_start and len(models := self._get_target_models()) == len(given):
            earlier = [model._get_previous_fit() for model in models]
        models = self._reset_target_models(len(given), is_target_2d)
        seeds = [self._draw_seed() for _ in models]
        for model, rows, seed, previous in zip(models, given, seeds, earlier, strict=True):
            fit = partial(model._continue_target, previous) if previous else model._fit_target
            model._fit_given_rows(rows, seed, fit)
        # Copies, since the caller may reuse its arrays; made last, since a fit needs the memory.
        for model, rows, seed in zip(models, deepcopy(given), seeds, strict=True):
            model._reset_updater(rows, seed)

    def _reset_updater(self, given: TrainingRows, seed: int) -> None:
        fitted = self.adapter_, self.outlier_indices_, self.x_scaling_, self.y_scaling_
        self.updater_ = TargetUpdater(given, seed, *fitted, self.mixture_)

    def _update_target(self, y: np.ndarray) -> None:
        updater = self.updater_
        if not updater.y_scaling.is_varying:  # a constant has taught the kernel nothing
            self._fit_given_rows(
                rows := replace(updater.given, y=y), updater.seed, self._fit_target
            )
            self._reset_updater(rows, updater.seed)
            return
        update = updater.update_targets(y)
        self.adapter_, self.outlier_indices_ = update.adapter, update.outlier_indices
        self.target_support_, self.y_scaling_ = update.support, update.y_scaling
        self._set_mixture(update.mixture, update.data)

    def _get_previous_fit(self) -> PreviousFit | None:
        """Return what a warm start continues from, or None if the fit must search."""
        if not hasattr(self, "summary_") or not self.y_scaling_.is_varying:
            return None
        return PreviousFit(
            self.mixture_,
            self.x_scaling_,
            self._get_feature_names(),
            self.search_settings_,
            self.search_row_count_,
            getattr(self, "family_weights_", {}),
            self.structure_,
            self.summary_,
        )

    def _continue_target(self, previous: PreviousFit, rows: TrainingRows, seed: int) -> str:
        settings, result = get_search_settings(self.get_params(deep=False)), None
        if settings == previous.settings and previous.accepts_rows(
            rows.X, self._get_feature_names()
        ):
            self.x_scaling_ = previous.x_scaling
            problem = self._make_problem(replace(rows, X=self.x_scaling_.transform(rows.X)), seed)
            result = previous.continue_mixture(problem, self._select_configs(problem.data), seed)
        if result is None:
            return self._fit_target(rows, seed)
        mixture, self.structure_ = result
        self.search_settings_, self.search_row_count_ = settings, previous.search_row_count
        self.is_approximate_ = any(
            each.ensemble.is_sparse and not each.adds_extrapolation_variance
            for each in mixture.components
        )
        if previous.family_weights:
            self.family_weights_ = dict(previous.family_weights)
        self._set_mixture(self._compress_mixture(mixture, problem.data, seed), problem.data)
        return previous.summary.replace(previous.structure, self.structure_)

    def _fit_target(self, rows: TrainingRows, seed: int) -> str:
        self.search_settings_ = get_search_settings(self.get_params(deep=False))
        self.search_row_count_, self.x_scaling_ = len(rows.y), Standardizer.fit(rows.X)
        self.x_scaling_.transform(rows.X, out=rows.X)
        problem = self._make_problem(rows, seed)
        mixture, summary = self._fit_mixture(problem, seed)
        self._set_mixture(self._compress_mixture(mixture, problem.data, seed), problem.data)
        return summary

    def _make_problem(self, rows: TrainingRows, seed: int) -> TrainingProblem:
        """Set `y_scaling_`. The inputs must be standardized already."""
        device, self.y_scaling_ = find_device(self.device), Standardizer.fit(rows.y)
        return TrainingProblem(
            rows.to_training_data(self.y_scaling_, device),
            ValidationScheme(len(rows.y), device, seed, rows.groups, rows.times),
            self._standardize_support(),
            self.y_scaling_.zero,
            self._get_feature_names(),
        )

    def _get_feature_names(self) -> list[str]:
        return self.adapter_.encoder.get_feature_names(self.adapter_.columns)

    def _get_target_state(self) -> Mapping[str, Any]:
        return {**super()._get_target_state(), "search_row_count": self.search_row_count_}

    def _set_target_state(self, state: Mapping[str, Any]) -> None:
        super()._set_target_state(state)
        self.search_settings_ = get_search_settings(self.get_params(deep=False))
        self.search_row_count_ = state.get("search_row_count", 0)
