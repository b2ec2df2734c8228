"""An estimator's own validation rows: random ones, whole groups, or later periods."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from dklab.data.splits import make_validation_splits
from dklab.estimators.component import DataTransform, Moments
from dklab.gp.ensemble import Ensemble
from dklab.gp.model import TrainingData

__all__ = ["NETWORK_FOLD_COUNT", "ValidationPlan", "ValidationScheme", "count_independent_units"]

NETWORK_FOLD_COUNT = 4
BASELINE_FOLD_COUNT = 8
MAX_VALIDATION_ROW_COUNT = 3000
MAX_REFIT_ROW_COUNT = 20_000
# Errors of later periods are serially correlated, so a period counts as this many units at most.
UNITS_PER_PERIOD = 3


@dataclass(frozen=True)
class ValidationPlan:
    """Row indices of each fold.

    Attributes
    ----------
    is_leave_one_out : a posterior may use every row but the one that it predicts
    unit_count : the number of independent groups or periods in the folds; inf for random rows
    """

    train_folds: list[Tensor]
    validation_folds: list[Tensor]
    is_leave_one_out: bool
    unit_count: float = np.inf

    @property
    def indices(self) -> Tensor:
        return torch.cat(self.validation_folds)

    def merge_folds(self) -> ValidationPlan:
        """Return one fold with all validation rows, and the rows that every fold trains on."""
        train = reduce(lambda a, b: a[torch.isin(a, b)], self.train_folds)
        return ValidationPlan([train], [self.indices], self.is_leave_one_out, self.unit_count)

    def predict_rows(
        self, ensemble: Ensemble, transform: DataTransform, data: TrainingData, by_fold: bool
    ) -> Moments:
        """Predict the validation rows of transformed `data`, to which `ensemble` was fitted.

        With `by_fold`, member m predicts only fold m modulo the fold count.
        """
        fold_count, member_count = len(self.validation_folds), len(ensemble.theta)
        if self.is_leave_one_out:
            folds = self.indices.view(fold_count if by_fold else 1, -1)
            parts = ensemble.predict_leave_one_out(
                data, folds.repeat(member_count // len(folds), 1)
            )
            return transform.unwarp_moments(*(part.reshape(-1, folds.numel()) for part in parts))
        predictions = []
        for index, train in enumerate(self.train_folds):
            theta = ensemble.theta[index::fold_count] if by_fold else ensemble.theta
            train_data = data.take_rows(train[:MAX_REFIT_ROW_COUNT])
            point_count = ensemble.posterior.inducing_points.shape[1]
            refit = Ensemble.fit(ensemble.gp_model, theta, train_data, point_count)
            validation_data = data.take_rows(self.validation_folds[index])
            z, _, noise = refit.gp_model.compute_features(theta, validation_data)
            predictions.append(
                torch.stack([*refit.posterior.predict(z), noise.expand(z.shape[:2])])
            )
        return transform.unwarp_moments(*torch.cat(predictions, 2))


@dataclass(frozen=True)
class ValidationScheme:
    """Makes the plans for distinct rows in random order, with their groups or times, if any."""

    row_count: int
    device: torch.device
    seed: int
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray | None:
        labels = self.groups if self.times is None else self.times
        return None if labels is None or np.ptp(labels) == 0 else labels

    def make_baseline_plan(self) -> ValidationPlan:
        """Validate on all rows that allow it, since the baseline is not refitted for a fold."""
        if self.labels is None:
            return self._make_random_plan(1, min(self.row_count, MAX_VALIDATION_ROW_COUNT))
        is_small = self.row_count <= 1000 and self.times is None
        return self._make_blocked_plan(BASELINE_FOLD_COUNT if is_small else NETWORK_FOLD_COUNT, 1)

    def make_network_plan(self) -> ValidationPlan:
        """Validate on two thirds of a small table, and on 6% of a large one."""
        fold_size = int(min(self.row_count / 6, np.clip(0.015 * self.row_count, 125, 750)))
        if self.labels is None:
            return self._make_random_plan(NETWORK_FOLD_COUNT, fold_size)
        if self.times is not None:  # the folds share the later half
            fold_count = 4 if self.row_count < 1000 else 12
            return self._make_blocked_plan(fold_count, NETWORK_FOLD_COUNT / fold_count, True)
        fold_count = min(self.row_count // fold_size, 20)
        return self._make_blocked_plan(fold_count, NETWORK_FOLD_COUNT / fold_count, True)

    def _make_random_plan(self, fold_count: int, fold_size: int) -> ValidationPlan:
        indices = torch.arange(self.row_count, device=self.device)
        folds = list(indices[: fold_count * fold_size].split(fold_size))
        return ValidationPlan([indices[~torch.isin(indices, fold)] for fold in folds], folds, True)

    def _make_blocked_plan(
        self, fold_count: int, used_share: float, is_for_chains: bool = False
    ) -> ValidationPlan:
        assert self.labels is not None
        row_ids = np.arange(self.row_count)
        splits = make_validation_splits(
            row_ids[:, None], row_ids, self.seed, self.groups, self.times, fold_count
        )
        used_count = max(round(used_share * len(splits)), 1)
        if is_for_chains:  # which are divided equally among the folds
            used_count = min(2 ** int(np.log2(used_count)), NETWORK_FOLD_COUNT)
        splits = splits[-used_count:]
        validation = [rows[: MAX_VALIDATION_ROW_COUNT // used_count] for _, rows in splits]
        return ValidationPlan(
            [torch.as_tensor(rows, device=self.device) for rows, _ in splits],
            [torch.as_tensor(rows, device=self.device) for rows in validation],
            is_leave_one_out=False,
            unit_count=count_independent_units(self.labels, validation, self.times is not None),
        )


def count_independent_units(labels: np.ndarray, folds: list[np.ndarray], is_time: bool) -> float:
    """Count the groups in the validation folds, or the equivalent for later periods."""
    label_count = len(np.unique(labels[np.hstack(folds)]))
    return min(label_count, UNITS_PER_PERIOD * len(folds)) if is_time else label_count
