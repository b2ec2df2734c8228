"""Runs as tables: the `Dataset` that models are fitted to, and the user's runs.csv."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from dklab.data.dataset import Dataset
from dklab.data.splits import MIN_ROW_COUNT
from dklab.simulation.input_space import InputSpace, format_point
from dklab.simulation.runs import STATUS_COLUMNS, Run
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.store import RunStore
from dklab.utils.atomic_write import write_atomically
from dklab.utils.errors import InputError
lazy from dklab.io.csv_output import to_csv
lazy from dklab.simulation.initial_runs import read_initial_runs

__all__ = [
    "collect_runs",
    "gather_dataset",
    "list_errors",
    "make_dataset",
    "remove_repeated_runs",
    "write_runs_csv",
]


MAX_PATH_LENGTH = 10_000


def collect_runs(
    spec: SimulatorSpec, design_runs: Sequence[Run], loop_runs: Sequence[Run] = ()
) -> list[Run]:
    """Return a study's runs as runs.csv begins: the design, the user's own, then the loops'."""
    initial_runs = read_initial_runs(spec)[0] if spec.initial_runs else []
    return remove_repeated_runs([*design_runs, *initial_runs, *loop_runs])


def remove_repeated_runs(runs: Iterable[Run]) -> list[Run]:
    """Keep the first run of each point, and the user's own replicates of it."""
    seen_points, seen_results, distinct_runs = set(), set(), []
    for run in runs:
        point, result = frozenset(run.point.items()), run.is_initial and json.dumps(run.result)
        is_replicate = run.is_initial and not run.error and (point, result) not in seen_results
        if point not in seen_points or is_replicate:
            distinct_runs.append(run)
        seen_points.add(point)
        seen_results.add((point, result))
    return distinct_runs


def list_errors(runs: Sequence[Run], target: str) -> list[str | None]:
    """Return why each run has no value for `target`; None for a successful run."""
    values = [None if run.error else run.get_value(target) for run in runs]
    sizes = Counter(np.size(value) for value in values if value is not None)
    usual_size = max(sizes, key=sizes.__getitem__, default=1)
    errors: list[str | None] = []
    for run, value in zip(runs, values, strict=True):
        description = f"returned {np.size(np.asarray(value)):,} values for {target!r}"
        if value is None:
            errors.append(_describe_missing_value(run, target))
        elif np.size(value) > MAX_PATH_LENGTH:
            errors.append(f"{description}; the limit is {MAX_PATH_LENGTH:,}")
        else:
            is_usual = np.size(value) == usual_size
            errors.append(None if is_usual else f"{description}; most runs return {usual_size:,}")
    return errors


def make_dataset(runs: Sequence[Run], space: InputSpace, target: str) -> Dataset:
    """Causes and durations stay out, so that they cannot cause a refit."""
    errors = list_errors(runs, target)
    is_failed = np.array([error is not None for error in errors])
    mappings = [run.result for run in runs if isinstance(run.result, dict)]
    if is_failed.all() and mappings and not any(target in result for result in mappings):
        raise InputError(
            f"The simulator returns {list(mappings[0])}. Name one or more as its `target`."
        )
    if np.sum(~is_failed) < min(MIN_ROW_COUNT, len(runs) / 2):
        index = int(is_failed.argmax())
        raise InputError(
            f"{is_failed.sum()} of {len(runs)} runs failed. "
            f"The first, at {format_point(runs[index].point)}, {errors[index]}"
        )
    X, indices = space.to_matrix([run.point for run in runs]), np.flatnonzero(~is_failed)
    values = np.vstack([runs[index].get_value(target) for index in indices.tolist()])
    return Dataset(
        X[indices],
        values.mean(1),
        space.to_columns(),
        target,
        row_numbers=indices + 1,
        failed_X=X[is_failed],
        constraints=list(space.constraints),
        paths=values if values.shape[1] > 1 else None,
    )


def gather_dataset(
    spec: SimulatorSpec, design_runs: Sequence[Run], loop_runs: Sequence[Run] = ()
) -> Dataset:
    """Return a study's dataset, whose `row_numbers` count the runs of runs.csv."""
    data = make_dataset(collect_runs(spec, design_runs, loop_runs), spec.space, spec.target)
    if spec.initial_runs:
        runs, outside_count = read_initial_runs(spec)
        note = f"Runs from {spec.initial_runs}: {len(runs):,}."
        if outside_count:
            note += f" Left out for the ranges, types or constraints: {outside_count:,} more."
        data.notes.append(note)
    return data


def write_runs_csv(
    spec: SimulatorSpec,
    store_directory: Path | str,
    path: Path | str,
    study_runs: Sequence[Run] = (),
) -> None:
    """Write `study_runs`, and then by time every other stored run of the current code.

    Of those, a failure is listed only while it is the latest run of its point.
    """
    listed_times = {frozenset(run.point.items()): run.finished_at for run in study_runs}
    other_runs = [
        run
        for point_runs in RunStore(spec, store_directory).read_all_points()
        for run in point_runs
        if run.point.keys() == set(spec.space.names)
        and (listed_time := listed_times.get(frozenset(run.point.items()))) != run.finished_at
        and (not run.check_target(spec.target).error or (run is point_runs[-1] and not listed_time))
    ]
    runs = [*study_runs, *sorted(other_runs, key=lambda run: run.finished_at)]
    write_atomically(Path(path), to_csv(_make_runs_table(spec, runs)))


def _describe_missing_value(run: Run, target: str) -> str:
    if error := run.check_target(target).error:
        return error
    if isinstance(run.result, dict) and target not in run.result:
        return f"returned no key {target!r}"
    return f"returned {run.get_output(target)!r:.80} for {target!r}, not a finite number"


def _make_runs_table(spec: SimulatorSpec, runs: Sequence[Run]) -> pd.DataFrame:
    columns: dict[str, list[Any]] = {}

    def add_column(name: str, prefix: str, values: list[Any]) -> None:
        while name in columns or name in STATUS_COLUMNS:
            name = prefix + name
        columns[name] = [json.dumps(item) if isinstance(item, list) else item for item in values]

    for name in spec.space.names:
        add_column(name, "input_", [run.point[name] for run in runs])
    outputs = [
        {spec.target: run.result} if isinstance(run.result, float | list) else run.result or {}
        for run in runs
    ]
    for name in dict.fromkeys(name for output in outputs for name in output) or [spec.target]:
        add_column(name, "output_", [output.get(name) for output in outputs])
    errors = list_errors(runs, spec.target)
    columns["status"] = ["failed" if error else "ok" for error in errors]
    return pd.DataFrame(columns | {"error": errors, "seconds": [run.seconds for run in runs]})
