"""The notebook's main problem (Scheidegger, lecture 14, notebook 08)."""

import numpy as np

from dklab.problems.synthetic import Design, SyntheticProblem, compute_wave, make_grid

BOUNDS = [(-2.5, 2.5)] * 2


def _draw_design(rng: np.random.Generator) -> Design:
    rng.normal(size=18)  # the notebook draws its warm-up noise from this stream first
    train, test = rng.uniform(-2.5, 2.5, (120, 2)), rng.uniform(-2.5, 2.5, (400, 2))
    return train, test, rng.normal(scale=0.05, size=120)


def _make_slice(x1: float) -> np.ndarray:
    return np.column_stack([np.linspace(-2.5, 2.5, 200), np.full(200, x1)])


PROBLEM = SyntheticProblem(
    description="sin u + 0.2u, where u = x0 jumps by 2 when x1 turns positive.",
    truth=lambda X: compute_wave(X[:, 0] + 2 * (X[:, 1] >= 0)),
    bounds=BOUNDS,
    train_row_count=120,
    noise_std=0.05,
    design=_draw_design,
    teacher=lambda X: X[:, 0] + 2 / (1 + np.exp(-8 * X[:, 1])),
    published_models={"rbf_gp": {}, "matern_gp": {}, "teacher_gp": {}, "learned_feature_gp": {}},
    views={
        "surface": make_grid(BOUNDS, 120),
        "below": _make_slice(-1.2),
        "above": _make_slice(1.2),
    },
)
