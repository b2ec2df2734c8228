"""The price of a European call with strike 1 (Black and Scholes, 1973)."""

import math

import numpy as np

from dklab.problems.synthetic import SyntheticProblem

_normal_cdf = np.vectorize(lambda z: math.erfc(-z / math.sqrt(2)) / 2)  # planning imports no SciPy


def compute_price(X: np.ndarray) -> np.ndarray:
    spot, years, volatility, rate = X.T
    spread = volatility * np.sqrt(years)
    upper = (np.log(spot) + rate * years) / spread + spread / 2
    return spot * _normal_cdf(upper) - np.exp(-rate * years) * _normal_cdf(upper - spread)


PROBLEM = SyntheticProblem(
    description="A call's price, which sharpens to a kink as expiry nears (down to two days).",
    truth=compute_price,
    bounds=[(0.7, 1.3), (0.005, 1.0), (0.1, 0.4), (0.0, 0.06)],
    names=["spot", "years", "volatility", "rate"],
    train_row_count=200,
    noise_std=0.0,
)
