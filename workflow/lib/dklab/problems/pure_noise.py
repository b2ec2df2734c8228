"""A control with nothing to learn."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem

PROBLEM = SyntheticProblem(
    description="Noise that has nothing to do with its five inputs.",
    truth=lambda X: np.zeros(len(X)),
    bounds=[(0.0, 1.0)] * 5,
    train_row_count=80,
    noise_std=1.0,
)
