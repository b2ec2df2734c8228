"""A problem whose function is known: fresh training and test rows for every seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dklab.data.dataset import Dataset, make_number_columns

__all__ = ["Design", "SyntheticProblem", "compute_wave", "make_grid"]

Function = Callable[[np.ndarray], np.ndarray]
# Training inputs, test inputs and training noise.
Design = tuple[np.ndarray, np.ndarray, np.ndarray]
TEST_ROW_COUNT = 1000


def compute_wave(u: np.ndarray) -> np.ndarray:
    """The smooth curve that the warped problems hide behind a change of coordinates."""
    return np.sin(u) + 0.2 * u


def make_grid(bounds: Sequence[tuple[float, float]], point_count: int) -> np.ndarray:
    """Evenly spaced points in a box, with the first input changing fastest."""
    axes = np.meshgrid(*(np.linspace(low, high, point_count) for low, high in bounds))
    return np.column_stack([axis.ravel() for axis in axes])


@dataclass(frozen=True)
class SyntheticProblem:
    """A function, its domain, and how it is observed.

    Attributes
    ----------
    design : replaces uniform draws from the box
    teacher : the hidden coordinate, which only the oracle models are given
    published_models : the published models for this problem, with any settings particular to it
    views : points on which figures draw the fitted surfaces
    """

    description: str
    truth: Function
    bounds: Sequence[tuple[float, float]]
    train_row_count: int
    noise_std: float
    names: Sequence[str] = ()
    design: Callable[[np.random.Generator], Design] | None = None
    teacher: Function | None = None
    published_models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    views: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def input_names(self) -> list[str]:
        return list(self.names) or [f"x{index}" for index in range(len(self.bounds))]

    def make_dataset(self, seed: int) -> Dataset:
        rng = np.random.default_rng(seed)
        train, test, noise = (self.design or self._draw_uniform_design)(rng)
        # A stream of its own leaves the published draws as they are.
        test_noise = np.random.default_rng([seed, 1]).normal(0, self.noise_std, len(test))
        X = np.vstack([train, test])
        truth = self.truth(X)
        return Dataset(
            X=X,
            y=truth + np.concatenate([noise, test_noise]),
            columns=make_number_columns(self.input_names),
            scheme="holdout",
            labels=np.repeat([1, 0], [len(train), len(test)]),  # the test rows are fold 0
            truth=truth,
            views=dict(self.views) if seed == 0 else {},
        )

    def _draw_uniform_design(self, rng: np.random.Generator) -> Design:
        low, high = np.transpose(self.bounds)
        X = rng.uniform(low, high, (self.train_row_count + TEST_ROW_COUNT, len(low)))
        return (
            X[: self.train_row_count],
            X[self.train_row_count :],
            rng.normal(0, self.noise_std, self.train_row_count),
        )
