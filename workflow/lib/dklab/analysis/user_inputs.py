"""Between rows of an input space and the user's own names, units and types."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dklab.data.dataset import Column, get_level_names
from dklab.io.column_names import find_column
from dklab.io.columns import TableConverter, to_table
from dklab.preprocessing.applicability_domain import ApplicabilityDomain
from dklab.simulation.constraints import MISSING_LEVEL
from dklab.simulation.input_space import Input, InputSpace
from dklab.utils.errors import InputError, make_unknown_name_error

__all__ = ["make_input_space", "make_input_table", "restrict_space"]


def make_input_space(
    columns: Sequence[Column], domain: ApplicabilityDomain, constraints: Sequence[str] = ()
) -> InputSpace:
    """A simulator's declared ranges, or those of a table's training rows.

    A category that is missing often enough for the model to learn that gains `MISSING_LEVEL`.
    """
    ranges = np.column_stack([domain.low, domain.low + domain.width * (domain.width != 1e-9)])
    inputs = list(map(Input.from_column, columns, ranges, domain.is_integer.tolist(), strict=True))
    is_missing_unknown = domain.find_unknown_cells(np.full((1, len(columns)), np.nan))[0]
    for index in np.flatnonzero(~is_missing_unknown):
        if (each := inputs[index]).values:
            inputs[index] = replace(each, high=each.high + 1, values=(*each.values, MISSING_LEVEL))
    return InputSpace(tuple(inputs), tuple(constraints))


def make_input_table(
    rows: np.ndarray, space: InputSpace, columns: Sequence[Column]
) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=list(space.names))
    for each, column, values in zip(space.inputs, columns, rows.T, strict=True):
        if column["kind"] == "date":
            table[each.name] = to_table(values[:, None], [column])[each.name]
        elif each.is_integer:
            cells = map(each.to_value, values)
            table[each.name] = [None if cell == MISSING_LEVEL else cell for cell in cells]
    return table


def restrict_space(
    space: InputSpace,
    columns: Sequence[Column],
    fix: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Sequence[Any]] | None = None,
    constraints: Sequence[str] = (),
) -> InputSpace:
    """Hold the inputs of `fix` at a value, give those of `bounds` a new (low, high), and add
    `constraints`."""
    fix, bounds = fix or {}, bounds or {}
    constraints = [constraints] if isinstance(constraints, str) else constraints
    inputs, restricted_indices = list(space.inputs), set()
    for name, ends in [*((name, (value,)) for name, value in fix.items()), *bounds.items()]:
        if (index := find_column(name, list(space.names))) in restricted_indices:
            raise InputError(f"Input {name!r} is fixed or bounded more than once.")
        restricted_indices.add(index)
        each, column, is_fixed = inputs[index], columns[index], name in fix
        if not is_fixed and each.values:
            raise InputError(f"Input {name!r} is a category, so it takes no bounds.")
        if not is_fixed and np.asarray(ends, object).shape != (2,):
            raise InputError(f"The bounds of {name!r} must be (low, high), not {ends!r}.")
        cells = pd.DataFrame({each.name: list(ends)})
        low, high = TableConverter([column]).to_matrix(cells)[[0, -1], 0].tolist()
        if np.isnan(low) and MISSING_LEVEL in each.values:
            low = high = float(each.values.index(MISSING_LEVEL))
        if each.values and not low >= 0:
            raise make_unknown_name_error(f"value of {name}:", ends[0], get_level_names(column))
        if not low <= high or (each.is_log and low <= 0):
            requirement = "0 < low <= high" if each.is_log else "low <= high"
            raise InputError(f"Input {name!r} needs numbers with {requirement}, not {list(ends)}.")
        if each.is_integer and np.ceil(low) <= high:
            low, high = float(np.ceil(low)), float(np.floor(high))
        elif column.get("type") == "integer":
            raise InputError(f"Input {name!r} is an integer, and {list(ends)} allows none.")
        else:  # a table's column, whose values may be integers by chance
            each = replace(each, is_integer=False)
        inputs[index] = replace(each, low=low, high=high)
    return InputSpace(tuple(inputs), (*space.constraints, *constraints))
