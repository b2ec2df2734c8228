"""A regime with a curved boundary."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem, compute_wave

PROBLEM = SyntheticProblem(
    description="sin u + 0.2u, where u = x0 jumps by 2 inside a circle of radius 1.6.",
    truth=lambda X: compute_wave(X[:, 0] + 2 * (np.hypot(*X.T) <= 1.6)),
    bounds=[(-2.5, 2.5)] * 2,
    train_row_count=200,
    noise_std=0.05,
)
