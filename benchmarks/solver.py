"""The cost and accuracy of `update_targets` and of a warm start, against a cold fit:

    python benchmarks/solver.py [--max-rows N] [--seed K]

The new targets add a smooth term to the old function, in other units and with fresh noise. The
warm start also gets a quarter more rows. Times are CPU time on one thread.
"""

import argparse
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from dklab import DeepKernelRegressor, GPRegressor
from predict import measure_cpu_seconds
from timing import make_warped_table, print_header, print_row, use_one_thread

CASES = [
    (GPRegressor(structure="ard"), 14),
    (GPRegressor(), 14),
    (GPRegressor(), 200),
    (GPRegressor(), 1500),
    (GPRegressor(), 20_000),
    (DeepKernelRegressor(), 200),
    (DeepKernelRegressor("quick"), 4000),
]
TEST_ROW_COUNT, REPEAT_COUNT = 2000, 3


def make_table(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs, the old targets and the new ones."""
    X, y = make_warped_table(row_count, seed)
    noise = np.random.default_rng(seed + 1).normal(0, 0.1, (2, row_count))
    return X, y + noise[0], 30 + 10 * (y + noise[1] + 0.3 * np.sin(2 * X[:, 0] + X[:, 2]))


def measure_case(estimator: Any, row_count: int, seed: int) -> list[str]:
    X, old, new = make_table(row_count * 5 // 4, seed)
    test_X, _, test_y = make_table(TEST_ROW_COUNT, seed + 2)
    model, cold, rows = clone(estimator), clone(estimator), slice(row_count)

    def describe_accuracy(candidate: Any, reference: Any) -> str:
        rmse, reference_rmse = (np.std(m.predict(test_X) - test_y) for m in (candidate, reference))
        lower, upper = candidate.predict_distribution(test_X).interval(0.95)
        return f"{rmse / reference_rmse:.2f}, {np.mean((lower < test_y) & (test_y < upper)):.0%}"

    fit_seconds = measure_cpu_seconds(partial(model.fit, X[rows], old[rows]))
    warm, update = deepcopy(model), partial(model.update_targets, new[rows])
    first_seconds = measure_cpu_seconds(update)
    later_seconds = measure_cpu_seconds(lambda: update().predict(test_X[:1], True), REPEAT_COUNT)
    cold_seconds = measure_cpu_seconds(partial(cold.fit, X, new))
    warm_seconds = measure_cpu_seconds(partial(warm.set_params(warm_start=True).fit, X, new))
    return [
        f"{fit_seconds:.3g}",
        *(f"1/{fit_seconds / seconds:.0f}" for seconds in (first_seconds, later_seconds)),
        describe_accuracy(model, cold),
        f"1/{cold_seconds / warm_seconds:.1f}",
        describe_accuracy(warm, cold),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    use_one_thread()
    measure_case(GPRegressor(), 20, 0)  # the first call of each method imports modules
    accuracy = "RMSE ratio, coverage"
    names = "first update", "later update and `predict`", accuracy, "warm start", accuracy
    print_header("model", "rows", "fit, s", *names)
    for estimator, row_count in CASES:
        if row_count <= arguments.max_rows:
            cells = measure_case(estimator, row_count, arguments.seed)
            print_row(f"`{estimator!r}`", f"{row_count:,}", *cells)


if __name__ == "__main__":
    main()
