"""The one rule that tells accidental duplicates from replicates.

Rows with equal inputs form a cell, and rows of a cell with equal targets form a tie. A tie is a
set of replicates if independent observations could have produced it; otherwise it is one
observation that was copied. docs/method.md states the rule for users.
"""

import numpy as np

from dklab.data.dataset import Dataset

__all__ = ["assign_row_ids", "describe_duplicates", "find_observation_ids"]

EQUALITY_TOLERANCE = 1e-9  # relative to a column's range
MIN_MIXED_CELL_SHARE = 0.1  # of the number that a shuffled target would give
MAX_COARSE_GAP = 3  # in steps of the target's resolution
MIN_ATOM_CELL_COUNT = 3
MIN_GRID_MULTIPLICITY = 10
MAX_DISCRETE_LEVEL_COUNT = 12


def find_observation_ids(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Number the rows from 0, so that only the copies of one observation share a number."""
    cells = assign_row_ids(X)
    if cells.max() == len(y) - 1:
        return cells
    levels = _rank_values(y)
    _, first_rows, ties, multiplicities = np.unique(
        cells * len(y) + levels, return_index=True, return_inverse=True, return_counts=True
    )
    # A table that was concatenated with itself repeats even its replicates.
    divisor = np.gcd.reduce(multiplicities)
    is_concatenated = len(multiplicities) >= 10 and np.mean(multiplicities == divisor) > 0.5
    copy_count = divisor if is_concatenated else 1
    is_replicate = _find_replicate_ties(
        X[first_rows], y[first_rows], cells[first_rows], multiplicities // copy_count
    )
    positions = np.empty(len(y), int)
    positions[np.argsort(ties, kind="stable")] = np.arange(len(y))
    positions -= (np.cumsum(multiplicities) - multiplicities)[ties]
    repeats = positions % (multiplicities // copy_count)[ties] * is_replicate[ties]
    return np.unique(ties * len(y) + repeats, return_inverse=True)[1]


def describe_duplicates(dataset: Dataset) -> list[str]:
    """Return the note on duplicate rows for a study's reader, if there are any."""
    count = len(dataset.y) - find_observation_ids(dataset.X, dataset.y).max() - 1
    note = f"Rows that duplicate another: {count:,}. No fit sees a duplicate of a test row."
    return [note] if count else []


def assign_row_ids(X: np.ndarray) -> np.ndarray:
    """Number the distinct rows from 0, in lexicographic order. NaN equals NaN."""
    ids = np.zeros(len(X), int)
    for values in X.T:
        ids = np.unique(ids * len(X) + _rank_values(values), return_inverse=True)[1]
        if ids.max() == len(X) - 1:
            break
    return ids


def _rank_values(values: np.ndarray) -> np.ndarray:
    """Return dense ranks, in which values that differ only by rounding are equal."""
    distinct, ranks = np.unique(values, return_inverse=True)
    # The central range, so that one gross value cannot make all others equal.
    central = distinct[len(distinct) // 10 : len(distinct) - len(distinct) // 10]
    tolerance = EQUALITY_TOLERANCE * (np.fmax.reduce(central) - central[0])
    return np.cumsum(np.hstack([False, ~(np.diff(distinct) <= tolerance)]))[ranks]


def _find_replicate_ties(
    X: np.ndarray, y: np.ndarray, cells: np.ndarray, multiplicities: np.ndarray
) -> np.ndarray:
    """Decide for each tie, given one row of each, sorted by cell and then by target."""
    if multiplicities.mean() >= MIN_GRID_MULTIPLICITY and _is_filled_grid(X, cells.max() + 1):
        return np.ones(len(y), bool)
    levels = _rank_values(y)
    cell_sizes = np.bincount(cells, multiplicities)
    agreement = np.square(np.bincount(levels, multiplicities) / multiplicities.sum()).sum()
    expected_mixed_count = np.sum(1 - agreement ** (cell_sizes - 1))
    if np.sum(np.bincount(cells) > 1) <= MIN_MIXED_CELL_SHARE * expected_mixed_count:
        return np.zeros(len(y), bool)  # repeated inputs (almost) never give another target
    resolution = np.diff(y[np.unique(levels, return_index=True)[1]]).min()
    if np.median(np.diff(y)[np.diff(cells) == 0]) <= MAX_COARSE_GAP * resolution:
        return np.ones(len(y), bool)
    is_atom = np.bincount(levels)[levels] >= MIN_ATOM_CELL_COUNT
    # Copying makes a few small ties. Where most rows are tied, the target is discrete in a cell.
    return is_atom | (multiplicities[~is_atom].sum() > 2.5 * np.sum(~is_atom))


def _is_filled_grid(X: np.ndarray, cell_count: int) -> bool:
    """Whether the inputs have so few combinations that rows must repeat."""
    log_size = 0.0
    for values in X.T:
        distinct = np.unique(values)
        if len(distinct) <= MAX_DISCRETE_LEVEL_COUNT:
            log_size += np.log(len(distinct))
        else:
            gaps = np.diff(distinct)
            log_size += np.log1p(np.nansum(gaps) / np.nanmin(gaps))
    return bool(log_size <= np.log(4 * cell_count))
