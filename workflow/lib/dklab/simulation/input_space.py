"""A simulator's inputs, and the map between the unit cube and their values.

A *point* is a dict of the user's values. A *row* holds floats: for a category, its index.
A table's category may have the value `MISSING_LEVEL`, which stands for an empty cell.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

lazy import numpy as np

from dklab.simulation.constraints import MISSING_LEVEL, evaluate_constraint
from dklab.utils.errors import InputError
lazy from dklab.data.dataset import MAX_LEVEL_COUNT, Column, get_level_names

__all__ = ["Input", "InputSpace", "Point", "format_point"]

type Point = dict[str, Any]

MAX_INTEGER = 2**53  # rows are float64


def format_point(point: Point, digit_count: int | None = None) -> str:
    """Format a point as keyword arguments, by default at full precision."""
    return ", ".join(
        f"{name}={value:.{digit_count}g}"
        if digit_count and isinstance(value, float)
        else f"{name}={value!r}"
        for name, value in point.items()
    )


@dataclass(frozen=True)
class Input:
    """One input. A category is an integer from `low` to `high` that indexes `values`."""

    name: str
    low: float
    high: float
    is_log: bool = False
    is_integer: bool = False
    values: tuple[Any, ...] = ()

    @classmethod
    def from_config(cls, name: str, entry: Sequence[float] | Mapping[str, Any]) -> Self:
        settings = entry if isinstance(entry, Mapping) else {"range": entry}
        if "values" in settings:
            return cls._from_values(name, settings)
        if "range" not in settings:
            raise InputError(f"Input {name!r} needs a `range` or `values`.")
        low, high = settings["range"]
        is_log, is_integer = settings.get("scale") == "log", settings.get("type") == "integer"
        if not -math.inf < low < high < math.inf:
            requirement = "[low, high] with finite low < high"
        elif is_log and low <= 0:
            requirement = "positive for `scale: log`"
        elif is_integer and (low % 1 or high % 1 or max(-low, high) > MAX_INTEGER):
            requirement = "two integers within ±2**53 for `type: integer`"
        else:
            return cls(name, float(low), float(high), is_log, is_integer)
        raise InputError(f"The range of input {name!r} must be {requirement}, not {[low, high]}.")

    @classmethod
    def _from_values(cls, name: str, settings: Mapping[str, Any]) -> Self:
        if len(settings) > 1:
            raise InputError(f"Input {name!r} has `values`, so it takes no range, scale or type.")
        values = tuple(settings["values"])
        # Tables match categories regardless of case and spacing.
        labels = {" ".join(str(value).split()).lower().removesuffix(".") for value in values}
        if not len(values) == len(set(values)) == len(labels - {""}) <= MAX_LEVEL_COUNT:
            raise InputError(
                f"Input {name!r} takes up to {MAX_LEVEL_COUNT} non-empty values that differ in "
                f"more than case, not {list(values)!r:.200}."
            )
        return cls(name, 0.0, len(values) - 1.0, is_integer=True, values=values)

    @classmethod
    def from_column(cls, column: Column, observed_range: Sequence[float], is_integer: bool) -> Self:
        """Use what a simulator declared, and otherwise what a table's rows show."""
        if column["kind"] == "category":
            values = tuple(column.get("values", get_level_names(column)))
            return cls(column["name"], 0.0, len(values) - 1.0, is_integer=True, values=values)
        if "range" in column:
            is_integer = column.get("type") == "integer"
        low, high = map(float, column.get("range", observed_range))
        return cls(column["name"], low, high, column.get("scale") == "log", is_integer)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        """Invert `dataclasses.asdict`, after a round trip through JSON."""
        return cls(**{**state, "values": tuple(state["values"])})

    @property
    def is_discrete(self) -> bool:
        """Whether it has few enough values to list."""
        return bool(self.values) or (self.is_integer and self.high - self.low < MAX_LEVEL_COUNT)

    def to_column(self) -> Column:
        if self.values:
            levels = list(map(str, self.values))
            return Column(name=self.name, kind="category", levels=levels, values=list(self.values))
        column = Column(name=self.name, kind="number", range=[self.low, self.high])
        if self.is_log:
            column["scale"] = "log"
        if self.is_integer:
            column["type"] = "integer"
        return column

    def scale_from_unit(self, unit_values: np.ndarray) -> np.ndarray:
        low, high = self._get_scaled_range()
        values = low + (high - low) * unit_values
        if self.is_log:
            # The last bits of exp differ between processors, and stored runs are keyed by them.
            values = np.array([float(f"{value:.10g}") for value in np.exp(values)])
        return (np.floor(values + 0.5) if self.is_integer else values).clip(self.low, self.high)

    def scale_to_unit(self, values: np.ndarray) -> np.ndarray:
        low, high = self._get_scaled_range()
        scaled = np.log(values.clip(np.finfo(float).tiny)) if self.is_log else values
        return (scaled - low) / (high - low or 1)

    def contains_values(self, values: np.ndarray) -> np.ndarray:
        is_inside = (self.low <= values) & (values <= self.high)
        return is_inside & (values % 1 == 0) if self.is_integer else is_inside

    def to_value(self, number: float) -> Any:
        if self.values:
            return self.values[int(number)]
        return int(number) if self.is_integer else number

    def to_number(self, value: Any) -> float:
        """Invert `to_value`; -1 for an unknown category."""
        if not self.values:
            return value
        return self.values.index(value) if value in self.values else -1

    def compute_fraction(self, wider: Input) -> float:
        """The fraction of `wider`'s draws that are values of this input; 0 unless it is wider."""
        if self.values or wider.values:
            is_subset = {*map(repr, self.values)} <= {*map(repr, wider.values)}
            return len(self.values) / len(wider.values) if is_subset else 0
        is_same_type = (self.is_log, self.is_integer) == (wider.is_log, wider.is_integer)
        if not (is_same_type and wider.low <= self.low and self.high <= wider.high):
            return 0
        return float(np.ptp(self._get_scaled_range()) / np.ptp(wider._get_scaled_range()))

    def _get_scaled_range(self) -> tuple[float, float]:
        low, high = self.low, self.high
        if self.is_integer:  # so that the ends are as likely as their neighbors
            low, high = low - 0.5, high + 0.5
        return (math.log(low), math.log(high)) if self.is_log else (low, high)


@dataclass(frozen=True)
class InputSpace:
    """The inputs, and the constraints between them.

    Attributes
    ----------
    sampled_inputs : the wider inputs that designs are drawn from, if these were narrowed from
        them; rejecting the points outside keeps the runs that were made
    """

    inputs: tuple[Input, ...]
    constraints: tuple[str, ...] = ()
    sampled_inputs: tuple[Input, ...] = ()

    def __post_init__(self) -> None:
        if self.constraints:
            self.satisfies_constraints(np.zeros((0, len(self.inputs))))

    @classmethod
    def from_config(cls, inputs: Mapping[str, Any], constraints: Sequence[str] = ()) -> Self:
        return cls(
            tuple(map(Input.from_config, inputs, inputs.values(), strict=True)), tuple(constraints)
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.inputs)

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple((each.low, each.high) for each in self.inputs)

    def count_points(self) -> float:
        """Count the distinct points, regardless of the constraints; infinite if continuous."""
        return math.prod(
            each.high - each.low + 1 if each.is_integer or each.low == each.high else math.inf
            for each in self.inputs
        )

    def to_columns(self) -> list[Column]:
        return [each.to_column() for each in self.inputs]

    def scale_from_unit(self, unit_points: np.ndarray) -> np.ndarray:
        return np.column_stack(
            list(map(Input.scale_from_unit, self.inputs, unit_points.T, strict=True))
        )

    def scale_to_unit(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack(list(map(Input.scale_to_unit, self.inputs, rows.T, strict=True)))

    def satisfies_constraints(self, rows: np.ndarray) -> np.ndarray:
        values = dict(zip(self.names, rows.T, strict=True))
        levels = {each.name: each.values for each in self.inputs if each.values}
        masks = [evaluate_constraint(each, values, levels) for each in self.constraints]
        return np.all([np.ones(len(rows), bool), *masks], axis=0)

    def contains_rows(self, rows: np.ndarray) -> np.ndarray:
        is_inside = np.all(
            list(map(Input.contains_values, self.inputs, rows.T, strict=True)), axis=0
        )
        return is_inside & self.satisfies_constraints(rows)

    def to_points(self, rows: np.ndarray) -> list[Point]:
        values = (map(Input.to_value, self.inputs, row, strict=True) for row in rows.tolist())
        return [dict(zip(self.names, row, strict=True)) for row in values]

    def encode_missing_levels(self, matrix: np.ndarray) -> np.ndarray:
        """Convert a model's matrix to rows: NaN becomes the index of `MISSING_LEVEL`, if any."""
        return np.where(np.isnan(matrix), self._get_missing_indices(), matrix)

    def decode_missing_levels(self, rows: np.ndarray) -> np.ndarray:
        """Invert `encode_missing_levels`."""
        return np.where(rows == self._get_missing_indices(), np.nan, rows)

    def _get_missing_indices(self) -> list[float]:
        return [
            each.values.index(MISSING_LEVEL) if MISSING_LEVEL in each.values else math.nan
            for each in self.inputs
        ]

    def to_matrix(self, points: Sequence[Point]) -> np.ndarray:
        rows = [[each.to_number(point[each.name]) for each in self.inputs] for point in points]
        return np.array(rows, dtype=float).reshape(len(points), len(self.inputs))
