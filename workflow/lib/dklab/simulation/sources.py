"""Where an active loop gets its runs: a user's simulator, or a built-in formula."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol
from zlib import crc32

import numpy as np

from dklab.data.dataset import Dataset
from dklab.simulation.active_config import TEST_DESIGN, ActiveConfig
from dklab.simulation.digests import hash_json
from dklab.simulation.initial_runs import read_joint_initial_runs
from dklab.simulation.input_space import InputSpace, Point
from dklab.simulation.runner import SimulatorRunner
from dklab.simulation.runs import Run
from dklab.simulation.tables import make_dataset

__all__ = ["FormulaSource", "RunSource", "SimulatorSource"]


class RunSource(Protocol):
    space: InputSpace
    target: str
    initial_runs: Sequence[Run]

    def start_loop(self, config: ActiveConfig, seed: int) -> None:
        """Prepare for one loop, to which the stored choices then refer."""

    def run_points(self, points: Sequence[Point]) -> list[Run]: ...

    def get_test_data(self) -> Dataset: ...

    def load_choice(self, runs: Sequence[Run], is_test: bool) -> list[Point]:
        """Return the training or test points that were chosen after `runs`, if any are stored."""

    def save_choice(self, runs: Sequence[Run], is_test: bool, points: list[Point]) -> None: ...


class SimulatorSource:
    """Runs are expensive, so choices are stored too: a newer model would choose other points.

    Parameters
    ----------
    test_count : the number of random runs on which errors are measured
    model_options : the user's settings of the choosing model, by which choices are keyed
    observed_targets, observed_digest : of a calibration's data. The loops of a simulator's
        targets then share their choices.
    """

    def __init__(
        self,
        runner: SimulatorRunner,
        test_count: int,
        model_options: Mapping[str, Any],
        observed_targets: Sequence[str] = (),
        observed_digest: str = "",
    ) -> None:
        self.space, self.target = runner.spec.space, runner.spec.target
        self.initial_runs: Sequence[Run] = runner.initial_runs
        if observed_targets:
            self.initial_runs = read_joint_initial_runs(runner.spec, observed_targets)
        self._objective = observed_digest or self.target
        self.runs: dict[frozenset[Any], Run] = {}  # all that the loop has used, by point
        self._runner, self._test_count = runner, test_count
        self._model_options = {k: v for k, v in model_options.items() if k != "device"}

    def start_loop(self, config: ActiveConfig, seed: int) -> None:
        self._loop_settings = {
            "inputs": [self.space.to_columns(), self.space.constraints],
            "initial_points": [run.point for run in self.initial_runs],
            "target": self._objective,
            "goal": config.goal,
            "seed": seed,
            "model": self._model_options,
        }
        self._runner.legacy_importer.import_loop(
            config, seed, self._model_options, self._make_choice_key
        )

    def run_points(self, points: Sequence[Point]) -> list[Run]:
        runs = self._runner.run_points(points)
        self.runs |= {frozenset(run.point.items()): run for run in runs}
        return runs

    def get_test_data(self) -> Dataset:
        runs = self.run_points(TEST_DESIGN.make_points(self.space, range(self._test_count)))
        return make_dataset(runs, self.space, self.target)

    def load_choice(self, runs: Sequence[Run], is_test: bool) -> list[Point]:
        key = self._make_choice_key([run.point for run in runs], is_test)
        return self._runner.store.read_choice(key)

    def save_choice(self, runs: Sequence[Run], is_test: bool, points: list[Point]) -> None:
        key = self._make_choice_key([run.point for run in runs], is_test)
        self._runner.store.add_choice(key, points, filter(None, (r.dependency_id for r in runs)))

    def _make_choice_key(self, earlier_points: Sequence[Point], is_test: bool = False) -> str:
        return hash_json([self._loop_settings, earlier_points, *(["test"] if is_test else [])])


class FormulaSource:
    """Runs are free, so nothing is stored. The noise is a function of the point."""

    target = "y"
    initial_runs: Sequence[Run] = ()

    def __init__(
        self,
        input_names: Sequence[str],
        bounds: Sequence[Sequence[float]],
        truth: Callable[[np.ndarray], np.ndarray],
        noise_std: float,
        X_test: np.ndarray,
        truth_test: np.ndarray,
    ) -> None:
        self.space = InputSpace.from_config(dict(zip(input_names, bounds, strict=True)))
        self._truth, self._noise_std = truth, noise_std
        self._X_test, self._truth_test = X_test, truth_test

    def start_loop(self, config: ActiveConfig, seed: int) -> None:
        pass

    def run_points(self, points: Sequence[Point]) -> list[Run]:
        rows = self.space.to_matrix(points)
        return [
            Run(point, self._evaluate_row(row)) for point, row in zip(points, rows, strict=True)
        ]

    def get_test_data(self) -> Dataset:
        return Dataset(self._X_test, self._truth_test, self.space.to_columns())

    def load_choice(self, runs: Sequence[Run], is_test: bool) -> list[Point]:
        return []

    def save_choice(self, runs: Sequence[Run], is_test: bool, points: list[Point]) -> None:
        pass

    def _evaluate_row(self, row: np.ndarray) -> float:
        noise = np.random.default_rng(crc32(row.tobytes())).normal(0, self._noise_std)
        return float(self._truth(row[None])[0] + noise)
