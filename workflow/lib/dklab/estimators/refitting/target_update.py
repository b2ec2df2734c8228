"""A fitted model of one target, conditioned on new values of that target at the same rows."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from dklab.estimators.mixture import FittedMixture
from dklab.estimators.outliers import MIN_ERROR, find_outliers
from dklab.estimators.refitting.component_update import ComponentUpdater, UpdatedComponent
from dklab.estimators.table_adapter import TableAdapter
from dklab.estimators.target_support import TargetSupport
from dklab.estimators.training_rows import TrainingRows, mask_merged_rows
from dklab.gp.ensemble import MAX_CONDITIONING_ROW_COUNT
from dklab.gp.model import TrainingData
from dklab.preprocessing.applicability_domain import ApplicabilityDomain
from dklab.preprocessing.encoder import Encoder
from dklab.preprocessing.standardizer import Standardizer

__all__ = ["TargetUpdate", "TargetUpdater"]

SUSPECT_SCORE_RATIO = 2.0  # to the largest score of the fitted targets
MAX_RMS_RESIDUAL = 2.0  # in sds of the target; predicting its mean would give 1


class TargetUpdate(NamedTuple):
    adapter: TableAdapter
    outlier_indices: np.ndarray
    support: TargetSupport
    y_scaling: Standardizer
    mixture: FittedMixture
    data: TrainingData


class MergedRows(NamedTuple):
    """The distinct rows of a fit, outliers included, before and after encoding."""

    matrix: np.ndarray
    encoded: TrainingRows
    positions: np.ndarray  # of each given row; -1 for weight 0
    is_outlier: np.ndarray


class ConditionedRows(NamedTuple):
    rows: TrainingRows
    y_scaling: Standardizer
    data: TrainingData
    updates: list[UpdatedComponent]  # of the components that have weight

    @property
    def first_update(self) -> UpdatedComponent:
        return max(self.updates, key=lambda update: update.component.weight)


@dataclass(frozen=True)
class TargetUpdater:
    """The rows that were given to a fit, and its result.

    Every update starts from these, so it does not depend on the updates before it.
    """

    given: TrainingRows
    seed: int
    adapter: TableAdapter
    outlier_indices: np.ndarray
    x_scaling: Standardizer
    y_scaling: Standardizer
    mixture: FittedMixture

    def update_targets(self, given_y: np.ndarray) -> TargetUpdate:
        merged, adapter = self._merged_rows, self.adapter
        rows = replace(merged.encoded, y=self._average_duplicates(given_y))
        sign = self._find_sign(rows.y[~merged.is_outlier])
        if any(encoding.statistics for encoding in adapter.encoder.encodings):
            encoder, features = Encoder.fit_transform(
                merged.matrix, adapter.columns, sign * rows.y, rows.groups, rows.times
            )
            rows, adapter = replace(rows, X=features), replace(adapter, encoder=encoder)
        is_outlier = merged.is_outlier
        result = self._condition_rows(rows.take_rows(~is_outlier), sign)
        if rows.noise_std is None and self._may_change_outliers(rows.y, result, sign):
            is_outlier = find_outliers(rows)
        if (is_outlier != merged.is_outlier).any():
            result = self._condition_rows(rows.take_rows(~is_outlier), sign)
            domain = ApplicabilityDomain.fit(merged.matrix[~is_outlier], adapter.columns)
            adapter = replace(adapter, domain=domain)
        _warn_of_unsuitable_kernel(result.first_update)
        updated = (update.component for update in result.updates)
        components = [next(updated) if each.weight else each for each in self.mixture.components]
        return TargetUpdate(
            adapter,
            np.flatnonzero(mask_merged_rows(is_outlier, merged.positions)),
            TargetSupport.fit(result.rows.X, result.rows.y),
            result.y_scaling,
            replace(self.mixture, components=components),
            result.data,
        )

    @cached_property
    def _merged_rows(self) -> MergedRows:
        """Repeat the fit's preparation, which a model that is never updated need not store."""
        rows, positions = self.given.merge_duplicates(self.seed)
        features = Encoder.fit_transform(
            rows.X, self.adapter.columns, rows.y, rows.groups, rows.times
        )[1]
        is_outlier = np.zeros(len(rows.y), bool)
        is_outlier[positions[self.outlier_indices]] = True
        return MergedRows(rows.X, replace(rows, X=features), positions, is_outlier)

    @cached_property
    def _component_updaters(self) -> list[ComponentUpdater]:
        merged = self._merged_rows
        data = self._standardize_rows(merged.encoded.take_rows(~merged.is_outlier), self.y_scaling)
        data, zero = data.take_first(MAX_CONDITIONING_ROW_COUNT), self.y_scaling.zero
        return [ComponentUpdater(each, data, zero) for each in self.mixture.active_components]

    @cached_property
    def _target_outlier_indices(self) -> np.ndarray:
        """The merged rows that were left out for their target, and not for an input."""
        rows, is_outlier = self._merged_rows.encoded, self._merged_rows.is_outlier
        if is_outlier.any():
            is_outlier = is_outlier & ~find_outliers(replace(rows, noise_std=0 * rows.y))
        return np.flatnonzero(is_outlier)

    def _average_duplicates(self, y: np.ndarray) -> np.ndarray:
        """Copies of a row can get different targets. Their merged row has the weighted mean."""
        is_used = self._merged_rows.positions >= 0
        positions, weights = self._merged_rows.positions[is_used], self.given.weights[is_used]
        last = np.empty(len(self._merged_rows.matrix))
        last[positions] = y[is_used]
        # About one of the copies, so that equal ones keep their exact value.
        totals = np.bincount(positions, weights * (y[is_used] - last[positions]))
        return last + totals / np.bincount(positions, weights)

    def _find_sign(self, y: np.ndarray) -> int:
        """Return -1 if y falls where the fitted targets rise. Warps and encodings then mirror."""
        fitted = self.y_scaling.transform(
            self._merged_rows.encoded.y[~self._merged_rows.is_outlier]
        )
        return -1 if np.sign(y - np.median(y)) @ (fitted - np.median(fitted)) < 0 else 1

    def _standardize_rows(self, rows: TrainingRows, y_scaling: Standardizer) -> TrainingData:
        x, device = self.x_scaling.transform(rows.X), self.mixture.device
        return replace(rows, X=x).to_training_data(y_scaling, device)

    def _condition_rows(self, rows: TrainingRows, sign: int) -> ConditionedRows:
        y_scaling = Standardizer.fit(rows.y)
        data = self._standardize_rows(rows, y_scaling)
        used = data.take_first(MAX_CONDITIONING_ROW_COUNT)
        updates = [
            each.update_targets(used, y_scaling.zero, sign) for each in self._component_updaters
        ]
        return ConditionedRows(rows, y_scaling, data, updates)

    def _may_change_outliers(self, y: np.ndarray, result: ConditionedRows, sign: int) -> bool:
        """A cheap screen, since `find_outliers` fits a GP of its own."""
        indices = self._target_outlier_indices
        fitted = self.y_scaling.transform(self._merged_rows.encoded.y[indices])
        shifts = sign * result.y_scaling.transform(y[indices]) - fitted
        if (np.abs(shifts) > np.maximum(np.abs(fitted), MIN_ERROR) / 2).any():
            return True
        _, errors, fitted_errors = result.first_update
        if len(errors.scores) < len(result.rows.y):  # for the other rows, look at their change
            fitted = self.y_scaling.transform(self._merged_rows.encoded.y)
            changes = np.abs(sign * result.y_scaling.transform(y) - fitted)
            if changes.max() > max(SUSPECT_SCORE_RATIO * np.quantile(changes, 0.99), MIN_ERROR):
                return True
        is_suspect = errors.scores > SUSPECT_SCORE_RATIO * fitted_errors.scores.max()
        return bool((errors.residuals[is_suspect] > MIN_ERROR / 2).any())


def _warn_of_unsuitable_kernel(update: UpdatedComponent) -> None:
    actual, fitted = (np.sqrt(np.mean(errors.later_rows.residuals**2)) for errors in update[1:])
    if actual > MAX_RMS_RESIDUAL * max(fitted, 1):
        warnings.warn(
            f"The fitted kernel predicts the new y with an RMSE of {actual:.3g} times its sd, so y "
            "is rougher or noisier than the fitted targets were. Call fit to learn a new kernel.",
            ConvergenceWarning,
            stacklevel=5,
        )
