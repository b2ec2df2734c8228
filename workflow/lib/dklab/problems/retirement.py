"""Consumption before a choice to retire: with work w in {0, 1} and no interest, maximise
log c + discount * log(wealth - c + w * wage) - w * effort."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem


def compute_consumption(X: np.ndarray) -> np.ndarray:
    wealth, wage, effort, discount = X.T
    works = (1 + discount) * np.log1p(wage / wealth) > effort
    return (wealth + works * wage) / (1 + discount)


PROBLEM = SyntheticProblem(
    description="Consumption, which jumps down at the wealth where a worker chooses to retire.",
    truth=compute_consumption,
    bounds=[(1.0, 6.0), (1.0, 2.0), (0.5, 1.0), (0.85, 0.99)],
    names=["wealth", "wage", "effort", "discount"],
    train_row_count=200,
    noise_std=0.0,
)
