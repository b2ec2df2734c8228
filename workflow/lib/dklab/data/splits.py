"""Training and test rows. Every model gets its split from here, so all see the same ones."""

import numpy as np

from dklab.data.dataset import Dataset
from dklab.data.duplicates import find_observation_ids
from dklab.utils.errors import InputError

__all__ = [
    "MIN_ROW_COUNT",
    "Split",
    "count_folds",
    "make_validation_splits",
    "select_fold_count",
    "split_rows",
    "subsample_rows",
]

Split = tuple[np.ndarray, np.ndarray]
MIN_ROW_COUNT = 20
MAX_FOLD_COUNT = 50


def select_fold_count(setting: int | str, rows: int, most_auto: int = 10) -> int:
    """Many folds tell models apart best on few rows; on many rows, a few folds already do."""
    if isinstance(setting, int):
        return setting
    return min(most_auto, 10 if rows <= 1000 else 5 if rows <= 3000 else 3)


def count_folds(data: Dataset, requested_count: int) -> int:
    """Return how many of the requested folds the data allow."""
    labels = find_observation_ids(data.X, data.y) if data.labels is None else data.labels
    fold_count = _count_folds(data.scheme, labels, requested_count)
    source = "the rows" if data.scheme == "random" else f"the {data.scheme} column"
    if fold_count < 2:
        raise InputError(f"There are too few distinct values in {source} to make two folds.")
    if fold_count > MAX_FOLD_COUNT:
        raise InputError(
            f"There are {fold_count} distinct values in {source}, and the limit is "
            f"{MAX_FOLD_COUNT} folds. If they name groups of rows, use --group."
        )
    return fold_count


def split_rows(data: Dataset, seed: int, fold: int, requested_count: int) -> Split:
    """Return the indices of the training and the test rows, in the data's order.

    `fold` must be below `count_folds(data, requested_count)`.
    """
    observation_ids = find_observation_ids(data.X, data.y)
    labels = observation_ids if data.labels is None else data.labels
    return _split_labels(data.scheme, labels, observation_ids, seed, fold, requested_count)


def make_validation_splits(
    X: np.ndarray,
    y: np.ndarray,
    seed: int,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    fold_count: int = 5,
) -> list[Split]:
    """Split an estimator's own training rows by the rules of a study's folds.

    With fewer than two groups or times there is nothing to hold out, so folds are random.
    """
    observation_ids = find_observation_ids(X, y)
    scheme, labels = "random", observation_ids
    for name, values in (("group", groups), ("time", times)):
        if values is not None and len(np.unique(values)) > 1:
            scheme, labels = name, np.unique(values, return_inverse=True)[1]
    splits = (
        _split_labels(scheme, labels, observation_ids, seed, fold, fold_count)
        for fold in range(_count_folds(scheme, labels, fold_count))
    )
    return [(train, validation) for train, validation in splits if len(train)]


def subsample_rows(train_indices: np.ndarray, size: int, seed: int | None) -> np.ndarray:
    """Keep `size` training rows, nested as the size grows. Without a seed, the first ones."""
    if seed is not None:
        train_indices = np.random.default_rng([seed, 1]).permutation(train_indices)
    return np.sort(train_indices[:size])


def _count_folds(scheme: str, labels: np.ndarray, requested_count: int) -> int:
    if scheme == "time":
        return len(_compute_time_boundaries(labels, requested_count)) - 1
    label_count = int(labels.max()) + 1
    return label_count if scheme == "fold" else min(label_count, requested_count)


def _split_labels(
    scheme: str,
    labels: np.ndarray,
    observation_ids: np.ndarray,
    seed: int,
    fold: int,
    fold_count: int,
) -> Split:
    if scheme == "time":
        start, end = _compute_time_boundaries(labels, fold_count)[fold : fold + 2]
        is_train, is_test = labels < start, (labels >= start) & (labels < end)
    else:
        if scheme in ("random", "group"):
            labels = _assign_folds(labels, fold_count, seed)
        is_test = labels == fold
        is_train = ~is_test
    # Where the user's own labels separate two duplicates, the training row is dropped.
    is_train &= ~np.isin(observation_ids, observation_ids[is_test])
    return np.flatnonzero(is_train), np.flatnonzero(is_test)


def _assign_folds(labels: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Give each row a random fold, keeping equal labels together and folds about equal."""
    sizes = np.bincount(labels)
    order = np.random.default_rng(seed).permutation(len(sizes))
    # Round robin from the largest label, so that no fold is empty.
    order = order[np.argsort(-(sizes[order] * fold_count // len(labels)), kind="stable")]
    fold_by_label = np.empty(len(sizes), int)
    fold_by_label[order] = np.arange(len(sizes)) % fold_count
    return fold_by_label[labels]


def _compute_time_boundaries(labels: np.ndarray, fold_count: int) -> np.ndarray:
    """Cut the later half into test periods; rows with one timestamp stay together."""
    starts = np.quantile(labels, 0.5 + np.arange(fold_count) / (2 * fold_count), method="higher")
    return np.unique([*np.maximum(starts, 1), labels.max() + 1])
