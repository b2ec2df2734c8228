"""Calibration: the coverage of its intervals, its distance from a grid, and choosing its runs.

python benchmarks/calibration.py coverage|grid|active [--count K] [--seed S]

`coverage` and `active` use examples/income_fluctuation, and `grid` examples/brock_mirman.
"""

import argparse
import runpy
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import yaml
from scipy.special import softmax

from dklab import GPRegressor, LowRankRegressor, calibrate_parameters
from dklab.analysis.run_history import RunHistory
from dklab.io.columns import ConvertedTable
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace, Point
from dklab.simulation.runs import Run
from dklab.simulation.tables import make_dataset
from dklab.surrogates.calibration import CalibrationWarning
from dklab.surrogates.table_model import TableModel
from dklab.utils.paths import PROJECT_ROOT

# The sd of each observed target's error.
OBSERVATION_DESIGNS = {
    "two moments": {"mean_assets": 0.02, "mpc": 0.01},
    "a moment and a path": {"mean_assets": 0.02, "response": 0.002},
}
PRECISE_STDS = {"mean_assets": 0.002, "mpc": 0.001}
START_COUNT, BATCH_SIZE, RUN_COUNT = 12, 4, 24
GRID_SIZE, GRID_HALF_WIDTH = 20, 6  # cells along an input, and posterior sds


class Example:
    """An example's simulator, on the inputs of its study."""

    def __init__(self, name: str, function_name: str, **fixed_inputs: Any) -> None:
        self.directory = PROJECT_ROOT / "examples" / name
        (problem,) = yaml.safe_load((self.directory / "study.yaml").read_bytes())["problems"]
        self._function: Callable[..., Any] = runpy.run_path(str(self.directory / "model.py"))[
            function_name
        ]
        self._fixed_inputs, self.run_count = fixed_inputs, max(problem["sizes"])
        inputs = {key: each for key, each in problem["inputs"].items() if key not in fixed_inputs}
        constraints = () if fixed_inputs else problem.get("constraints", ())
        self.space = InputSpace.from_config(inputs, constraints)

    def run_point(self, point: Point) -> Run:
        try:
            result = self._function(**point, **self._fixed_inputs)
        except RuntimeError as error:
            return Run(point, None, str(error))
        return Run(point, {name: np.asarray(value).tolist() for name, value in result.items()})

    def run_design(self, design: Design, count: int) -> list[Run]:
        return list(map(self.run_point, design.make_points(self.space, range(count))))

    def draw_truths(self, count: int, seed: int) -> list[Run]:
        """Draw from the prior, given that the run succeeds."""
        return [run for run in self.run_design(Design("random", seed), 3 * count) if not run.error][
            :count
        ]

    def fit_models(self, runs: Sequence[Run], targets: Any) -> list[TableModel]:
        models = []
        for data in (make_dataset(runs, self.space, target) for target in targets):
            estimator: Any = GPRegressor(random_state=0)
            estimator = estimator if data.paths is None else LowRankRegressor(estimator)
            estimator.fit(ConvertedTable(data.X, data.columns), data.targets)
            history = RunHistory.fit(self.space, data.X, data.y, data.failed_X)
            models.append(TableModel(estimator, data.target, history))
        return models


def add_noise(truth: Run, stds: dict[str, float], rng: np.random.Generator) -> dict[str, Any]:
    return {name: (rng.normal(truth.get_output(name), std), std) for name, std in stds.items()}


def measure_coverage(count: int, seed: int) -> None:
    example, rng = Example("income_fluctuation", "solve"), np.random.default_rng(seed)
    runs, truths = example.run_design(Design(), example.run_count), example.draw_truths(count, seed)
    names = [each.name for each in example.space.inputs if not each.is_integer]
    for label, stds in OBSERVATION_DESIGNS.items():
        models, is_covered, flags = example.fit_models(runs, stds), [], []
        start = time.process_time()
        for truth in truths:
            calibration = calibrate_parameters(models, add_noise(truth, stds, rng))
            lower, upper = calibration.samples[names].quantile([0.05, 0.95]).to_numpy()
            values = [truth.point[name] for name in names]
            is_covered.append((lower <= values) & (values <= upper))
            flags.append([not calibration.is_converged, not calibration.is_matched])
        shares = ", ".join(map("{} {:.0%}".format, names, np.mean(is_covered, 0), strict=True))
        unconverged_count, unmatched_count = np.sum(flags, 0)
        print(
            f"{label}: 90% intervals cover {np.mean(is_covered):.1%} ({shares}); of {len(truths)} "
            f"data sets {unconverged_count} did not converge and {unmatched_count} had no match; "
            f"{(time.process_time() - start) / len(truths):.1f} CPU seconds each",
            flush=True,
        )


def measure_grid_distance(count: int, seed: int) -> None:
    example = Example("brock_mirman", "simulate_moments")
    sys.path.insert(0, str(example.directory))
    make_observed = runpy.run_path(str(example.directory / "make_observed.py"))["make_observed"]
    targets = list(make_observed(0.95, 0.8, 0).index)
    models = example.fit_models(example.run_design(Design(), example.run_count), targets)
    cell_centers = (np.indices([GRID_SIZE] * 2).reshape(2, -1).T + 0.5) / GRID_SIZE
    mean_errors, std_errors = [], []
    for index, truth in enumerate(example.draw_truths(count, seed)):
        observed = make_observed(**truth.point, seed=[seed, index])
        samples = calibrate_parameters(models, observed).samples.to_numpy()
        # A grid of the whole space would not resolve the posterior.
        window = samples.mean(0) + GRID_HALF_WIDTH * np.outer([-1, 1], samples.std(0))
        low, high = window.clip(*np.transpose(example.space.bounds))
        grid = low + (high - low) * cell_centers
        runs = map(example.run_point, example.space.to_points(grid))
        outputs = np.array([[run.get_output(name) for name in targets] for run in runs])
        z_scores = (observed["value"].to_numpy() - outputs) / observed["std"].to_numpy()
        weights = softmax(-np.vecdot(z_scores @ np.linalg.inv(observed[targets]), z_scores) / 2)
        mean = weights @ grid
        std = np.sqrt(weights @ (grid - mean) ** 2)
        mean_errors.append(np.abs(samples.mean(0) - mean) / std)
        std_errors.append(np.abs(samples.std(0) / std - 1))
    print(
        f"over {count} data sets the mean differs by up to {np.max(mean_errors):.2f} sd (median "
        f"{np.median(mean_errors):.2f}), and the sd by up to {np.max(std_errors):.1%} (median "
        f"{np.median(std_errors):.1%})"
    )


def measure_chosen_runs(count: int, seed: int) -> None:
    """The score is the RMS distance of the samples from the true inputs, in their ranges."""
    example = Example("income_fluctuation", "solve", rate=0.02, state_count=5, risk_aversion=2)
    space, rng, distances = example.space, np.random.default_rng(seed), []
    for index, truth in enumerate(example.draw_truths(count, seed)):
        observed = add_noise(truth, PRECISE_STDS, rng)
        sobol_runs = example.run_design(Design("sobol", seed + index), 2 * RUN_COUNT)
        runs = sobol_runs[:START_COUNT]
        while len(runs) < RUN_COUNT:
            calibration = calibrate_parameters(example.fit_models(runs, observed), observed)
            runs += map(example.run_point, calibration.suggest(BATCH_SIZE).to_dict("records"))
        center = space.scale_to_unit(space.to_matrix([truth.point]))
        for design_runs in (runs, sobol_runs[:RUN_COUNT], sobol_runs):
            rows = calibrate_parameters(example.fit_models(design_runs, observed), observed).rows
            distances.append(np.sqrt(np.mean((space.scale_to_unit(rows) - center) ** 2)))
        print(truth.point, np.round(distances[-3:], 4), flush=True)
    chosen, sobol, larger_sobol = np.reshape(distances, (-1, 3)).T
    for run_count, values in ((RUN_COUNT, sobol), (2 * RUN_COUNT, larger_sobol)):
        win_count = np.sum(chosen < values)
        print(
            f"{RUN_COUNT} chosen runs against {run_count} Sobol runs: nearer in {win_count} "
            f"of {len(chosen)}; geometric mean ratio {np.exp(np.log(chosen / values).mean()):.2f}"
        )


MEASUREMENTS = {
    "coverage": (measure_coverage, 100),
    "grid": (measure_grid_distance, 12),
    "active": (measure_chosen_runs, 8),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--count", type=int, help="of synthetic data sets")
    parser.add_argument("--seed", type=int, default=200)
    arguments = parser.parse_args()
    measure, default_count = MEASUREMENTS[arguments.measurement]
    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):
        measure(arguments.count or default_count, arguments.seed)
