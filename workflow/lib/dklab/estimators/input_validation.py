"""Checking the X and y that an estimator is given, with errors that name the column."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from dklab.io.columns import ConvertedTable, TableConverter, infer_columns, is_dataframe
from dklab.utils.errors import InputError

__all__ = [
    "check_finite_columns",
    "check_finite_targets",
    "convert_table",
    "get_target_names",
    "validate_new_targets",
]


def convert_table(X: Any) -> ConvertedTable | None:
    """Return None for an array, and for a dataframe that is one: unnamed columns of numbers."""
    if isinstance(X, ConvertedTable):
        return X
    if not is_dataframe(X):
        return None
    try:
        columns = infer_columns(X)
        matrix = TableConverter(columns).to_matrix(X)
    except InputError as error:
        if " --" in str(error):
            error.add_note("In place of that option, give the column its dtype in the dataframe.")
        raise
    is_unnamed = isinstance(X, pd.DataFrame) and pd.api.types.is_integer_dtype(X.columns)
    if (
        is_unnamed
        and all(map(pd.api.types.is_numeric_dtype, X.dtypes))
        and X.notna().all(axis=None)
    ):
        return None
    return ConvertedTable(matrix, columns)


def get_target_names(y: Any) -> list[str] | None:
    """Return the names of a dataframe's columns or of a series, if they are distinct strings."""
    names = list(getattr(y, "column_names", getattr(y, "columns", [getattr(y, "name", None)])))
    is_named = all(isinstance(name, str) and name for name in names)
    return names if is_named and len(set(names)) == len(names) else None


def check_finite_targets(targets: np.ndarray, y: Any) -> None:
    """`targets` holds the values of `y`, which gives the names for an error."""
    given_names = get_target_names(y)
    names = [f"Column {name!r} of y" for name in given_names or range(targets[0].size)]
    if targets.ndim == 1:
        names = [f"y ({given_names[0]!r})" if given_names else "y"]
    check_finite_columns(targets.reshape(len(targets), -1), names)


def check_finite_columns(values: np.ndarray, names: list[str]) -> None:
    for name, count in zip(names, (~np.isfinite(values)).sum(0), strict=True):
        if count:
            raise InputError(f"{name} is NaN or infinity in {count} of {len(values)} rows.")


def validate_new_targets(
    y: Any, shape: tuple[int, int], fitted_names: list[str] | None
) -> np.ndarray:
    """Return a copy of y with the fitted `shape`. Named columns are matched to `fitted_names`."""
    targets = check_array(y, dtype=float, ensure_2d=False, ensure_all_finite=False, copy=True)
    if targets.reshape(len(targets), -1).shape != shape:
        expected = shape if shape[1] > 1 else shape[:1]
        raise InputError(f"y has shape {targets.shape}, but the fit requires {expected}.")
    check_finite_targets(targets, y)
    if shape[1] == 1 or not fitted_names or not (names := get_target_names(y)):
        return targets.reshape(shape)
    if sorted(names) != sorted(fitted_names):
        raise InputError(f"y has the columns {names}, but the fitted y had {fitted_names}.")
    return targets[:, [names.index(name) for name in fitted_names]]
