"""A smooth control in many dimensions."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem

PROBLEM = SyntheticProblem(
    description="A sine wave along the diagonal of a 20-D box.",
    truth=lambda X: np.sin(X.sum(1) / np.sqrt(20)),
    bounds=[(-2.5, 2.5)] * 20,
    train_row_count=200,
    noise_std=0.1,
)
