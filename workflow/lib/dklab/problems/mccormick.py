"""The blog post's problem (Ruglioni, Deep kernel learning, 2024)."""

import numpy as np

from dklab.problems.synthetic import Design, SyntheticProblem, make_grid

BOUNDS = [(-1.5, 4.0), (-3.0, 4.0)]


def _compute_truth(X: np.ndarray) -> np.ndarray:
    x1, x2 = X.T
    return np.sin(x1 + x2) + (x1 - x2) ** 2 - 1.5 * x1 + 2.5 * x2 + 1


def _draw_design(rng: np.random.Generator) -> Design:
    return make_grid(BOUNDS, 5), make_grid(BOUNDS, 100), rng.normal(size=25)


PROBLEM = SyntheticProblem(
    description="McCormick's function from a noisy 5×5 grid: smooth, with very few rows.",
    truth=_compute_truth,
    bounds=BOUNDS,
    train_row_count=25,
    noise_std=1.0,
    names=["x1", "x2"],
    design=_draw_design,
    published_models={"gpytorch_gp": {}, "gpytorch_dkl": {}},
    views={"surface": make_grid(BOUNDS, 40)},
)
