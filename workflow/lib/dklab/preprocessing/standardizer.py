"""Standardization, with no absolute threshold that could take a small signal for none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

__all__ = ["Standardizer"]

MAX_DISTANCE = 1e9  # in sds; keeps squared distances finite


class Standardizer(NamedTuple):
    center: np.ndarray
    spread: np.ndarray
    is_varying: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Standardizer:
        """Scale along the first axis by the mean and the population sd."""
        low, high = values.min(0), values.max(0)
        magnitude = np.maximum(np.abs(low), np.abs(high))
        is_varying = high - low > 8 * np.spacing(magnitude)  # by more than rounding
        width = np.where(is_varying, high - low, np.where(magnitude > 0, magnitude, 1))
        unit = values - low
        unit /= width  # so that no square overflows or vanishes
        mean = unit.mean(0)
        unit -= mean
        std = np.sqrt(np.square(unit, out=unit).mean(0))
        center, spread = low + width * mean, width * np.where(is_varying, std, 1)
        return cls(np.asarray(center), np.asarray(spread), np.asarray(is_varying))

    @property
    def zero(self) -> float:
        """The standardized value of 0, for a single column."""
        return float(-self.center / self.spread)

    def transform(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """A column that was constant maps to 0, whatever it holds later."""
        scaled = np.subtract(values, self.center, out=out)
        scaled *= self.is_varying / self.spread
        return scaled.clip(-MAX_DISTANCE, MAX_DISTANCE, out=scaled)

    def to_state_list(self) -> list[np.ndarray]:
        return [self.center, self.spread, self.is_varying]

    @classmethod
    def from_state_list(cls, state: Sequence[np.ndarray]) -> Standardizer:
        return cls(center=state[0], spread=state[1], is_varying=state[2])
