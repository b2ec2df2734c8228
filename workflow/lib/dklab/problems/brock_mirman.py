"""Stochastic growth with log utility and full depreciation (Brock and Mirman, 1972)."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem


def compute_next_capital(X: np.ndarray) -> np.ndarray:
    capital, productivity, share, discount = X.T
    return share * discount * productivity * capital**share


PROBLEM = SyntheticProblem(
    description="Next period's capital in the Brock–Mirman model: a smooth control.",
    truth=compute_next_capital,
    bounds=[(0.05, 0.5), (0.8, 1.2), (0.25, 0.45), (0.9, 0.99)],
    names=["capital", "productivity", "share", "discount"],
    train_row_count=100,
    noise_std=0.0,
)
