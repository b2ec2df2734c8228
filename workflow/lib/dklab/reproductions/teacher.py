"""Datasets whose inputs are replaced by a single feature."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dklab.data.dataset import Dataset, make_number_columns
from dklab.data.splits import split_rows

__all__ = ["apply_teacher", "replace_inputs"]


def apply_teacher(data: Dataset, teacher: Callable[[np.ndarray], np.ndarray]) -> Dataset:
    """Replace the inputs by the teacher feature, standardized on the training rows."""
    feature = teacher(data.X[split_rows(data, 0, 0, 1)[0]])
    return replace_inputs(data, lambda X: (teacher(X)[:, None] - feature.mean()) / feature.std())


def replace_inputs(
    data: Dataset, feature_map: Callable[[np.ndarray], np.ndarray], **extras: Any
) -> Dataset:
    """Map the rows and the views to one column."""
    views = {name: feature_map(points) for name, points in data.views.items()}
    columns = make_number_columns(["feature"])
    return replace(data, X=feature_map(data.X), columns=columns, views=views, extras=extras)
