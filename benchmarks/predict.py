"""The cost of predicting, against a second checkout:

    python benchmarks/predict.py BASELINE_CHECKOUT [--rows N] [--baseline-rows N] [--cache DIR]

Each checkout fits its own models, in its own process. Times are CPU time on one thread, without
imports. With --cache, fitted models are kept for the next run; empty it after changing a checkout.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import dklab
from dklab.cli.main import main as run_command
from timing import make_warped_table, print_header, print_row, use_one_thread

# The function, the training row count and the effort.
CASES = [
    ("regimes", 130, "standard"),
    ("warped", 350, "standard"),
    ("friedman", 800, "standard"),
    ("regimes", 2000, "quick"),
    ("friedman", 4500, "quick"),
]
TEST_ROW_COUNT, SUGGESTION_COUNT, REPEAT_COUNT = 2000, 8, 30


def make_table(function: str, row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = make_warped_table(row_count, seed)
    a, b, c, d, e, _ = (X.T + 1) / 2
    noise = np.random.default_rng(seed + 1).normal(size=row_count)
    if function == "friedman":
        y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + noise
    elif function == "regimes":
        y = np.where(a * a + b > 0.8, np.sin(5 * c), d * e - 1) + np.abs(a - d) + 0.1 * noise
    return X, y


def measure_cpu_seconds(work: Callable[[], Any], repeat_count: int = 1) -> float:
    """The median over the repeats."""
    seconds = []
    for _ in range(repeat_count):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return float(np.median(seconds))


def load_model(index: int, directory: Path) -> Any:
    """Fit and save a case's model, unless `directory` has it."""
    if not (path := get_model_path(index, directory)).exists():
        function, train_count, effort = CASES[index]
        directory.mkdir(parents=True, exist_ok=True)
        dklab.DeepKernelRegressor(effort).fit(*make_table(function, train_count, 10)).save(path)
    return dklab.load(path)


def get_model_path(index: int, directory: Path) -> Path:
    return directory / "{}-{}.safetensors".format(*CASES[index])


def measure_checkout(index: int, row_count: int, directory: Path) -> dict[str, float]:
    """Runs under either checkout, so it uses only the documented interface."""
    model, path = load_model(index, directory), get_model_path(index, directory)
    X, y = make_table(CASES[index][0], max(row_count, TEST_ROW_COUNT), 20)
    prediction = model.predict_distribution(X[:TEST_ROW_COUNT])
    table, output = directory / "rows.csv", str(directory / "predictions.csv")
    frame = pd.DataFrame(X.round(6), columns=[f"x{i}" for i in range(6)])

    def describe_distribution() -> Any:
        distribution = model.predict_distribution(X)
        return distribution.mean, distribution.std

    command = ["predict", str(path), str(table), "--output", output]
    suggestion = ["suggest", str(path), "--count", str(SUGGESTION_COUNT)]
    import_module("dklab.cli.predict"), import_module("dklab.cli.suggest")
    command_seconds = []
    for count in (1, len(X)):  # the difference leaves out loading the model
        frame[:count].to_csv(table, index=False)
        command_seconds.append(measure_cpu_seconds(partial(run_command, command)))
    return {
        "rmse": float(np.sqrt(np.mean((prediction.mean - y[:TEST_ROW_COUNT]) ** 2))),
        "nlpd": float(-prediction.log_prob(y[:TEST_ROW_COUNT]).mean()),
        "with sd": measure_cpu_seconds(partial(model.predict, X, True)) / len(X),
        "distribution": measure_cpu_seconds(describe_distribution) / len(X),
        "mean": measure_cpu_seconds(partial(model.predict, X)) / len(X),
        "one row": measure_cpu_seconds(partial(model.predict, X[:1], True), REPEAT_COUNT),
        "dklab predict": (command_seconds[1] - command_seconds[0]) / len(X),
        "dklab suggest": measure_cpu_seconds(partial(run_command, suggestion)),
    }


def measure_one_row(index: int, directory: Path) -> dict[str, float]:
    """Times of one row as a multiple of the estimator's: a study's model, and GPyTorch."""
    import gpytorch

    from dklab.surrogates.table_model import TableModel
    from peers import fit_gpytorch_dkl

    function, train_count, _ = CASES[index]
    estimator = load_model(index, directory)
    model, (X, y) = TableModel(estimator, "y"), make_table(function, train_count, 10)
    frame = pd.DataFrame(X[:1], columns=model.feature_names_in_)
    works: dict[str, Callable[[], Any]] = {
        "estimator": partial(estimator.predict, X[:1], True),
        "study model, array": partial(model.predict, X[:1], True),
        "study model, dataframe": partial(model.predict, frame, True),
        # Its speed does not depend on training, and 1,500 rows understate its time beyond.
        "GPyTorch": partial(fit_gpytorch_dkl(X[:1500], y[:1500], seed=0, steps=0), X[:1]),
    }
    with gpytorch.settings.fast_pred_var():
        seconds = {name: measure_cpu_seconds(work, REPEAT_COUNT) for name, work in works.items()}
    reference = seconds.pop("estimator")
    return {name: value / reference for name, value in seconds.items()}


def run_worker(checkout: Path, index: int, row_count: int, directory: Path) -> dict[str, float]:
    options = ["--case", str(index), "--rows", str(row_count), "--cache", str(directory)]
    environment = os.environ | {"PYTHONPATH": str(checkout / "workflow" / "lib")}
    command = [sys.executable, __file__, str(checkout), *options]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def compare_checkouts(baseline: Path, row_count: int, baseline_count: int, cache: Path) -> None:
    ratios = []
    for index, (function, train_count, effort) in enumerate(CASES):
        old = run_worker(baseline, index, baseline_count, cache / "baseline")
        new = run_worker(Path(__file__).resolve().parents[1], index, row_count, cache / "current")
        accuracy = new.pop("rmse") / old.pop("rmse"), f"{new.pop('nlpd') - old.pop('nlpd'):+.3f}"
        one_row = measure_one_row(index, cache / "current")
        if not index:
            print_header("model", "RMSE ratio", "NLPD change", *new, *one_row)
        cells = [f"{old[key] / new[key]:.1f}× ({new[key] * 1e6:,.0f} µs)" for key in new]
        print_row(
            f"{function}, {train_count:,} rows, `{effort}`", *accuracy, *cells, *one_row.values()
        )
        ratios.append([*(old[key] / new[key] for key in new), *one_row.values()])
    print_row(
        "geometric mean", "", "", *(f"{value:.2f}×" for value in np.exp(np.log(ratios).mean(0)))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--rows", type=int, default=100_000, help="to predict")
    parser.add_argument("--baseline-rows", type=int, help="fewer, if the baseline is slow")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--case", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    use_one_thread()
    if arguments.case is not None:
        print(json.dumps(measure_checkout(arguments.case, arguments.rows, arguments.cache)))
    else:
        with TemporaryDirectory() as temporary:
            cache = arguments.cache or Path(temporary)
            compare_checkouts(
                arguments.baseline, arguments.rows, arguments.baseline_rows or arguments.rows, cache
            )
