"""The observed values of a calibration, from a file, a dataframe or a mapping."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from dklab.io.cells import TEXT_DTYPE, reject_cells
from dklab.io.column_names import find_column, normalize_name
from dklab.io.limits import Limits
from dklab.io.numbers import detect_decimal_mark, parse_numbers
from dklab.io.options import ReadOptions
from dklab.io.readers import read_chunks
from dklab.simulation.digests import hash_json
from dklab.utils.errors import InputError

__all__ = ["Observations", "read_observations"]

COLUMN_NAMES = ("target", "value", "std")
LIMITS = Limits(max_row_count=100_000, max_character_count=50_000_000)
MAX_MAGNITUDE = 1e100  # so that no square overflows
MAX_ASYMMETRY = 1e-3  # of a correlation matrix that was rounded


@dataclass(frozen=True)
class Observations:
    """One entry for each observed number.

    Attributes
    ----------
    positions : indices into a path; -1 where none was given
    correlation : of the errors; None if they are independent
    notes : decisions about the file that the user should see
    """

    targets: list[str]
    positions: np.ndarray
    values: np.ndarray
    stds: np.ndarray
    correlation: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def target_names(self) -> list[str]:
        return list(dict.fromkeys(self.targets))

    def compute_digest(self) -> str:
        """Stored choices of runs are keyed by this, so it covers the numbers alone."""
        arrays = self.positions, self.values, self.stds, self.correlation
        return hash_json([self.targets, *(np.asarray(each).tolist() for each in arrays)])

    def normalize_targets(self, names: Sequence[str]) -> Observations:
        """Spell each target as in `names`, if it differs only in case or spacing."""
        spellings = {normalize_name(name): name for name in (*self.target_names, *names)}
        targets = [t if t in names else spellings[normalize_name(t)] for t in self.targets]
        return replace(self, targets=targets, notes=self.notes.copy())

    def locate_values(self, target: str, value_names: Sequence[str]) -> Observations:
        """Replace each target in `value_names` by `target`, at the name's position."""
        located = self.normalize_targets(value_names)
        indices = pd.Index(value_names).get_indexer(pd.Index(located.targets))
        targets = np.where(indices >= 0, target, self.targets).tolist()
        positions = np.where(indices >= 0, indices, self.positions)
        return replace(located, targets=targets, positions=positions)


def read_observations(observed: Any, options: ReadOptions | None = None) -> Observations:
    """Read a table with the columns target, value and std, or `{target: (value, std)}`."""
    options = options or ReadOptions()
    if isinstance(observed, Observations):
        return observed
    if not isinstance(observed, str | PathLike):
        return _parse_table(_to_dataframe(observed), options)
    chunks = list(read_chunks(Path(observed), COLUMN_NAMES, options, LIMITS))
    try:
        return _parse_table(pd.concat(chunks) if chunks else pd.DataFrame(), options)
    except InputError as error:
        raise InputError(f"In {observed}: {error}") from None


def _to_dataframe(observed: Any) -> pd.DataFrame:
    try:
        if isinstance(observed, Mapping) and not observed.keys() >= set(COLUMN_NAMES):
            rows = [
                (name, entry["value"], entry["std"])
                if isinstance(entry, Mapping)
                else (name, *entry)
                for name, entry in observed.items()
            ]
            table = pd.DataFrame(rows, columns=COLUMN_NAMES)
        elif isinstance(observed, Mapping | list | tuple):
            table = pd.DataFrame(observed)
        else:
            table = nw.from_native(observed, eager_only=True).to_pandas()
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            "observed must be a table with the columns target, value and std, its path, or a "
            f"mapping from each target to (value, std), not {observed!r:.100}."
        ) from error
    table = table.reset_index(drop=table.index.name != "target" or "target" in table)
    return table.set_axis(range(1, len(table) + 1))


def _parse_table(table: pd.DataFrame, options: ReadOptions) -> Observations:
    if not len(table):
        raise InputError("The observed table has no rows.")
    try:
        indices = [find_column(name, table.columns) for name in COLUMN_NAMES]
    except InputError as error:
        raise InputError(f"The columns target, value and std are required. {error}") from None
    cells = table.iloc[:, indices].set_axis(COLUMN_NAMES, axis=1)
    others = table.drop(columns=table.columns[indices])
    cells["target"] = cells["target"].astype(TEXT_DTYPE).str.strip().fillna("")
    reject_cells(cells["target"][cells["target"] == ""], "is missing.")
    other_names = {normalize_name(name): name for name in others}
    cells["position"] = others[other_names["position"]] if "position" in other_names else np.nan
    arrays = cells[["value", "std"]].astype(object).map(_parse_array)
    scalars = cells[["value", "std"]].mask(arrays.notna())
    options.decimal = options.decimal or detect_decimal_mark(
        [scalars["value"], scalars["std"]], options.delimiter
    )
    value_parts, std_parts = (
        [
            np.atleast_1d(array if isinstance(array, np.ndarray) else number)
            for array, number in zip(
                arrays[name], _parse_column(scalars[name], options), strict=True
            )
        ]
        for name in ("value", "std")
    )
    counts = list(map(len, value_parts))
    LIMITS.check_counts(sum(counts))
    is_mismatched = [
        not n or len(std) not in (1, n) for n, std in zip(counts, std_parts, strict=True)
    ]
    reject_cells(cells["std"][is_mismatched], "must be one number, or one for each value.")
    values, stds = (
        np.hstack(value_parts),
        np.hstack(list(map(np.resize, std_parts, counts, strict=True))),
    )
    positions = _parse_column(cells["position"], options).repeat(counts)
    cells = cells.loc[cells.index.repeat(counts)]
    _check_numbers(cells, values, stds, positions)
    targets, positions = list(cells["target"]), np.nan_to_num(positions, nan=-1).astype(int)
    labels = [
        normalize_name(target if position < 0 else f"{target}[{position}]")
        for target, position in zip(targets, positions, strict=True)
    ]
    correlation = _parse_correlation(others, labels, options)
    return Observations(targets, positions, values, stds, correlation, options.notes)


def _parse_array(cell: Any) -> np.ndarray | None:
    """Return None unless the cell holds an array. Runs.csv writes one as JSON."""
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(cell, str) and cell.lstrip().startswith("["):
            cell = json.loads(cell)
        if pd.api.types.is_list_like(cell):
            return np.array(cell, float).ravel()
    return None


def _parse_column(cells: pd.Series, options: ReadOptions) -> np.ndarray:
    try:
        return parse_numbers(cells, options.decimal or ".", options.notes)
    except InputError as error:  # its remedies are those for a table of training rows
        raise InputError(str(error).partition(" Correct it")[0]) from None


def _check_numbers(
    cells: pd.DataFrame, values: np.ndarray, stds: np.ndarray, positions: np.ndarray
) -> None:
    is_percent = cells[["value", "std"]].map(lambda cell: isinstance(cell, str) and "%" in cell)
    for name, is_invalid, reason in (
        ("value", np.isnan(values), "is missing. Delete the row of a value that was not observed."),
        ("std", np.isnan(stds), "is missing. Give the standard error, or 0 for an exact value."),
        ("std", stds < 0, "is negative."),
        ("value", np.abs(values) > MAX_MAGNITUDE, f"is beyond ±{MAX_MAGNITUDE:g}."),
        ("std", stds > MAX_MAGNITUDE, f"exceeds {MAX_MAGNITUDE:g}."),
        (
            "std",
            (is_percent["std"] & ~is_percent["value"]).to_numpy(),
            "could be relative to the value. Write it in the value's units.",
        ),
        (
            "position",
            (positions < 0) | (positions % 1 > 0) | (positions > LIMITS.max_row_count),
            "is not an index into a path, counted from 0.",
        ),
    ):
        reject_cells(cells[name][is_invalid].astype(object).fillna(""), reason)


def _parse_correlation(
    columns: pd.DataFrame, labels: Sequence[str], options: ReadOptions
) -> np.ndarray | None:
    """Read the columns that are named after the observed values. One triangle suffices."""
    names = {normalize_name(name): name for name in columns}
    if names.keys().isdisjoint(labels):
        return None
    if invalid := [
        name for name, count in Counter(labels).items() if count > 1 or name not in names
    ]:
        raise InputError(
            "Columns that are named after targets hold the correlations of the errors. Each value "
            f"then needs its own row and column, and {invalid[0]!r} has not."
        )
    matrix = np.array([_parse_column(columns[names[label]], options) for label in labels])
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    if not (
        np.abs(matrix - matrix.T).max() <= MAX_ASYMMETRY
        and np.allclose(matrix.diagonal(), 1)
        and np.linalg.eigvalsh(matrix := (matrix + matrix.T) / 2)[0] > 1e-10
    ):
        raise InputError(
            "The columns that are named after targets must form a correlation matrix: symmetric, "
            "positive definite, and 1 on the diagonal."
        )
    return matrix
