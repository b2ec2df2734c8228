"""`calibrate_parameters`: from the user's models and observed values to a `Calibration`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from dklab.analysis.calibration.emulator import Emulator
from dklab.analysis.calibration.observations import read_observations
from dklab.analysis.calibration.posterior import Posterior
from dklab.analysis.calibration.result import Calibration
from dklab.analysis.user_inputs import make_input_space, restrict_space
from dklab.data.dataset import Column
from dklab.io.column_names import find_column
from dklab.io.columns import convert_values
from dklab.simulation.constraints import MISSING_LEVEL
from dklab.simulation.input_space import Input, InputSpace
from dklab.surrogates.table_model import TableModel
from dklab.surrogates.target_matching import match_models
from dklab.utils.errors import InputError, check_seed

__all__ = ["CalibrationWarning", "calibrate_parameters"]

MAX_SAMPLE_COUNT = 100_000
MAX_INPUT_COUNT = 50


class CalibrationWarning(UserWarning):
    """No input matches the data, or the sampler did not converge."""


def calibrate_parameters(
    models: Any,
    observed: Any,
    *,
    fix: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Sequence[Any]] | None = None,
    constraints: Sequence[str] = (),
    priors: Mapping[str, Any] | None = None,
    sample_count: int = 2000,
    seed: int = 0,
) -> Calibration:
    """Sample the posterior of the models' inputs, given observed values of their targets.

    Parameters
    ----------
    models : a fitted model or its file, a list of them, or a mapping from target names to them
    observed : a table with the columns target, value and std, its file, or `{target: (value,
        std)}`. A path has a row for each value, or an array.
    fix, bounds : by input name, one value or (low, high)
    constraints : inequalities that apply besides a simulator's own
    priors : by input name, frozen SciPy distributions, which are truncated to the input's range
    sample_count : the number of posterior samples; above 2,000 the time is proportional to it
    """
    check_seed(seed)
    if not (isinstance(sample_count, Integral) and 0 < sample_count <= MAX_SAMPLE_COUNT):
        raise InputError(
            f"The sample count must be from 1 to {MAX_SAMPLE_COUNT:,}, not {sample_count!r}."
        )
    observations = read_observations(observed)
    table_models, observations = match_models(models, observations)
    space, columns = _merge_spaces(table_models)
    space = restrict_space(space, columns, fix, bounds, constraints)
    if (input_count := sum(each.low < each.high for each in space.inputs)) > MAX_INPUT_COUNT:
        raise InputError(
            f"{input_count} inputs are free; the limit is {MAX_INPUT_COUNT}. Fix some."
        )
    emulators = [
        Emulator(model.target, model.estimator, model.columns, space, model.history)
        for model in table_models
    ]
    distributions = {
        space.names[find_column(name, space.names)]: each for name, each in (priors or {}).items()
    }
    posterior = Posterior(emulators, observations, int(seed), distributions)
    calibration = Calibration(posterior, columns, int(sample_count))
    if not calibration.is_matched:
        warnings.warn(calibration.findings[0], CalibrationWarning, stacklevel=2)
    if not calibration.is_converged:
        warnings.warn(calibration.findings[1], CalibrationWarning, stacklevel=2)
    return calibration


def _merge_spaces(models: Sequence[TableModel]) -> tuple[InputSpace, list[Column]]:
    """Return every input of any model, with the values that all of its models know."""
    inputs: dict[str, Input] = {}
    columns: dict[str, Column] = {}
    for model in models:
        space = make_input_space(model.columns, model.domain)
        for each, column in zip(space.inputs, model.columns, strict=True):
            kinds = {columns.setdefault(each.name, column)["kind"], column["kind"]}
            merged = _intersect_inputs(inputs.get(each.name, each), each, column)
            if (len(kinds) > 1 and "date" in kinds) or merged.low > merged.high:
                raise InputError(
                    f"The model of {model.target!r} shares no value of input {each.name!r} with "
                    "the models before it. Calibrate models of the same simulator or table."
                )
            inputs[each.name] = merged
            if merged.values:
                columns[each.name] = merged.to_column()
    for model in models[1:]:
        if not set(model.feature_names_in_) & set(models[0].feature_names_in_):
            raise InputError(
                f"The models of {models[0].target!r} and {model.target!r} share no input: they "
                f"have {models[0].feature_names_in_} and {model.feature_names_in_}."
            )
    constraints = (each for model in models if model.history for each in model.history.constraints)
    return InputSpace((*inputs.values(),), (*dict.fromkeys(constraints),)), [*columns.values()]


def _intersect_inputs(first: Input, second: Input, column: Column) -> Input:
    """`column` is the one that `second` describes."""
    if first.values and second.values:
        indices = convert_values(first.values, column)
        is_shared = np.where(np.isnan(indices), MISSING_LEVEL in second.values, indices >= 0)
        return _select_values(first, is_shared)
    if first.values or second.values:  # a simulator's numeric `values` are numbers in its runs.csv
        category, number = (first, second) if first.values else (second, first)
        numbers = pd.to_numeric(pd.Series(category.values), errors="coerce").to_numpy(float)
        return _select_values(category, (number.low <= numbers) & (numbers <= number.high))
    low, high = max(first.low, second.low), min(first.high, second.high)
    is_log, is_integer = first.is_log or second.is_log, first.is_integer and second.is_integer
    return Input(first.name, low, high, is_log, is_integer)


def _select_values(category: Input, is_selected: np.ndarray) -> Input:
    values = tuple(compress(category.values, is_selected))
    return replace(category, values=values, high=len(values) - 1.0)
