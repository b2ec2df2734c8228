"""The economic problems, against their optimality conditions."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from dklab import DeepKernelRegressor
from dklab.problems import black_scholes, borrowing_limit, brock_mirman, retirement


def get_sample_rows(module, row_count=40):
    data = module.PROBLEM.make_dataset(0)
    return data.X[:row_count], data.truth[:row_count]


def test_saving_satisfies_kuhn_tucker_conditions():
    X, saved = get_sample_rows(borrowing_limit)
    wealth, income, discount, interest, aversion = X.T
    ratio = (wealth - saved) ** -aversion / (
        discount * interest * (income + interest * saved) ** -aversion
    )
    bound = saved == 0
    assert 5 < bound.sum() < 35
    np.testing.assert_allclose(ratio[~bound], 1)
    assert (ratio[bound] >= 1).all()


def test_consumption_is_optimal_over_both_choices():
    def solve_choice(wealth, wage, effort, discount, works):
        budget = wealth + works * wage

        def compute_loss(c):
            return works * effort - np.log(c) - discount * np.log(budget - c)

        result = optimize.minimize_scalar(compute_loss, bounds=(1e-6, budget - 1e-6))
        return result.fun, result.x, works

    X, consumed = get_sample_rows(retirement)
    _, expected, works = np.transpose(
        [min(solve_choice(*row, 0), solve_choice(*row, 1)) for row in X]
    )
    assert 5 < works.sum() < 35
    np.testing.assert_allclose(consumed, expected, rtol=1e-4)


def test_call_price_is_discounted_expected_payoff():
    for (spot, years, volatility, rate), price in zip(
        *get_sample_rows(black_scholes, 8), strict=True
    ):
        final = stats.lognorm(
            volatility * years**0.5, scale=spot * np.exp((rate - volatility**2 / 2) * years)
        )
        payoff = integrate.quad(final.sf, 1, 12, points=[1.3, 2])[0]
        assert price == pytest.approx(np.exp(-rate * years) * payoff, abs=1e-7)


def test_surrogate_gradient_matches_delta():
    data = black_scholes.PROBLEM.make_dataset(0)
    model = DeepKernelRegressor().fit(data.X[:200], data.y[:200])
    spot, years, volatility, rate = data.X[200:].T
    delta = stats.norm.cdf(
        (np.log(spot) + (rate + volatility**2 / 2) * years) / (volatility * years**0.5)
    )
    assert np.sqrt(np.mean((model.gradient(data.X[200:])[:, 0] - delta) ** 2)) < 0.03


def test_growth_satisfies_euler_equation_for_any_shock():
    X, capital = get_sample_rows(brock_mirman)
    start, productivity, share, discount = X.T
    consumed = productivity * start**share - capital
    for shock in (0.7, 1.4):
        next_capital = brock_mirman.compute_next_capital(
            np.column_stack([capital, 0 * share + shock, share, discount])
        )
        output = shock * capital**share
        np.testing.assert_allclose(
            1 / consumed, discount * share * output / capital / (output - next_capital)
        )
