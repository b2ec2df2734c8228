"""Encoding a table's columns as numeric features, fitted on the training rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dklab.data.dataset import MAX_LEVEL_COUNT, Column
from dklab.data.duplicates import find_observation_ids
from dklab.preprocessing.target_encoding import LevelStatistics, make_encoding_splits
from dklab.utils.arrays import Array, get_namespace
from dklab.utils.errors import InputError

__all__ = ["ColumnEncoding", "Encoder"]

PERIODS = (1.0, 7.0, 365.2425)  # in days
MIN_INDICATOR_ROW_COUNT = 8  # of a level, in a column that has target encoding


@dataclass(frozen=True)
class ColumnEncoding:
    """An indicator for each of `levels`, or else the value with its phase in each of `periods`.

    The other levels of a column with many are described by `statistics`. With `is_log`, the
    feature is the value's logarithm.
    """

    has_missing_indicator: bool
    levels: list[float] | None = None
    fill_value: float = 0.0
    periods: Sequence[float] = ()
    statistics: LevelStatistics | None = None
    is_log: bool = False

    @classmethod
    def fit(cls, values: np.ndarray, column: Column, y: np.ndarray) -> ColumnEncoding:
        known, kind = values[~np.isnan(values)], column["kind"]
        has_missing = len(known) < len(values)
        if kind == "category":
            levels, counts = np.unique(known, return_counts=True)
            if len(levels) <= MAX_LEVEL_COUNT:
                return cls(has_missing, levels=levels.tolist())
            order = np.argsort(-counts, kind="stable")[:MAX_LEVEL_COUNT]
            frequent_levels = np.sort(levels[order[counts[order] >= MIN_INDICATOR_ROW_COUNT]])
            statistics = LevelStatistics.fit(values, y)
            return cls(has_missing, levels=frequent_levels.tolist(), statistics=statistics)
        if not len(known):
            return cls(has_missing)
        # A period is used if the dates span two of it and fall at several phases.
        periods = [
            days
            for days in (PERIODS if kind == "date" else ())
            if np.ptp(known) >= 2 * days and len(np.unique(np.round(known % days / days * 12))) > 2
        ]
        is_log = column.get("scale") == "log"
        return cls(has_missing, fill_value=float(np.median(known)), periods=periods, is_log=is_log)

    def encode_numbers(self, values: Array) -> list[Array]:
        """Return the features of a column that has no levels, from an array or a tensor."""
        xp = get_namespace(values)
        filled = xp.where(xp.isnan(values), self.fill_value, values)
        if self.is_log:  # a graph cannot raise an error, so it gives NaN
            filled = (
                _compute_log(filled) if xp is np else xp.where(filled > 0, filled, np.nan).log()
            )
        angles = [2 * np.pi * filled / days for days in self.periods]
        return [filled, *map(xp.sin, angles), *map(xp.cos, angles)]

    def encode_statistics(self, values: np.ndarray, statistics: LevelStatistics) -> np.ndarray:
        # Beside its indicator, a level's out-of-fold mean would reveal the fold's own targets.
        return statistics.transform(np.where(np.isin(values, self.levels or []), np.nan, values))

    def get_feature_names(self, column: Column) -> list[str]:
        name = column["name"]
        if self.levels is not None:
            labels = column.get("levels", [])
            names = [f"{name} = {labels[int(level)]}" for level in self.levels]
        else:
            names = [name, *(f"{name} ({days:.0f}-day cycle)" for days in [*self.periods] * 2)]
        if self.statistics is not None:
            names += [name, f"{name} (frequency)"]
        return names + [f"{name} (missing)"] * self.has_missing_indicator

    def to_state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"flag_missing": self.has_missing_indicator}
        if self.statistics is not None:
            state["statistics"] = self.statistics.to_state_dict()
        if self.levels is not None:
            return state | {"levels": self.levels}
        return state | {
            "fill": self.fill_value,
            "cycles": list(self.periods),
            "is_log": self.is_log,
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> ColumnEncoding:
        if "levels" not in state:
            return cls(
                state["flag_missing"],
                fill_value=state["fill"],
                periods=state["cycles"],
                is_log=state.get("is_log", False),
            )
        statistics = state.get("statistics")
        statistics = statistics and LevelStatistics.from_state_dict(statistics)
        return cls(state["flag_missing"], levels=state["levels"], statistics=statistics)


@dataclass(frozen=True)
class Encoder:
    encodings: list[ColumnEncoding]

    @classmethod
    def fit_transform(
        cls,
        X: np.ndarray,
        columns: Sequence[Column],
        y: np.ndarray,
        groups: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> tuple[Encoder, np.ndarray]:
        """Return the encoder, and the features to train on.

        These differ from `transform(X)` in being cross-fitted: a row's features depend on no
        target of its own, of its duplicates, of its group, or of its time or a later one.
        """
        pairs = zip(X.T, columns, strict=True)
        encoder = cls([ColumnEncoding.fit(values, column, y) for values, column in pairs])
        indices = [i for i, encoding in enumerate(encoder.encodings) if encoding.statistics]
        if not indices:
            return encoder, encoder.transform(X)
        order = np.arange(len(y)) if times is None else np.argsort(times, kind="stable")
        ids = find_observation_ids(X, y)
        distinct = order[np.unique(ids[order], return_index=True)[1]]
        labels = (None if values is None else values[distinct] for values in (groups, times))
        splits = list(make_encoding_splits(len(distinct), *labels))
        cross_fitted = {}
        for index in indices:
            encoding, values = encoder.encodings[index], X[distinct, index]
            features = np.empty((len(distinct), 2))
            for source, encoded in splits:
                statistics = LevelStatistics.fit(values[source], y[distinct[source]])
                features[encoded] = encoding.encode_statistics(values[encoded], statistics)
            cross_fitted[index] = features[ids]
            statistics = LevelStatistics.fit(values, y[distinct])
            encoder.encodings[index] = replace(encoding, statistics=statistics)
        return encoder, encoder._encode_columns(X, cross_fitted)

    @cached_property
    def is_identity(self) -> bool:
        """Whether the features are the columns themselves, where no value is missing."""
        return not any(
            encoding.levels is not None
            or encoding.periods
            or encoding.has_missing_indicator
            or encoding.is_log
            for encoding in self.encodings
        )

    def get_feature_names(self, columns: Sequence[Column]) -> list[str]:
        pairs = zip(self.encodings, columns, strict=True)
        return [name for encoding, column in pairs for name in encoding.get_feature_names(column)]

    def transform(self, X: np.ndarray) -> np.ndarray:
        if self.is_identity and not np.isnan(X).any():
            return np.array(X, float, order="C")
        statistics = {
            index: encoding.encode_statistics(X[:, index], encoding.statistics)
            for index, encoding in enumerate(self.encodings)
            if encoding.statistics is not None
        }
        return self._encode_columns(X, statistics)

    def _encode_columns(self, X: np.ndarray, statistics: Mapping[int, np.ndarray]) -> np.ndarray:
        features = []
        for index, (values, encoding) in enumerate(zip(X.T, self.encodings, strict=True)):
            is_missing = np.isnan(values)
            if encoding.levels is not None:
                features += [values == level for level in encoding.levels]
            else:
                features += encoding.encode_numbers(values)
            if index in statistics:
                features += list(statistics[index].T)
            if encoding.has_missing_indicator:
                features.append(is_missing)
        return np.column_stack(features).astype(float, copy=False)

    def compute_vjp(self, X: np.ndarray, feature_gradients: np.ndarray) -> np.ndarray:
        """Map gradients in the features to the columns; NaN for a category or a missing value."""
        if self.is_identity:
            return np.where(np.isnan(X), np.nan, feature_gradients)
        gradients, remaining = np.full(X.shape, np.nan), iter(feature_gradients.T)
        for index, (values, encoding) in enumerate(zip(X.T, self.encodings, strict=True)):
            if encoding.levels is not None:
                feature_count = len(encoding.levels) + 2 * (encoding.statistics is not None)
                derivatives: list[Any] = [np.nan] * feature_count
            else:
                frequencies = [2 * np.pi / days for days in encoding.periods]
                derivatives = [
                    np.where(np.isnan(values), np.nan, 1 / values if encoding.is_log else 1),
                    *(frequency * np.cos(frequency * values) for frequency in frequencies),
                    *(-frequency * np.sin(frequency * values) for frequency in frequencies),
                ]
            derivatives += [0] * encoding.has_missing_indicator
            gradients[:, index] = sum(derivative * next(remaining) for derivative in derivatives)
        return gradients

    def to_state_dict(self) -> dict[str, Any]:
        return {"recipes": [encoding.to_state_dict() for encoding in self.encodings]}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any] | list[Any]) -> Encoder:
        states = state[0] if isinstance(state, list) else state["recipes"]  # format 1 has a list
        return cls(list(map(ColumnEncoding.from_state_dict, states)))


def _compute_log(values: np.ndarray) -> np.ndarray:
    if (smallest := values.min(initial=1)) <= 0:
        raise InputError(f"An input with `scale: log` must be positive, but one is {smallest:g}.")
    return np.log(values)
