"""The one form in which every problem reaches the models."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

__all__ = [
    "MAX_LEVEL_COUNT",
    "Column",
    "Dataset",
    "get_level_names",
    "is_declared",
    "make_number_columns",
]

MAX_LEVEL_COUNT = 40  # a category column with more levels gets target encoding
MAX_STORED_POSITION_COUNT = 100


class Column(TypedDict):
    """An input. Its values are numbers, days since 1970 for a date, or indices into `levels`.

    `format` is a date column's format in the training table, such as "%d/%m/%Y". For numbers it
    is "duration" (hours), "range" (midpoints) or "boolean" (0 and 1). File format 1 has none.
    """

    name: str
    kind: Literal["number", "date", "category"]
    levels: NotRequired[list[str]]
    spellings: NotRequired[list[str]]  # the table's own, if `levels` normalized any of them
    format: NotRequired[str]
    range: NotRequired[list[float]]  # this and the following are declared for a simulator's input
    scale: NotRequired[Literal["log"]]
    type: NotRequired[Literal["integer"]]
    values: NotRequired[list[Any]]  # the `levels` in their own types


def get_level_names(column: Column) -> list[str]:
    """Return the categories as the user spells them; none for another kind of column."""
    return column.get("spellings", column.get("levels", []))


def is_declared(columns: Sequence[Column]) -> bool:
    """Whether the columns are a simulator's inputs, and not a table's."""
    return all("range" in column or "values" in column for column in columns)


def make_number_columns(names: list[str]) -> list[Column]:
    return [Column(name=name, kind="number") for name in names]


@dataclass(frozen=True)
class Dataset:
    """All rows of a problem, before any splitting.

    Attributes
    ----------
    X : (rows, columns), NaN where a value is missing
    y : (rows,) observations
    scheme : how rows are split; see `dklab.data.splits`
    labels : (rows,) each row's fold, group or time index, as integers from 0
    truth : (rows,) the noise-free target, where it is known
    views : points on which figures draw the fitted surfaces, by name
    notes : what was done to the user's rows and columns, as sentences
    extras : what a stage that derived X from other inputs has to report
    row_numbers : (rows,) each row's number in the source file, from 1, for messages
    failed_X : (failed runs, columns) the inputs at which a simulator gave no value
    paths : (rows, values) where the target is an array; `y` is then each array's mean
    constraints : inequalities between a simulator's inputs
    """

    X: np.ndarray
    y: np.ndarray
    columns: list[Column]
    target: str = "y"
    scheme: Literal["holdout", "random", "fold", "group", "time"] = "random"
    labels: np.ndarray | None = None
    truth: np.ndarray | None = None
    views: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    row_numbers: np.ndarray | None = None
    failed_X: np.ndarray | None = None
    constraints: list[str] = field(default_factory=list)
    paths: np.ndarray | None = None

    @property
    def targets(self) -> np.ndarray:
        return self.y if self.paths is None else self.paths

    def list_stored_positions(self) -> np.ndarray:
        """The evenly spaced positions of a path whose held-out predictions are stored."""
        assert self.paths is not None
        length = self.paths.shape[1]
        return (
            np.linspace(0, length - 1, min(length, MAX_STORED_POSITION_COUNT)).round().astype(int)
        )
