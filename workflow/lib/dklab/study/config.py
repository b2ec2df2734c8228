"""A validated study config. config/README.md documents each field under the same name."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dklab.estimators.registry import ModelSpec
from dklab.simulation.active_config import ActiveConfig
from dklab.simulation.spec import SimulatorSpec

__all__ = [
    "MAX_FIT_COUNT",
    "BuiltInConfig",
    "CalibrationConfig",
    "ProblemConfig",
    "SimulatorConfig",
    "StudyConfig",
    "TableConfig",
]

MAX_FIT_COUNT = 200_000


@dataclass(frozen=True)
class ProblemConfig:
    name: str
    seeds: list[int]
    folds: int | str


@dataclass(frozen=True)
class BuiltInConfig(ProblemConfig):
    pass


@dataclass(frozen=True)
class TableConfig(ProblemConfig):
    path: Path
    target: str
    read_settings: dict[str, Any]  # the argument of `load_table`
    sizes: list[int] | str
    refit: bool


@dataclass(frozen=True)
class SimulatorConfig(ProblemConfig):
    path: Path
    target: str
    sizes: list[int]
    run_settings: dict[str, Any]  # the argument of `SimulatorSpec.from_config`
    max_failure_fraction: float = 0

    @cached_property
    def spec(self) -> SimulatorSpec:
        return SimulatorSpec.from_config(self.run_settings)


@dataclass(frozen=True)
class CalibrationConfig:
    """An entry of `problems` that has `observed`."""

    path: Path
    targets: dict[str, str]  # by the name of the target's problem


@dataclass(frozen=True)
class StudyConfig:
    """A whole study, with one problem for each target.

    Attributes
    ----------
    models : None for `auto`
    calibrations : by the entry's name
    settings : the config as the user wrote it, with defaults, for the report
    """

    name: str
    problems: list[ProblemConfig]
    models: dict[str, ModelSpec] | None
    modes: list[str]
    model_settings: dict[str, dict[str, Any]]
    feature_net: dict[str, Any]
    active: ActiveConfig | None
    calibrations: dict[str, CalibrationConfig]
    device: str
    settings: dict[str, Any]

    def get_loop_calibration(self, problem: str) -> CalibrationConfig | None:
        """Return the calibration for which the problem's active loop chooses runs, if any."""
        if not self.active or self.active.goal != "calibrate":
            return None
        return next(each for each in self.calibrations.values() if problem in each.targets)
