"""A smooth control with irrelevant inputs (Friedman, 1991)."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem


def _compute_truth(X: np.ndarray) -> np.ndarray:
    a, b, c, d, e = X.T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


PROBLEM = SyntheticProblem(
    description="Friedman's first function: smooth in five inputs, blind to five more.",
    truth=_compute_truth,
    bounds=[(0.0, 1.0)] * 10,
    train_row_count=150,
    noise_std=0.2,
)
