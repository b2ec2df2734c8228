"""Space-filling designs. Each is a sequence: a larger size extends it and moves no point."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Literal

lazy import numpy as np
lazy from scipy.stats import qmc

from dklab.simulation.constraints import format_constraints
from dklab.simulation.input_space import InputSpace, Point
from dklab.utils.errors import InputError

__all__ = ["Design"]

MAX_CHUNK_POWER = 16
MAX_REJECTED_COUNT = 2**18  # in succession


@dataclass(frozen=True)
class Design:
    kind: Literal["sobol", "halton", "random"] = "sobol"
    seed: int = 0

    def make_points(self, space: InputSpace, indices: Iterable[int]) -> list[Point]:
        """Return the points at `indices`. Stored runs are keyed by these values, bit for bit.

        Where a finite space has too few points, they repeat.
        """
        indices = [int(index) for index in indices]
        rows = self.make_rows(space, max(indices, default=0) + 1)
        return space.to_points(rows.take(indices, axis=0, mode="wrap"))

    def make_rows(self, space: InputSpace, row_count: int) -> np.ndarray:
        """Return the first distinct rows that lie in `space`; fewer if it has no more."""
        rows: dict[bytes, np.ndarray] = {}
        rejected_count = 0
        for chunk in self._iterate_chunks(space):
            previous_count, accepted = len(rows), chunk[space.contains_rows(chunk)] + 0.0
            for index in np.sort(np.unique(accepted, axis=0, return_index=True)[1]):
                rows.setdefault(accepted[index].tobytes(), accepted[index])
            rejected_count = 0 if len(rows) > previous_count else rejected_count + len(chunk)
            if len(rows) >= min(row_count, space.count_points()):
                break
            if rejected_count > MAX_REJECTED_COUNT:
                if rows and space.count_points() < math.inf:
                    break
                raise InputError(
                    f"None of {rejected_count:,} points in the ranges of {', '.join(space.names)} "
                    f"satisfies the constraints {format_constraints(space.constraints)}."
                )
        return np.array(list(rows.values())[:row_count])

    def _iterate_chunks(self, space: InputSpace) -> Iterator[np.ndarray]:
        sampled = InputSpace(space.sampled_inputs or space.inputs)
        rng, input_count = np.random.default_rng(self.seed), len(space.inputs)
        samplers = {"sobol": qmc.Sobol, "halton": qmc.Halton}
        sampler = samplers[self.kind](input_count, rng=rng) if self.kind in samplers else None
        for power in count(7):
            size = 2 ** min(power, MAX_CHUNK_POWER)
            unit_points = sampler.random(size) if sampler else rng.random((size, input_count))
            rows = sampled.scale_from_unit(unit_points)
            for index, (wider, narrower) in enumerate(
                zip(sampled.inputs, space.inputs, strict=True)
            ):
                if wider.values:
                    level_indices = list(map(narrower.to_number, wider.values))
                    rows[:, index] = np.take(level_indices, rows[:, index].astype(int))
            yield rows
