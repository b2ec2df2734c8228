"""The runs that dklab chooses: how many fail, and their regret beside BoTorch's default loop.

python benchmarks/choosing_runs.py failures|regret|botorch [--seeds K] [--model MODEL]

Each loop makes 20 Sobol runs, and then chooses 40 more in batches of 5. `botorch` needs that
package, which dklab does not depend on.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dklab import DeepKernelRegressor, GPRegressor
from dklab.analysis.acquisition import Goal, PointSelector
from dklab.analysis.run_history import RunHistory
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace

START_COUNT, BATCH_SIZE, RUN_COUNT = 20, 5, 60
MODELS: dict[str, Callable[..., Any]] = {
    "gp": GPRegressor,
    "ard": partial(GPRegressor, structure="ard"),
    "deep_kernel": DeepKernelRegressor,
    "quick_deep_kernel": partial(DeepKernelRegressor, effort="quick"),
}
HARTMANN_WEIGHTS = np.array([1, 1.2, 3, 3.2])
HARTMANN_SCALES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
HARTMANN_CENTERS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)

type Function = Callable[[np.ndarray], np.ndarray]
type Choose = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


def compute_branin(X: np.ndarray) -> np.ndarray:
    a, b = 15 * X[:, 0] - 5, 15 * X[:, 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * (np.cos(a) + 1)


def compute_hartmann(X: np.ndarray) -> np.ndarray:
    distances = (HARTMANN_SCALES * (X[:, None] - HARTMANN_CENTERS) ** 2).sum(2)
    return 3.322368011416 - np.exp(-distances) @ HARTMANN_WEIGHTS


def compute_camel_with_jump(X: np.ndarray) -> np.ndarray:
    """The six-hump camel, raised by 2 beyond a line that passes close to one minimum."""
    a, b = 4 * X[:, 0] - 2, 2 * X[:, 1] - 1
    camel = (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2
    return camel + 1.031628453490 + 2 * (a + b > -0.5)


# Each has the minimum 0 in the unit cube of its dimension.
FUNCTIONS = {
    "branin": (compute_branin, 2),
    "hartmann6": (compute_hartmann, 6),
    "camel with a jump": (compute_camel_with_jump, 2),
}
# Each is a quarter of the unit cube.
FAILURE_REGIONS = {
    "slab": lambda X: X[:, 0] > 0.75,
    "corner": lambda X: X[:, 0] + X[:, 1] > 2 - 0.5**0.5,
    "disk": lambda X: np.square(X[:, :2] - [0.6, 0.5]).sum(1) < 0.25 / np.pi,
}


def make_space(input_count: int) -> InputSpace:
    return InputSpace.from_config({f"x{index}": [0, 1] for index in range(input_count)})


def choose_with_dklab(
    model: str, goal: Goal, X: np.ndarray, y: np.ndarray, seed: int
) -> np.ndarray:
    space, is_ok = make_space(X.shape[1]), ~np.isnan(y)
    fitted = MODELS[model](random_state=seed).fit(X[is_ok], y[is_ok])
    history = RunHistory.fit(space, X[is_ok], y[is_ok], X[~is_ok], fitted.outlier_indices_)
    selector = PointSelector(fitted, space.to_columns(), space, history, goal)
    return selector.select_rows(BATCH_SIZE, seed + len(X)).rows


def choose_with_botorch(X: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """The loop of BoTorch's introduction, with its recommended batch acquisition function."""
    import torch
    from botorch.acquisition.logei import qLogNoisyExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed + len(X))
    model = SingleTaskGP(inputs := torch.tensor(X), torch.tensor(-y[:, None]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, X.shape[1])
    acquisition = qLogNoisyExpectedImprovement(model, inputs)
    return optimize_acqf(acquisition, bounds, BATCH_SIZE, num_restarts=5, raw_samples=128)[
        0
    ].numpy()


def run_loop(function: Function, input_count: int, choose: Choose, seed: int) -> np.ndarray:
    """Return the result of each run."""
    X = Design("sobol", seed).make_rows(make_space(input_count), START_COUNT)
    while len(X) < RUN_COUNT:
        X = np.vstack([X, choose(X, function(X), seed)])
    return function(X)


def measure_regret(choose: Choose, seed_count: int) -> None:
    log_regrets = []
    for name, (function, input_count) in FUNCTIONS.items():
        start = time.process_time()
        regrets = [run_loop(function, input_count, choose, i).min() for i in range(seed_count)]
        log_regrets.append(np.log(np.maximum(regrets, 1e-10)).mean())
        print(
            f"{name}: {np.exp(log_regrets[-1]):.2g} ({', '.join(f'{r:.2g}' for r in regrets)}), "
            f"{(time.process_time() - start) / seed_count:.1f} CPU seconds a loop",
            flush=True,
        )
    print(f"geometric mean: {np.exp(np.mean(log_regrets)):.2g}")


def measure_failures(model: str, seed_count: int) -> None:
    """The seeds take the regions in turn. The function's maximum is in the slab and the corner."""
    goal: Goal
    for goal in ("error", "maximize"):
        fractions = []
        for seed in range(seed_count):
            is_failing = list(FAILURE_REGIONS.values())[seed % len(FAILURE_REGIONS)]

            def simulate(X: np.ndarray, is_failing: Function = is_failing) -> np.ndarray:
                values = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 0] * np.cos(5 * X[:, 2]) / 2
                return np.where(is_failing(X), np.nan, values)

            results = run_loop(simulate, 3, partial(choose_with_dklab, model, goal), seed)
            fractions.append(np.isnan(results[START_COUNT:]).mean())
        print(
            f"{goal}: {np.mean(fractions):.1%} of chosen runs fail; {np.round(fractions, 3)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("measurement", choices=["failures", "regret", "botorch"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--model", choices=MODELS, default="deep_kernel")
    arguments = parser.parse_args()
    if arguments.measurement == "failures":
        measure_failures(arguments.model, arguments.seeds)
    elif arguments.measurement == "regret":
        measure_regret(partial(choose_with_dklab, arguments.model, "minimize"), arguments.seeds)
    else:
        measure_regret(choose_with_botorch, arguments.seeds)
