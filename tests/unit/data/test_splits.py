"""Seeded properties of the splitter."""

import numpy as np
import pandas as pd
import pytest

from dklab.data.dataset import Dataset, make_number_columns
from dklab.data.splits import count_folds, make_validation_splits, split_rows, subsample_rows

pytestmark = pytest.mark.parametrize("seed", range(5))


def make_dataset(X, y, scheme, rng):
    """Labels have very unequal frequencies."""
    labels = None if scheme == "random" else pd.factorize(rng.geometric(0.3, len(y)), sort=True)[0]
    return Dataset(X, y, make_number_columns(["a", "b"]), "y", scheme, labels)


def list_splits(data, seed):
    return [split_rows(data, seed, fold, 5) for fold in range(count_folds(data, 5))]


@pytest.mark.parametrize("scheme", ["random", "fold", "group", "time"])
def test_splits_separate_duplicates_and_labels(scheme, seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(50, 3))
    table[:5, 0] = np.nan
    table = table[rng.integers(0, 50, 90)]
    data = make_dataset(table[:, :2], table[:, 2], scheme, rng)
    splits = list_splits(data, seed)
    tested = np.concatenate([test for _, test in splits])
    assert len(set(tested)) == len(tested)
    assert scheme == "time" or len(tested) == 90
    if scheme != "fold":
        labels = {} if scheme == "random" else {f"{scheme}s": data.labels}
        inner_splits = make_validation_splits(data.X, data.y, seed, **labels)
        assert len(inner_splits) == len(splits)
        splits += inner_splits
    for train, test in splits:
        assert len(train) and len(test)
        assert not set(data.y[train]) & set(data.y[test])
        small, large = (set(subsample_rows(train, size, seed)) for size in (5, 9))
        assert small <= large <= set(train)
        if scheme != "random":
            assert not set(data.labels[train]) & set(data.labels[test])
        if scheme == "time":
            assert data.labels[train].max() < data.labels[test].min()


@pytest.mark.parametrize("scheme", ["random", "fold", "group"])
@pytest.mark.parametrize("resolution", [1, 0.5])
def test_all_replicates_outside_the_test_fold_train(scheme, resolution, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (800, 2)).astype(float)
    y = np.clip(np.round((2 + X[:, 0] + rng.normal(size=800)) / resolution) * resolution, 1, 5)
    for train, test in list_splits(make_dataset(X, y, scheme, rng), seed):
        assert len(train) + len(test) == 800
        assert scheme != "random" or len(test) == 160
