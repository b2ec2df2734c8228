"""Sensitivity indices against closed forms, and the runs that SALib needs for the same error.

python benchmarks/sensitivity.py [--repeats K] [--case NAME] [--design sobol|random]

It needs `pip install SALib`. Each repeat fits the default GP to a new design. "Worst error" is the
largest over the first-order, total and pairwise indices of one repeat. SALib's Saltelli design runs
on the function itself, and is excused the pairwise indices, which would double its runs.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from SALib.analyze.sobol import analyze
from SALib.sample.sobol import sample

from dklab import GPRegressor, compute_sobol_indices
from dklab.analysis.sensitivity.records import SobolIndices
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace
from timing import print_header, print_row, use_one_thread

TOLERANCE = 0.02
FIRST_SEED = 5000  # the estimators were developed on lower ones
SALIB_POWERS = range(5, 16)


@dataclass(frozen=True)
class Case:
    """`variances` holds the partial variance of each subset of the inputs that has one."""

    compute: Callable[[np.ndarray], np.ndarray]
    bounds: dict[str, tuple[float, float]]
    variances: dict[tuple[int, ...], float]
    run_count: int

    def compute_indices(self) -> np.ndarray:
        """The first-order, total and pairwise indices, in succession."""
        inputs, variances = range(len(self.bounds)), self.variances
        first = [variances.get((index,), 0) for index in inputs]
        total = [sum(v for subset, v in variances.items() if index in subset) for index in inputs]
        pairs = [variances.get(pair, 0) for pair in combinations(inputs, 2)]
        return np.array([*first, *total, *pairs]) / sum(variances.values())


def make_ishigami(a: float = 7, b: float = 0.1) -> Case:
    return Case(
        lambda X: np.sin(X[:, 0]) * (1 + b * X[:, 2] ** 4) + a * np.sin(X[:, 1]) ** 2,
        {f"x{index}": (-np.pi, np.pi) for index in range(3)},
        {(0,): (1 + b * np.pi**4 / 5) ** 2 / 2, (1,): a**2 / 8, (0, 2): 8 * b**2 * np.pi**8 / 225},
        128,
    )


def make_g_function(*coefficients: float) -> Case:
    a, inputs = np.array(coefficients), range(len(coefficients))
    subsets = [subset for size in inputs for subset in combinations(inputs, size + 1)]
    return Case(
        lambda X: np.prod((np.abs(4 * X - 2) + a) / (1 + a), axis=1),
        {f"x{index}": (0, 1) for index in inputs},
        {subset: np.prod(1 / 3 / (1 + a[list(subset)]) ** 2) for subset in subsets},
        256,
    )


CASES = {
    "ishigami": make_ishigami(),
    "g": make_g_function(0, 1, 4.5, 9, 99, 99, 99, 99),
    "g-interacting": make_g_function(0, 0.5, 1, 2, 4, 8),
}


def stack_estimates(result: SobolIndices) -> np.ndarray:
    """Return the estimates, lower and upper bounds, in the order of `Case.compute_indices`."""
    pairs = result.pairs.sort_values(["input", "other_input"])
    tables = {"first_order": result.indices, "total_order": result.indices, "second_order": pairs}
    return np.vstack(
        [table[[name, f"{name}_low", f"{name}_high"]] for name, table in tables.items()]
    ).T


def measure_salib_errors(case: Case, repeat_count: int) -> dict[int, np.ndarray]:
    """Return each repeat's worst error, by the number of runs."""
    names, errors = list(case.bounds), {}
    problem = {"num_vars": len(names), "names": names, "bounds": list(case.bounds.values())}
    expected = case.compute_indices()[: 2 * len(names)]
    for power in SALIB_POWERS:
        estimates = []
        for seed in range(1, repeat_count + 1):
            X = sample(problem, 2**power, calc_second_order=False, seed=seed)
            result = analyze(problem, case.compute(X), False, num_resamples=2, seed=seed)
            estimates.append([*result["S1"], *result["ST"]])
        errors[len(X)] = np.abs(estimates - expected).max(1)
    return errors


def format_run_count(errors: dict[int, np.ndarray], error: float, run_count: int) -> str:
    """The fewest runs whose median worst error is at most `error`."""
    count = next((count for count, each in errors.items() if np.median(each) <= error), None)
    prefix, count = ("", count) if count else ("over ", max(errors))
    return f"{prefix}{count:,} ({count / run_count:,.0f}×)"


def measure_case(name: str, repeat_count: int, design: Any) -> None:
    case = CASES[name]
    space, expected = InputSpace.from_config(case.bounds), case.compute_indices()
    salib_errors, models = measure_salib_errors(case, repeat_count), []
    for seed in range(repeat_count):
        X = Design(design, FIRST_SEED + seed).make_rows(space, case.run_count)
        models.append(GPRegressor().fit(X, case.compute(X)))
    for ranges, bounds in (("given", case.bounds), ("estimated", None)):
        start = time.process_time()
        results = [
            compute_sobol_indices(model, bounds=bounds, seed=seed)
            for seed, model in enumerate(models, FIRST_SEED)
        ]
        seconds = (time.process_time() - start) / repeat_count
        estimates, lows, highs = np.stack(list(map(stack_estimates, results)), 1)
        errors = np.abs(estimates - expected).max(1)
        is_covered = (lows <= expected) & (expected <= highs)
        print_row(
            f"{name}, {case.run_count} runs",
            ranges,
            f"{np.median(errors):.4f}, {errors.max():.4f}",
            f"{(errors <= TOLERANCE).sum()} of {repeat_count}",
            f"{is_covered.mean():.0%}, {is_covered[:, expected >= 0.01].mean():.0%}",
            f"{(highs - lows)[:, expected >= 0.01].mean():.4f}",
            f"{seconds:.1f}",
            format_run_count(salib_errors, float(np.median(errors)), case.run_count),
            format_run_count(salib_errors, TOLERANCE, case.run_count),
        )


def measure_correlated_table(repeat_count: int, row_count: int = 400) -> None:
    """A noisy linear function of correlated normal inputs, whose indices are Kucherenko's."""
    slopes = np.array([1, -0.5, 0, 0.7, 0.3])
    covariance = 0.7 ** np.abs(np.subtract.outer(range(5), range(5)))
    variances = (covariance @ slopes) ** 2, slopes**2 / np.linalg.inv(covariance).diagonal()
    expected, estimates = np.hstack(variances) / (slopes @ covariance @ slopes), []
    for seed in range(repeat_count):
        rng = np.random.default_rng(FIRST_SEED + seed)
        X = rng.multivariate_normal(np.zeros(5), covariance, row_count)
        model = GPRegressor(structure="ard").fit(X, X @ slopes + rng.normal(0, 0.5, row_count))
        estimates.append(stack_estimates(compute_sobol_indices(model))[:, : len(expected)])
    values, lows, highs = np.stack(estimates, 1)
    print(
        f"\nA correlated table of {row_count} rows: median worst error "
        f"{np.median(np.abs(values - expected).max(1)):.3f}, "
        f"coverage {np.mean((lows <= expected) & (expected <= highs)):.0%}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--case", choices=[*CASES, "table"])
    parser.add_argument("--design", choices=["sobol", "random"], default="sobol")
    arguments = parser.parse_args()
    use_one_thread()
    print_header(
        *("function", "ranges", "worst error: median, maximum", "repeats within 0.02"),
        *("coverage: all, indices over 0.01", "their width", "CPU seconds"),
        *("SALib's runs for our error", "for 0.02"),
    )
    for case_name in CASES:
        if arguments.case in (None, case_name):
            measure_case(case_name, arguments.repeats, arguments.design)
    if arguments.case in (None, "table"):
        measure_correlated_table(arguments.repeats)
