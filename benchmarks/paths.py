"""A low-rank model of a path, beside a separate GP for each value: error and CPU time.

python benchmarks/paths.py [--stride K] [--table CSV OUTPUT_COUNT]

Separate GPs are fitted to every K-th value, and both errors are measured on those. With a table,
its last OUTPUT_COUNT columns are the outputs, and a quarter of its rows are held out.
"""

import argparse
import runpy
import time
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.stats import qmc

from dklab import GPRegressor, LowRankRegressor
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace
from dklab.utils.paths import PROJECT_ROOT

TRAIN_ROW_COUNT = 128


def simulate_oscillations(noise_std: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs, the observed paths and the noise-free ones."""
    X, t = qmc.Sobol(4, rng=0).random(512), np.linspace(0, 1, 50)
    a, b, c, d = X.T[:, :, None]
    paths = (0.5 + a) * np.exp(-(1 + 3 * b) * t) * np.cos((3 + 6 * c) * t + 0.5 * d)
    return X, paths + np.random.default_rng(0).normal(0, noise_std, paths.shape), paths


def simulate_responses() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    directory = PROJECT_ROOT / "examples" / "income_fluctuation"
    (problem,) = yaml.safe_load((directory / "study.yaml").read_text())["problems"]
    space = InputSpace.from_config(problem["inputs"], problem["constraints"])
    solve, rows, paths = runpy.run_path(str(directory / "model.py"))["solve"], [], []
    for point in Design().make_points(space, range(300)):
        with suppress(RuntimeError):
            paths.append(solve(**point)["response"])
            rows.append(space.scale_to_unit(space.to_matrix([point]))[0])
    return np.array(rows), np.array(paths), np.array(paths)


def compare_models(
    name: str, data: tuple[np.ndarray, ...], train_count: int, stride: int, **options: Any
) -> None:
    X, y, truth = data
    positions, seconds, errors = np.arange(stride // 2, y.shape[1], stride), [], []
    for model, columns in ((GPRegressor(), positions), (LowRankRegressor(**options), slice(None))):
        start = time.process_time()
        model.fit(X[:train_count], y[:train_count, columns])
        seconds.append(time.process_time() - start)
        errors.append(model.predict(X[train_count:]) - truth[train_count:, columns])
    lower, upper = model.predict_distribution(X[train_count:]).interval()
    coverage = np.mean((lower <= y[train_count:]) & (y[train_count:] <= upper))
    separate_rmse, rmse = np.sqrt(np.square([errors[0], errors[1][:, positions]]).mean((1, 2)))
    print(
        f"{name}: rank {len(model.basis_)}, RMSE {rmse:.3g} against {separate_rmse:.3g}, "
        f"coverage {coverage:.1%}, "
        f"{seconds[1] / seconds[0] * len(positions):.1f} times a scalar's CPU time",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--table", nargs=2)
    arguments = parser.parse_args()
    GPRegressor(structure="ard").fit(np.arange(9.0)[:, None], np.sin(np.arange(9)))  # warm-up
    if arguments.table:
        table, count = pd.read_csv(arguments.table[0]).to_numpy(float), int(arguments.table[1])
        X, y = table[:, :-count], table[:, -count:] / table[:, -count:].std(0)
        options = {"standardize": True, "max_rank": count}
        compare_models("table", (X, y, y), len(X) * 3 // 4, arguments.stride, **options)
    else:
        for name, data in {
            "oscillation": simulate_oscillations(0),
            "noisy oscillation": simulate_oscillations(0.02),
            "impulse response": simulate_responses(),
        }.items():
            compare_models(name, data, TRAIN_ROW_COUNT, arguments.stride)
