"""`dklab fit`: one model of a table, with no comparison."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from dklab.data.dataset import Dataset
from dklab.estimators.registry import MODELS
from dklab.evaluation.final_fit import fit_table_model
from dklab.evaluation.records import EstimatorSpec
from dklab.evaluation.tables import get_row_numbers
from dklab.io.cells import get_text
from dklab.io.column_names import find_column
from dklab.io.columns import TableConverter
from dklab.io.options import ReadOptions
from dklab.io.table_loader import make_dataset, read_table
from dklab.serialization.model_file import load
from dklab.simulation.initial_runs import find_failed_rows
from dklab.simulation.runs import STATUS_COLUMNS
from dklab.surrogates.suggestion import SCORE_NAMES
from dklab.utils.errors import InputError
from dklab.utils.formatting import format_count, format_fit_summary

__all__ = ["run_command"]

MIN_ROW_COUNT = 5


def run_command(arguments: Namespace) -> None:
    output = Path(arguments.output)
    _check_model_path(output)
    data = _load_dataset(arguments)
    sys.stderr.writelines(f"{note}\n" for note in data.notes)
    spec = MODELS[arguments.model]
    model, details = fit_table_model(data, EstimatorSpec(spec.import_path, spec.options, 0))
    model.save(output)
    if details.outlier_indices:
        row_numbers = get_row_numbers(data)[list(details.outlier_indices)].tolist()
        print(f"Rows left out as outliers: {', '.join(map(str, row_numbers))}.", file=sys.stderr)
    print(
        f"Wrote {output}: {data.target} from {', '.join(model.feature_names_in_)}, in "
        f"{format_count(len(data.y), 'row')} ({format_fit_summary(details.summary)})."
    )


def _check_model_path(path: Path) -> None:
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            load(path)
        except InputError as error:
            raise InputError(f"{path} exists and was not replaced. {error}") from None


def _load_dataset(arguments: Namespace) -> Dataset:
    settings, options = vars(arguments).copy(), ReadOptions.from_settings(vars(arguments))
    table = read_table(Path(arguments.table), [arguments.target], options)
    names = table.columns.tolist()
    is_failed, target_index = find_failed_rows(table), find_column(arguments.target, names)
    # The scores of `suggest`, and what runs.csv records after a run, are not inputs.
    results = [
        prefix + name
        for prefix in ("", "predicted_")
        if prefix + SCORE_NAMES[-1] in table
        for name in SCORE_NAMES
    ][-len(SCORE_NAMES) :]
    if tuple(names[-len(STATUS_COLUMNS) :]) == STATUS_COLUMNS:
        results += names[target_index + 1 :]
    if is_failed.any():
        results += ["status", *(name for name in names if _is_empty(table[name][is_failed]))]
    kept_names = {names[find_column(name, names)] for name in arguments.keep or []}
    results = [name for name in names if name in set(results) - {*kept_names, names[target_index]}]
    if results:
        options.notes.append(f"Left out as results of a run: {', '.join(results)}.")
    settings["ignore"] = [*(arguments.ignore or []), *results]
    data = make_dataset(table[~is_failed], settings, options, MIN_ROW_COUNT)
    if not is_failed.any():
        return data
    data.notes.append(f"Failed runs, which mark where not to suggest: {is_failed.sum():,}.")
    return replace(data, failed_X=TableConverter(data.columns).to_matrix(table[is_failed], options))


def _is_empty(cells: pd.Series) -> bool:
    return get_text(cells).empty
