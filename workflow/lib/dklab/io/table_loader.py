"""Loading a user's file as a dataset."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dklab.data.dataset import MAX_LEVEL_COUNT, Column, Dataset, get_level_names
from dklab.data.splits import MIN_ROW_COUNT
from dklab.io.cells import get_text, is_binary_or_nested, reject_cells
from dklab.io.column_names import find_column
from dklab.io.columns import TableConverter, factorize_categories, infer_column
from dklab.io.limits import IN_MEMORY_LIMITS
from dklab.io.options import ReadOptions
from dklab.io.readers import read_chunks
from dklab.io.screening import find_totals_row, inspect_column
from dklab.io.times import parse_durations
from dklab.utils.errors import InputError

__all__ = ["load_table", "make_dataset", "read_table"]

SUMMARY_LABEL = r"(?i:(?:grand |sub)?totals?|sum|average|mean):?"
BOOLEAN_SPELLINGS = (("false", "true"), ("no", "yes"))


def load_table(path: Path, settings: Mapping[str, Any]) -> Dataset:
    """Read a table as a study's config describes it; config/README.md lists the settings."""
    options = ReadOptions.from_settings(settings)
    return make_dataset(read_table(path, [settings["target"]], options), settings, options)


def read_table(path: Path, expected_names: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    """Return a file's raw cells, indexed by its row numbers."""
    if not (chunks := list(read_chunks(path, expected_names, options, IN_MEMORY_LIMITS))):
        raise InputError(f"{path} has a header but no rows.")
    return pd.concat(chunks)


def make_dataset(
    table: pd.DataFrame,
    settings: Mapping[str, Any],
    options: ReadOptions,
    min_row_count: int = MIN_ROW_COUNT,
) -> Dataset:
    all_names, notes = table.columns.tolist(), options.notes

    def resolve_name(name: str) -> str:
        return all_names[find_column(name, all_names)]

    target = resolve_name(settings["target"])
    ignore, keep, categorical = (
        set(map(resolve_name, settings.get(key) or [])) for key in ("ignore", "keep", "categorical")
    )
    scheme: Any = next((key for key in ("fold", "group", "time") if settings.get(key)), "random")
    split_name = None if scheme == "random" else resolve_name(settings[scheme])
    if split_name == target:
        raise InputError(f"Column {target!r} cannot be both the target and the {scheme}.")
    table = _select_rows_with_target(table, target, notes, min_row_count)
    _reject_summary_row(table)
    if table.columns[0] not in categorical:
        _reject_commented_rows(table.iloc[:, 0])
    table[target] = _convert_target(table[target], options)

    unused = {target, *ignore, *([] if scheme == "time" else [split_name])}
    columns = [
        infer_column(table[name], options, name in categorical)
        for name in table.columns
        if name not in unused and (name in keep or _is_usable(table[name], notes))
    ]
    all_columns = [*columns, Column(name=target, kind="number")]
    matrix = TableConverter(all_columns).to_matrix(table, options)
    if totals := find_totals_row(matrix, all_columns):
        reject_cells(
            table[totals[1]].iloc[[totals[0]]],
            "is the sum of its column, so the row holds totals, not data. Delete that row.",
        )
    labels = None if split_name is None else _make_split_labels(table[split_name], scheme, options)
    row_numbers = table.index.to_numpy(np.int64)
    del table  # the text takes more memory than the matrix

    y = matrix[:, -1].copy()
    if np.ptp(y) == 0:
        raise InputError(f"The target {target!r} is {y[0]:g} in every row: nothing to predict.")
    indices = _select_inputs(matrix, columns, keep, notes)
    return Dataset(
        X=np.ascontiguousarray(
            matrix[:, :-1] if len(indices) == len(columns) else matrix[:, indices]
        ),
        y=y,
        columns=[columns[index] for index in indices],
        target=target,
        scheme=scheme,
        labels=labels,
        notes=notes,
        row_numbers=row_numbers,
    )


def _select_rows_with_target(
    table: pd.DataFrame, target: str, notes: list[str], min_row_count: int
) -> pd.DataFrame:
    row_numbers = get_text(table[target]).index
    if len(row_numbers) < min_row_count:
        raise InputError(
            f"Only {len(row_numbers)} rows have a value for {target!r}; "
            f"this command needs {min_row_count}."
        )
    if dropped_count := len(table) - len(row_numbers):
        notes.append(f"Rows left out because they have no {target!r}: {dropped_count:,}.")
        return table.loc[row_numbers]
    return table


def _reject_summary_row(table: pd.DataFrame) -> None:
    """Reject a last row whose first cell is a label such as Total or Average."""
    last_row = table.iloc[-1:].astype(object).iloc[0].dropna().map(str).str.strip()
    for name, cell in last_row[last_row != ""].iloc[:1].items():
        if re.fullmatch(SUMMARY_LABEL, cell) and (get_text(table[name]) == cell).sum() == 1:
            reject_cells(table[name].iloc[-1:], "marks a summary, not data. Delete that row.")


def _reject_commented_rows(first_column: pd.Series) -> None:
    if pd.api.types.is_numeric_dtype(first_column) or is_binary_or_nested(first_column):
        return
    text = get_text(first_column)
    if 2 * (is_commented := text.str.startswith("#")).sum() < len(text):
        reject_cells(
            text[is_commented],
            "starts with #, so the row may be commented out. Delete the row or the #; "
            "if it is a category, name the column with --categorical.",
        )


def _convert_target(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Convert times to hours and Booleans to 0 and 1; reject any other non-numeric target."""
    column = infer_column(cells, options)
    if column.get("format") == "duration":
        options.notes.append(f"The target {cells.name!r} is a time, and was converted to hours.")
        return pd.Series(parse_durations(cells), cells.index)
    if column["kind"] == "number":
        return cells
    text = get_text(cells)
    for false, true in BOOLEAN_SPELLINGS:
        if text.str.lower().isin((false, true)).all():
            options.notes.append(f"The target {cells.name!r} is 1 for {true} and 0 for {false}.")
            return (text.str.lower() == true).astype(float)
    advice = " An array needs a simulator's study, which takes a table as `initial_runs`."
    raise InputError(
        f"Row {text.index[0]}, column {cells.name!r}: {text.iloc[0][:60]!r} is not a number, "
        f"and the target must be one.{advice * text.iloc[0].startswith('[')}"
    )


def _is_usable(cells: pd.Series, notes: list[str]) -> bool:
    if is_binary_or_nested(cells):
        notes.append(f"Column {cells.name!r} was left out: it holds binary or nested values.")
        return False
    if str(cells.name).startswith("Unnamed: ") and 2 * (count := len(get_text(cells))) < len(cells):
        if count:
            notes.append(f"Column {cells.name!r} was left out: it has no name and is mostly empty.")
        return False
    return True


def _select_inputs(
    matrix: np.ndarray, columns: list[Column], keep: set[str], notes: list[str]
) -> list[int]:
    """Return the indices of the columns that pass screening. The target is the matrix's last."""
    indices = []
    for index, column in enumerate(columns):
        values, name = matrix[:, index], column["name"]
        is_only_input = len(columns) == 1
        finding = (
            None if name in keep else inspect_column(column, values, matrix[:, -1], is_only_input)
        )
        if finding and finding.is_certain:
            notes.append(
                f"Column {name!r} was left out: it {finding.description}. (--keep uses it anyway.)"
            )
            continue
        indices.append(index)
        if finding:
            notes.append(f"Column {name!r} {finding.description}. (--ignore leaves it out.)")
        if (level_count := len(column.get("levels", ()))) > MAX_LEVEL_COUNT:
            notes.append(
                f"Column {name!r} was read as {level_count:,} categories, such as "
                f"{get_level_names(column)[level_count // 2][:30]!r}."
            )
        if missing_count := np.isnan(values).sum():
            notes.append(f"Column {name!r} is missing in {missing_count:,} of the rows.")
    if not indices:
        raise InputError(" ".join(["No input columns are left.", *notes]))
    return indices


def _make_split_labels(cells: pd.Series, scheme: str, options: ReadOptions) -> np.ndarray:
    """Number the folds, groups or times from 0, in their natural order."""
    if scheme == "time":
        column = infer_column(cells, options)
        if column["kind"] == "category":
            reject_cells(cells[:1], "is neither a date nor a number, so it cannot order the rows.")
        values = pd.Series(TableConverter([column]).to_matrix(cells.to_frame(), options)[:, 0])
    else:
        codes, spellings = factorize_categories(
            get_text(cells, keep_words=True).reindex(cells.index)
        )
        labels = pd.Series(spellings, dtype="str")
        if labels.str.fullmatch(r"\d{1,9}").all():
            labels = labels.astype(int)
        values = labels.reindex(codes)
    reject_cells(cells[values.isna().to_numpy()], f"is missing, but every row needs its {scheme}.")
    return pd.factorize(values, sort=True)[0]
