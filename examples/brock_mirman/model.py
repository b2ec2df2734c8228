"""Stochastic growth with log utility and full depreciation (Brock and Mirman, 1972).

Output is y = z k^ALPHA, log z is an AR(1) process with persistence rho, and the optimal policy
saves k' = ALPHA beta y.
"""

import numpy as np
from scipy.signal import lfilter

ALPHA = 0.35
SHOCK_STD = 0.02
BURN_IN_COUNT, PERIOD_COUNT = 100, 100
SIMULATED_ECONOMY_COUNT = 1000


def draw_shocks(economy_count, seed):
    shape = economy_count, BURN_IN_COUNT + PERIOD_COUNT
    return np.random.default_rng(seed).normal(0, SHOCK_STD, shape)


# Every run uses the same shocks, so that the moments are smooth in the parameters.
SHOCKS = draw_shocks(SIMULATED_ECONOMY_COUNT, seed=0)


def simulate_moments(beta, rho):
    moments = compute_moments(*simulate_panel(beta, rho, SHOCKS))
    return {name: values.mean() for name, values in moments.items()}


def simulate_panel(beta, rho, shocks):
    """Return output and capital, each of shape (economies, periods)."""
    log_productivity = lfilter([1], [1, -rho], shocks)
    deviation = lfilter([1], [1, -ALPHA], log_productivity)[:, BURN_IN_COUNT:]
    output = (ALPHA * beta) ** (ALPHA / (1 - ALPHA)) * np.exp(deviation)
    return output, ALPHA * beta * output


def compute_moments(output, capital):
    """Return each economy's moments."""
    log_output = np.log(output)
    centered = log_output - log_output.mean(1, keepdims=True)
    return {
        "mean_capital": capital.mean(1),
        "output_std": log_output.std(1),
        "autocorrelation": np.vecdot(centered[:, 1:], centered[:, :-1])
        / np.vecdot(centered, centered),
    }
