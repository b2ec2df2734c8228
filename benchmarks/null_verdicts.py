"""How often the verdict is `helps` on synthetic residuals: python benchmarks/null_verdicts.py

Both models' residuals are drawn once per row, so that further seeds only reshuffle the folds. In
every case but the last, the two models have the same expected squared error.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dklab.evaluation.comparison import compare_paired
from timing import print_header, print_row

TRIAL_COUNT = 500
RNG = np.random.default_rng(0)
# Scheme, rows, folds and seeds. In the group scheme, every seed draws the same folds.
DESIGNS = [("random", 20, 10, 2), ("random", 120, 10, 2), ("random", 120, 10, 10)]
DESIGNS += [("random", 3000, 3, 2), ("group", 120, 4, 5)]


def draw_noisy_rows(row_count: int) -> np.ndarray:
    return np.where(RNG.random(row_count) < 0.05, 8, 1) * RNG.normal(size=(2, row_count)) / 2


RESIDUALS: dict[str, Callable[[int], np.ndarray]] = {
    "normal": lambda count: RNG.normal(size=(2, count)),
    "correlated": lambda count: 0.9 * RNG.normal(size=count) + 0.4 * RNG.normal(size=(2, count)),
    "Student's t, 3 degrees of freedom": lambda count: RNG.standard_t(3, (2, count)) / 3**0.5,
    "5% of rows 8 times as noisy": draw_noisy_rows,
    "normal, 30% lower RMSE": lambda count: RNG.normal(size=(2, count)) * [[0.7], [1]],
}


def simulate_verdict(residuals: np.ndarray, scheme: str, fold_count: int, seed_count: int) -> str:
    row_count = residuals.shape[1]
    order = np.tile(np.arange(row_count), (seed_count, 1))
    if scheme == "random":
        order = RNG.permuted(order, axis=1)
    squares = (residuals[:, order] ** 2).reshape(2, seed_count * fold_count, -1)
    seeds, folds = np.divmod(np.arange(seed_count * fold_count), fold_count)
    test_count = row_count // fold_count
    candidate, baseline = (
        pd.DataFrame(
            {"seed": seeds, "fold": folds, "n_test": test_count}
            | {"n_available": row_count - test_count, "rmse": np.sqrt(model_squares.mean(1))}
            | {"nlpd": 2.5 * np.log1p(model_squares / 2).mean(1)}  # of a t density, sd 1
        )
        for model_squares in squares
    )
    return compare_paired(candidate, baseline, scheme).verdict


if __name__ == "__main__":
    print_header("residuals", *("{}, {} rows, {} folds × {}".format(*design) for design in DESIGNS))
    for name, draw_residuals in RESIDUALS.items():
        verdicts = [
            [simulate_verdict(draw_residuals(count), scheme, *splits) for _ in range(TRIAL_COUNT)]
            for scheme, count, *splits in DESIGNS
        ]
        print_row(name, *(f"{each.count('helps') / TRIAL_COUNT:.1%}" for each in verdicts))
