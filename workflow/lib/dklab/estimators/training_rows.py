"""The rows that an estimator trains on: validated, deduplicated and in a canonical order."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from dklab.data.duplicates import find_observation_ids
from dklab.gp.model import TrainingData
from dklab.preprocessing.standardizer import Standardizer
from dklab.utils.errors import InputError

__all__ = [
    "TrainingRows",
    "mask_merged_rows",
    "rank_labels",
    "validate_noise_std",
    "validate_sample_weight",
]

MAX_DUPLICATE_WEIGHT = 4  # relative to the least repeated row; more would pass for zero noise
MIN_RELATIVE_WEIGHT = 1e-12


@dataclass(frozen=True)
class TrainingRows:
    """One target's rows. Every field has one entry for each row; groups and times are ranks."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    noise_std: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    @property
    def relative_weights(self) -> np.ndarray | None:
        """The weights with a mean of 1, or None if they are equal."""
        if np.ptp(self.weights) == 0:
            return None
        return np.maximum(self.weights / self.weights.mean(), MIN_RELATIVE_WEIGHT)

    def take_rows(self, selection: np.ndarray) -> TrainingRows:
        fields = vars(self).items()
        return replace(self, **{name: v[selection] for name, v in fields if v is not None})

    def to_training_data(self, y_scaling: Standardizer, device: torch.device) -> TrainingData:
        """Standardize the target and its noise. X must be standardized already."""
        weights, noise = self.relative_weights, None
        if self.noise_std is not None:
            noise = (self.noise_std / y_scaling.spread) ** 2 / (1 if weights is None else weights)
        noise_scale = None if weights is None or noise is not None else 1 / weights
        arrays = self.X, y_scaling.transform(self.y), noise, noise_scale
        return TrainingData._make(
            array if array is None else torch.as_tensor(array, device=device) for array in arrays
        )

    def merge_duplicates(self, seed: int) -> tuple[TrainingRows, np.ndarray]:
        """Return one row for each observation, and each row's position there (-1 for weight 0).

        As in scikit-learn, a repeated row counts as a row with more weight. The result is shuffled
        so that any prefix is a random sample, in an order that is independent of the one given.
        """
        keys = [self.weights, self.noise_std, self.groups, self.times, *self.X.T, self.y]
        order = np.lexsort([key for key in keys if key is not None])
        order = order[self.weights[order] > 0]
        ids = find_observation_ids(self.X[order], self.y[order])
        first_rows, copy_counts = np.unique(ids, return_index=True, return_counts=True)[1:]
        capped_counts = np.minimum(copy_counts, MAX_DUPLICATE_WEIGHT * copy_counts.min())
        weights = np.bincount(ids, self.weights[order]) * capped_counts / copy_counts
        shuffled_ids = np.random.default_rng(seed).permutation(np.argsort(first_rows))
        positions = np.full(len(self.y), -1)
        positions[order] = np.argsort(shuffled_ids)[ids]
        merged = self.take_rows(order[first_rows[shuffled_ids]])
        return replace(merged, weights=weights[shuffled_ids]), positions


def mask_merged_rows(mask: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Carry a mask of the rows from `merge_duplicates` back to the given rows."""
    return mask[positions] & (positions >= 0)


def rank_labels(labels: ArrayLike | None, name: str, row_count: int) -> np.ndarray | None:
    """Replace groups or times, of any sortable type, by their ranks from 0."""
    if labels is None:
        return None
    values = np.asarray(labels)
    if values.shape not in ((row_count,), (row_count, 1)):
        raise InputError(f"{name} has shape {values.shape}; expected ({row_count},).")
    try:
        distinct, ranks = np.unique(values.ravel(), return_inverse=True)
        is_complete = bool(np.all(distinct == distinct))
    except TypeError:
        is_complete = False
    if not is_complete:
        raise InputError(f"{name} must have a value of one type, and no missing one, in each row.")
    return ranks


def validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=float)
    if weights.shape not in ((), (row_count,)):
        raise InputError(f"sample_weight has shape {weights.shape}; expected ({row_count},).")
    weights = np.broadcast_to(weights, row_count)
    if invalid_count := np.sum(~(np.isfinite(weights) & (weights >= 0))):
        raise InputError(f"sample_weight is negative or not finite in {invalid_count} rows.")
    if np.count_nonzero(weights) < 2:
        raise InputError("sample_weight must be non-zero in at least 2 rows.")
    return weights


def validate_noise_std(noise_std: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """Broadcast the known noise to the targets' shape (rows, targets)."""
    if noise_std is None:
        return None
    values = np.asarray(noise_std, dtype=float)
    table = values.reshape(-1, 1) if values.ndim < 2 else values
    fits = table.ndim == 2 and all(n in (1, m) for n, m in zip(table.shape, shape, strict=True))
    if not fits or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            f"noise_std must be one finite value of at least 0, or one for each of the {shape[0]} "
            f"rows. It has shape {values.shape} and starts with {values.ravel()[:3]}."
        )
    return np.broadcast_to(table, shape)
