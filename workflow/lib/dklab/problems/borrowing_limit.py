"""Saving over two periods: maximise u(wealth - a) + discount * u(income + interest * a), a >= 0,
where u'(c) = c^-aversion."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem


def compute_saving(X: np.ndarray) -> np.ndarray:
    wealth, income, discount, interest, aversion = X.T
    growth = (discount * interest) ** (1 / aversion)  # of consumption, by the Euler equation
    return np.maximum((growth * wealth - income) / (interest + growth), 0)


PROBLEM = SyntheticProblem(
    description="A household's saving, which has a kink where its borrowing limit binds.",
    truth=compute_saving,
    bounds=[(0.1, 3.0), (0.5, 1.5), (0.85, 0.99), (1.0, 1.1), (1.0, 5.0)],
    names=["wealth", "income", "discount", "interest", "aversion"],
    train_row_count=200,
    noise_std=0.0,
)
