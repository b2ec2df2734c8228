"""Runs that the user already has, as a table such as an earlier runs.csv."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dklab.io.cells import get_text, reject_cells
from dklab.io.column_names import find_column
from dklab.io.columns import TableConverter
from dklab.io.numbers import parse_numbers
from dklab.io.options import ReadOptions
from dklab.io.table_loader import read_table
from dklab.simulation.runs import STATUS_COLUMNS, Run
from dklab.simulation.spec import SimulatorSpec
from dklab.utils.errors import InputError

__all__ = ["find_failed_rows", "read_initial_runs", "read_joint_initial_runs"]


def find_failed_rows(table: pd.DataFrame) -> np.ndarray:
    if "status" not in table:
        return np.zeros(len(table), bool)
    return (get_text(table["status"]).reindex(table.index) == "failed").to_numpy(
        bool, na_value=False
    )


def read_initial_runs(spec: SimulatorSpec) -> tuple[list[Run], int]:
    """Return the runs that lie in `spec.space`, and the number of rows that do not."""
    if spec.initial_runs is None:
        return [], 0
    options, space = ReadOptions(), spec.space
    table = read_table(spec.initial_runs, space.names, options)
    try:
        prefixed_names = [name for name in STATUS_COLUMNS if f"input_{name}" in table]
        inputs = table.drop(columns=prefixed_names).rename(
            columns={f"input_{name}": name for name in prefixed_names}
        )
        rows = TableConverter(space.to_columns()).to_matrix(inputs, options)
        for name, values in zip(space.names, rows.T, strict=True):
            reject_cells(
                inputs.iloc[np.isnan(values), find_column(name, inputs.columns)], "is missing."
            )
        name = f"output_{spec.target}" if f"output_{spec.target}" in table else spec.target
        targets = _parse_targets(table.iloc[:, find_column(name, table.columns)], options)
    except InputError as error:
        raise InputError(f"In initial_runs={str(spec.initial_runs)!r}: {error}") from None
    is_inside = space.contains_rows(rows)
    runs = [
        Run(point, None, f"failed in {spec.initial_runs.name}", is_initial=True)
        if is_failed or value is None
        else Run(point, {spec.target: value}, is_initial=True).check_target(spec.target)
        for point, value, is_failed in zip(
            space.to_points(rows[is_inside]),
            targets[is_inside],
            find_failed_rows(table)[is_inside],
            strict=True,
        )
    ]
    return runs, int((~is_inside).sum())


def read_joint_initial_runs(spec: SimulatorSpec, targets: Sequence[str]) -> list[Run]:
    """Return the runs with the values of `targets` too; a run that lacks one has failed."""
    names = list(dict.fromkeys([spec.target, *targets]))
    tables = [read_initial_runs(replace(spec, target=name))[0] for name in names]
    return [
        next((run for run in runs if run.error), None)
        or replace(
            runs[0],
            result=dict(zip(names, map(Run.get_output, runs, names, strict=True), strict=True)),
        )
        for runs in zip(*tables, strict=True)
    ]


def _parse_targets(cells: pd.Series, options: ReadOptions) -> np.ndarray:
    """Return numbers, lists for cells that hold a JSON array, and None for missing values."""
    targets: Any = np.full(len(cells), None)
    for index, cell in enumerate(cells):
        if isinstance(cell, np.ndarray):
            targets[index] = cell.tolist()
        elif isinstance(cell, str) and cell.startswith("["):
            with suppress(ValueError, RecursionError):
                targets[index] = json.loads(cell)
    if all(target is None for target in targets):
        numbers = parse_numbers(cells, options.decimal or ".", options.notes)
        targets[:] = [float(number) if np.isfinite(number) else None for number in numbers]
    return targets
