"""One run of a simulator, and files of runs."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

lazy import numpy as np

from dklab.simulation.input_space import Point
from dklab.utils.atomic_write import write_atomically

__all__ = ["STATUS_COLUMNS", "Run", "read_runs", "write_runs"]

STATUS_COLUMNS = ("status", "error", "seconds")  # the last of runs.csv


@dataclass(frozen=True)
class Run:
    """One call of a simulator.

    Attributes
    ----------
    result : a number, a list, or a dict of numbers, text and lists; None if nothing was returned
    error : why the run failed, as a predicate such as "raised ValueError: ..."
    seconds : None for an imported run
    finished_at : seconds since the epoch
    dependency_id : names the run's `Dependencies` in the store
    supersedes : whether it replaces an earlier successful run of the point, as a forced run does
    is_initial : whether it comes from the user's table of `initial_runs`, and not from the store
    """

    point: Point
    result: float | list[Any] | dict[str, Any] | None
    error: str | None = None
    seconds: float | None = None
    finished_at: float = 0
    dependency_id: str = ""
    supersedes: bool = False
    is_initial: bool = False

    def get_output(self, target: str, default: Any = None) -> Any:
        return self.result.get(target, default) if isinstance(self.result, dict) else self.result

    def get_value(self, target: str) -> Any:
        """Return the target as a finite number or a flat array of them, or else None."""
        value = self.get_output(target)
        try:
            if isinstance(value, list):
                array = np.array(value, float).ravel()
                return array if array.size and np.isfinite(array).all() else None
            return number if math.isfinite(number := float(value)) else None
        except TypeError, ValueError:
            return None

    def check_target(self, target: str) -> Self:
        """Mark the run as failed if `target` is None, or is or contains NaN or infinity.

        A missing key or a value of another type is more likely a mistake in the config, which is
        no reason to run the simulator again.
        """
        value = 0.0 if self.error else self.get_output(target, 0.0)
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            return replace(self, error=f"returned {value} for {target!r}, not a finite number")
        with suppress(TypeError, ValueError):
            if isinstance(value, list) and not np.isfinite(np.array(value, float)).all():
                return replace(self, error=f"returned an array with NaN or infinity for {target!r}")
        return self

    def to_json_line(self) -> str:
        return json.dumps(vars(self)) + "\n"


def write_runs(path: Path | str, runs: Iterable[Run]) -> None:
    write_atomically(Path(path), "".join(run.to_json_line() for run in runs))


def read_runs(paths: Iterable[Path | str]) -> list[Run]:
    lines = (line for path in paths for line in Path(path).read_bytes().splitlines())
    return [Run(**json.loads(line)) for line in lines]
