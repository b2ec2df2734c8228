"""What is known about the inputs before the data: their space, and where runs fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dklab.analysis.calibration.emulator import Emulator
from dklab.analysis.run_history import match_rows
from dklab.simulation.constraints import format_constraints
from dklab.simulation.input_space import Input, InputSpace
from dklab.utils.errors import InputError
from dklab.utils.records import encode_record

__all__ = ["Prior"]

# Past this probability of failure, the surrogate's fit to the data is an extrapolation.
MAX_RISK = 0.9
DRAW_COUNT, MAX_DRAW_COUNT = 4096, 2**21


@dataclass(frozen=True)
class Prior:
    """A *unit point* has a uniform coordinate for each input that is not fixed.

    Attributes
    ----------
    distributions : by input name, frozen SciPy distributions; other inputs are uniform on their
        scale, as in a design
    """

    space: InputSpace
    emulators: Sequence[Emulator]
    distributions: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.free_indices:
            raise InputError("Every input is fixed, so there is nothing to calibrate.")
        for name, distribution in self.distributions.items():
            each = self.space.inputs[self.space.names.index(name)]
            if each.values or not all(hasattr(distribution, key) for key in ("cdf", "ppf")):
                raise InputError(
                    f"priors[{name!r}] must be a frozen SciPy distribution of a numeric input."
                )
            if each.low < each.high and not np.ptp(self._get_cdf_range(each)) > 1e-10:
                raise InputError(f"priors[{name!r}] has no mass from {each.low} to {each.high}.")

    @cached_property
    def free_indices(self) -> list[int]:
        return [index for index, each in enumerate(self.space.inputs) if each.low < each.high]

    @property
    def free_inputs(self) -> list[Input]:
        return [self.space.inputs[index] for index in self.free_indices]

    def to_rows(self, unit_points: np.ndarray) -> np.ndarray:
        rows = np.tile([each.low for each in self.space.inputs], (len(unit_points), 1))
        for index, unit_values in zip(self.free_indices, unit_points.T, strict=True):
            rows[:, index] = self.scale_from_unit(self.space.inputs[index], unit_values)
        return rows

    def scale_from_unit(self, each: Input, unit_values: np.ndarray) -> np.ndarray:
        if each.name not in self.distributions:
            return each.scale_from_unit(unit_values)
        low, high = self._get_cdf_range(each)
        values = self.distributions[each.name].ppf(low + (high - low) * unit_values)
        return (values.round() if each.is_integer else values).clip(each.low, each.high)

    def predict_risk(self, rows: np.ndarray) -> np.ndarray:
        """Return the probability that a run fails, for the target most likely to."""
        risks = np.zeros(len(rows))
        for emulator in self._failure_emulators:
            history, matrix = emulator.history, emulator.convert_rows(rows).matrix
            assert history is not None and history.classifier is not None
            risks = np.maximum(risks, history.classifier.predict_probability(matrix))
            risks[match_rows(matrix, history.failed_rows)] = 1
        return risks

    def compute_log_weight(self, rows: np.ndarray) -> np.ndarray:
        """Return the log probability that a run succeeds; -inf at a row that is excluded."""
        risks, is_feasible = np.ones(len(rows)), self.space.satisfies_constraints(rows)
        risks[is_feasible] = self.predict_risk(rows[is_feasible])
        return np.where(risks <= MAX_RISK, np.log1p(-risks.clip(max=MAX_RISK)), -np.inf)

    def draw_unit_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw points, given that their runs succeed."""
        points = np.zeros((0, len(self.free_indices)))
        for _ in range(MAX_DRAW_COUNT // DRAW_COUNT):
            draws = rng.random((DRAW_COUNT, points.shape[1]))
            is_allowed = -rng.exponential(size=DRAW_COUNT) < self.compute_log_weight(
                self.to_rows(draws)
            )
            if len(points := np.vstack([points, draws[is_allowed]])) >= count:
                break
        if not len(points):
            raise InputError(
                f"None of {MAX_DRAW_COUNT:,} points in the ranges of {', '.join(self.space.names)} "
                f"satisfies the constraints {format_constraints(self.space.constraints)} and is "
                "expected to run without failure."
            )
        return np.resize(points, (count, points.shape[1]))

    @cached_property
    def _failure_emulators(self) -> list[Emulator]:
        """The targets of one simulator usually share their classifier."""
        emulators = {
            encode_record(each.history.classifier): each
            for each in self.emulators
            if each.history and each.history.classifier
        }
        return list(emulators.values())

    def _get_cdf_range(self, each: Input) -> np.ndarray:
        margin = 0.5 * each.is_integer
        return self.distributions[each.name].cdf([each.low - margin, each.high + margin])
