"""Whole fits beside GPyTorch and scikit-learn: python benchmarks/fit.py [deep] [gp]"""

import sys
from collections.abc import Iterator

import numpy as np

from dklab import DeepKernelRegressor, GPRegressor
from dklab.estimators.prediction import Prediction
from dklab.evaluation.metrics import compute_metrics
from peers import fit_gpytorch_dkl, fit_sklearn_gp
from timing import make_warped_table, print_header, print_row, time_call, use_one_thread

X_TEST, Y_TEST = make_warped_table(2000, seed=1000)


def compute_quality(prediction: Prediction) -> list[float]:
    scores = compute_metrics(prediction, Y_TEST)
    return [scores.rmse, scores.nlpd]


def time_deep_fits(rows: int, seed: int) -> Iterator[list[float]]:
    X, y = make_warped_table(rows, seed)
    predict, seconds = time_call(fit_gpytorch_dkl, X, y, seed)
    mean, std = predict(X_TEST)
    yield [seconds, *compute_quality(Prediction.from_gaussian(mean, std, std))]
    for effort in ("quick", "standard"):
        model, seconds = time_call(DeepKernelRegressor(effort, random_state=seed).fit, X, y)
        yield [seconds, *compute_quality(model.predict_distribution(X_TEST))]


def benchmark_deep_kernel() -> None:
    list(time_deep_fits(30, 0))  # both libraries load code on first use
    print_header("rows", "model", "seconds", "speed-up", "RMSE", "NLPD")
    for rows, repeats in {120: 5, 500: 3, 1000: 1}.items():
        medians = np.median([list(time_deep_fits(rows, seed)) for seed in range(repeats)], axis=0)
        for name, (seconds, *rest) in zip(
            ["GPyTorch DKL", "quick", "standard"], medians, strict=True
        ):
            print_row(rows, name, seconds, medians[0, 0] / seconds, *rest)


def benchmark_gp() -> None:
    print_header("rows", "dklab s", "scikit-learn s", "speed-up", "dklab RMSE", "scikit-learn RMSE")
    for rows in (120, 500, 1000):
        X, y = make_warped_table(rows)
        (candidate, fast), (reference, slow) = (
            time_call(GPRegressor().fit, X, y),
            time_call(fit_sklearn_gp, X, y),
        )
        errors = (
            np.sqrt(np.mean((model.predict(X_TEST) - Y_TEST) ** 2))
            for model in (candidate, reference)
        )
        print_row(rows, fast, slow, slow / fast, *errors)


if __name__ == "__main__":
    use_one_thread()
    for name in sys.argv[1:] or ["deep", "gp"]:
        {"deep": benchmark_deep_kernel, "gp": benchmark_gp}[name]()
