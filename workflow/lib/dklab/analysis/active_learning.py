"""A loop in which a model chooses its own runs, scored beside a Sobol design."""

import hashlib
import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from dklab.data.dataset import Dataset
from dklab.simulation.active_config import ActiveConfig, RoundDesign
from dklab.simulation.designs import Design
from dklab.simulation.digests import hash_json
from dklab.simulation.input_space import Point, format_point
from dklab.simulation.runs import Run
from dklab.utils.errors import InputError
from dklab.utils.records import encode_record
lazy from dklab.analysis.acquisition import PointSelector
lazy from dklab.analysis.calibration.emulator import Emulator
lazy from dklab.analysis.calibration.observations import Observations
lazy from dklab.analysis.calibration.posterior import Posterior
lazy from dklab.analysis.calibration.run_selection import draw_posterior_rows, select_posterior_rows
lazy from dklab.analysis.run_history import RunHistory
lazy from dklab.simulation.sources import RunSource
lazy from dklab.simulation.tables import make_dataset, remove_repeated_runs

__all__ = ["ActiveConfig", "ActiveLoop", "RoundResult"]

type LoadOrCompute = Callable[[str, Callable[[], dict[str, Any]]], dict[str, Any]]


@dataclass(frozen=True)
class RoundResult:
    """The test error of a model fitted to `run_count` runs, and the best run among them."""

    design: RoundDesign
    seed: int
    run_count: int
    rmse: float = math.nan
    best: float = math.nan
    best_inputs: str = ""
    error: str | None = None


class ActiveLoop:
    """The rounds of one problem and seed.

    Parameters
    ----------
    fit_model : from a dataset to a fitted model that has a `joint` method
    score_model : from a model and the test dataset to the RMSE
    load_or_compute : a cache, called with `(key, compute)`; `key` covers all but the model
    force : choose again, although the source has stored a choice
    is_fatal : whether an exception fails the job, as an OSError does, and not just its round
    observations : the data of the goal "calibrate"
    """

    def __init__(
        self,
        source: RunSource,
        config: ActiveConfig,
        seed: int,
        fit_model: Callable[[Dataset], Any],
        score_model: Callable[[Any, Dataset], float],
        load_or_compute: LoadOrCompute = lambda key, compute: compute(),
        force: bool = False,
        is_fatal: Callable[[Exception], bool] = lambda error: isinstance(error, MemoryError),
        observations: Observations | None = None,
    ) -> None:
        self._source, self._config, self._seed = source, config, seed
        self._fit_model, self._score_model = fit_model, score_model
        self._load_or_compute, self._force, self._is_fatal = load_or_compute, force, is_fatal
        self._observations = observations
        self._last_fit: tuple[str, Any] = ("", None)
        self._chosen_points = self._make_sobol_points(config.list_run_counts()[0])
        source.start_loop(config, seed)

    def run_round(self, design: RoundDesign, run_count: int) -> RoundResult:
        """Score one of `config.list_rounds()`, after any rounds of choosing that lead to it."""
        source = self._source
        try:
            get_points = self._make_sobol_points if design == "sobol" else self._get_chosen_points
            data = self._make_dataset(source.run_points(get_points(run_count)))
            test_data = self._test_data
            rmse = self._load_or_compute(
                hash_json(["score", self._seed, _hash_records(data, test_data)]),
                lambda: {"rmse": float(self._score_model(self._get_model(data), test_data))},
            )["rmse"]
        except Exception as error:
            if isinstance(error, OSError) or self._is_fatal(error):
                raise
            traceback.print_exc()
            prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            return RoundResult(design, self._seed, run_count, error=f"{prefix}{error}")
        if data.paths is not None or self._observations:
            return RoundResult(design, self._seed, run_count, rmse)
        index = data.y.argmin() if self._config.goal == "minimize" else data.y.argmax()
        inputs = format_point(source.space.to_points(data.X[[index]])[0], digit_count=6)
        return RoundResult(design, self._seed, run_count, rmse, float(data.y[index]), inputs)

    def _make_dataset(self, runs: Sequence[Run], target: str | None = None) -> Dataset:
        source = self._source
        if self._observations:  # the loop of every target must see the same values and failures
            names = self._observations.target_names
            runs = [reduce(Run.check_target, names, run) for run in runs if not run.is_initial]
        runs = remove_repeated_runs([*runs, *source.initial_runs])
        return make_dataset(runs, source.space, target or source.target)

    def _make_sobol_points(self, run_count: int) -> list[Point]:
        return Design("sobol", self._seed).make_points(self._source.space, range(run_count))

    def _get_chosen_points(self, run_count: int) -> list[Point]:
        points = self._chosen_points
        while len(points) < run_count:
            count = min(self._config.batch, self._config.runs - len(points))
            if not (choice := self._get_choice(points, count, is_test=False)):
                break  # a finite space has no other point
            points += choice
        return points[:run_count]

    def _get_choice(
        self, earlier_points: Sequence[Point], count: int, is_test: bool
    ) -> list[Point]:
        runs = self._source.run_points(earlier_points)
        choice = [] if self._force else self._source.load_choice(runs, is_test)
        # A stored choice is shorter if it was the last round of a loop with fewer runs.
        if len(choice) < count:
            selected_points = (
                self._select_posterior_points(runs, count, is_test)
                if self._observations
                else self._select_points(runs, count)
            )
            choice += [point for point in selected_points if point not in choice]
            self._source.save_choice(runs, is_test, choice[:count])
        return choice[:count]

    @cached_property
    def _test_data(self) -> Dataset:
        """A calibration needs accuracy only in its posterior, so its test runs come last."""
        source, config = self._source, self._config
        if not self._observations:
            return source.get_test_data()
        points = self._get_choice(self._get_chosen_points(config.runs), config.test, is_test=True)
        return make_dataset(source.run_points(points), source.space, source.target)

    def _select_points(self, runs: Sequence[Run], count: int) -> list[Point]:
        space, data = self._source.space, self._make_dataset(runs)
        goal = self._config.goal if data.paths is None else "error"  # a path has no optimum
        assert goal != "calibrate"

        def compute_choice() -> dict[str, Any]:
            model = self._get_model(data)
            selector = PointSelector(
                model, data.columns, space, self._fit_history(data, model), goal
            )
            selection = selector.select_rows(count, seed=self._seed + len(runs))
            return {"points": space.to_points(selection.rows)}

        key = hash_json(["choice", self._seed, _hash_records(data), len(runs), goal, count])
        return self._load_or_compute(key, compute_choice)["points"]

    def _select_posterior_points(
        self, runs: Sequence[Run], count: int, is_test: bool
    ) -> list[Point]:
        space, observations, seed = self._source.space, self._observations, self._seed + len(runs)
        assert observations is not None
        datasets = [self._make_dataset(runs, name) for name in observations.target_names]

        def compute_choice() -> dict[str, Any]:
            emulators = [
                Emulator(data.target, model, data.columns, space, self._fit_history(data, model))
                for data, model in zip(datasets, map(self._get_model, datasets), strict=True)
            ]
            select_rows = draw_posterior_rows if is_test else select_posterior_rows
            rows = select_rows(Posterior(emulators, observations, seed), count)
            return {"points": space.to_points(rows)}

        observed_digest = observations.compute_digest()
        key = hash_json(
            ["posterior", seed, _hash_records(datasets), observed_digest, count, is_test]
        )
        return self._load_or_compute(key, compute_choice)["points"]

    def _fit_history(self, data: Dataset, model: Any) -> RunHistory:
        space = self._source.space
        return RunHistory.fit(space, data.X, data.y, data.failed_X, model.outlier_indices_)

    def _get_model(self, data: Dataset) -> Any:
        """A round's score and the next round's choice share one fit."""
        if (key := _hash_records(data.X, data.targets)) != self._last_fit[0]:
            self._last_fit = key, self._fit_model(data)
        return self._last_fit[1]


def _hash_records(*records: object) -> str:
    return hashlib.sha256(encode_record(records)).hexdigest()
