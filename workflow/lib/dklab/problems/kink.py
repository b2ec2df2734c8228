"""A continuous function with a crease."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem, compute_wave

PROBLEM = SyntheticProblem(
    description="sin u + 0.2u + 0.3·x3, where u = |2·x0 + x1 − x2| folds along an oblique plane.",
    truth=lambda X: compute_wave(np.abs(2 * X[:, 0] + X[:, 1] - X[:, 2])) + 0.3 * X[:, 3],
    bounds=[(-2.5, 2.5)] * 4,
    train_row_count=150,
    noise_std=0.02,
)
