"""The notebook's warm-up (Scheidegger, lecture 14, notebook 08)."""

import numpy as np

from dklab.problems.synthetic import Design, SyntheticProblem, compute_wave, make_grid

TEST_INPUTS = make_grid([(-4.5, 4.5)], 300)


def _draw_design(rng: np.random.Generator) -> Design:
    return make_grid([(-4, 4)], 18), TEST_INPUTS, rng.normal(scale=0.05, size=18)


PROBLEM = SyntheticProblem(
    description="sin x + 0.2x from 18 even points: smooth, so the baseline GP should suffice.",
    truth=lambda X: compute_wave(X[:, 0]),
    bounds=[(-4.5, 4.5)],
    train_row_count=18,
    noise_std=0.05,
    names=["x"],
    design=_draw_design,
    published_models={"rbf_gp": {"standardise": False}},
    views={"line": TEST_INPUTS},
)
