"""A household that saves against income risk and cannot borrow (Aiyagari, 1994).

Log income is an AR(1) process on a Rouwenhorst grid, with mean income 1. The policy comes from the
endogenous grid method (Carroll, 2006), and the distribution from lotteries (Young, 2010).
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.stats import binom

PERSISTENCE = 0.9
ASSETS = 20 * np.linspace(0, 1, 80) ** 3
HORIZON = 40
TRANSFER = 0.1


def solve(beta, rate, income_std, state_count, risk_aversion):
    income, transition = discretize_income(income_std, state_count)
    cash = (1 + rate) * ASSETS + income[:, None]
    consumption = solve_policy(beta, rate, risk_aversion, cash, transition)
    law_of_motion = make_law_of_motion(cash - consumption, transition)
    distribution = compute_stationary_distribution(law_of_motion)
    assets = np.tile(ASSETS, state_count)
    if (top_mass := distribution[assets > 0.9 * ASSETS[-1]].sum()) > 1e-3:
        raise RuntimeError(f"{top_mass:.1%} of households are at the top of the asset grid")

    # A transfer raises everyone's assets once; aggregate consumption then decays to its mean.
    shock = make_law_of_motion(ASSETS + TRANSFER / (1 + rate) + 0 * cash, np.eye(state_count))
    deviation, response = shock @ distribution - distribution, np.empty(HORIZON)
    for period in range(HORIZON):
        response[period] = deviation @ consumption.ravel() / TRANSFER
        deviation = law_of_motion @ deviation
    return {"mean_assets": distribution @ assets, "mpc": response[0], "response": response}


def discretize_income(income_std, state_count):
    """Return the income of each state, and the transition matrix."""
    step_count, stay = state_count - 1, (1 + PERSISTENCE) / 2
    states = np.arange(state_count)
    transition = np.array(
        [
            np.convolve(
                binom.pmf(states[: state + 1], state, stay),
                binom.pmf(states[: state_count - state], step_count - state, 1 - stay),
            )
            for state in states
        ]
    )
    income = np.exp(income_std * np.sqrt(step_count) * np.linspace(-1, 1, state_count))
    return income / (binom.pmf(states, step_count, 0.5) @ income), transition


def solve_policy(beta, rate, risk_aversion, cash, transition):
    """Return consumption by income state and assets."""
    consumption = cash
    for _ in range(5000):
        expected = beta * (1 + rate) * transition @ consumption**-risk_aversion
        endogenous_cash = expected ** (-1 / risk_aversion) + ASSETS
        pairs = zip(cash, endogenous_cash, strict=True)
        savings = np.array([np.interp(row, grid, ASSETS) for row, grid in pairs])
        previous, consumption = consumption, cash - savings
        if np.abs(consumption - previous).max() < 1e-8:
            return consumption
    raise RuntimeError("the policy did not converge")


def make_law_of_motion(savings, transition):
    """Return the matrix that advances the distribution over (income state, assets) by a period."""
    savings = savings.clip(0, ASSETS[-1])
    lower = (np.searchsorted(ASSETS, savings, side="right") - 1).clip(max=len(ASSETS) - 2)
    upper_share = ((savings - ASSETS[lower]) / np.diff(ASSETS)[lower]).ravel()
    targets = (lower + len(ASSETS) * np.arange(len(savings))[:, None]).ravel()
    sources = np.tile(np.arange(savings.size), 2)
    lottery = sparse.csr_array(
        (np.hstack([1 - upper_share, upper_share]), (np.hstack([targets, targets + 1]), sources)),
        shape=(savings.size, savings.size),
    )
    return sparse.kron(transition.T, sparse.eye_array(len(ASSETS)), format="csr") @ lottery


def compute_stationary_distribution(law_of_motion):
    size = law_of_motion.shape[0]
    balance = (sparse.eye_array(size) - law_of_motion).tocsr()[1:]
    system = sparse.vstack([sparse.csr_array(np.ones((1, size))), balance], format="csc")
    return spsolve(system, np.eye(1, size).ravel())
