"""The mixture's density, quantiles and CRPS, against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

from dklab.estimators.prediction import UNBOUNDED, Prediction

ROW_COUNT = 7


@pytest.fixture(params=["gaussian", "spread", "skewed", "censored", "censored_skewed"])
def mixture(request):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(5, ROW_COUNT)) * (9 if request.param == "spread" else 1)
    stds, skews = np.exp(rng.normal(size=means.shape)), rng.normal(size=means.shape)
    return Prediction(
        rng.dirichlet(np.ones(5)),
        means,
        stds,
        np.ones(ROW_COUNT),
        skews if "skewed" in request.param else None,
        (-0.5, 2.0) if "censored" in request.param else UNBOUNDED,
    )


def evaluate_oracle(mixture, row, method, x):
    """Evaluate "cdf" or "pdf" of the uncensored mixture with SciPy's distributions."""
    total = 0
    for index, weight in enumerate(mixture.weights):
        mean, std = mixture.means[index, row], mixture.stds[index, row]
        if mixture.skews is None:
            total += weight * getattr(stats.norm, method)(x, mean, std)
            continue
        skew = mixture.skews[index, row]
        distance, log_variance = std / abs(skew), np.log1p(skew**2)
        lognormal = stats.lognorm(log_variance**0.5, scale=distance * np.exp(-log_variance / 2))
        name = "sf" if method == "cdf" and skew < 0 else method
        total += weight * getattr(lognormal, name)(distance + np.sign(skew) * (x - mean))
    return total


def compute_oracle_cdf(mixture, row, x):
    lower, upper = mixture.bounds
    return np.where(x >= upper, 1, evaluate_oracle(mixture, row, "cdf", x) * (x >= lower))


def test_log_prob_matches_oracle_density_and_point_masses(mixture):
    y = np.linspace(-0.5, 2, ROW_COUNT)
    expected = np.array([evaluate_oracle(mixture, row, "pdf", y[row]) for row in range(ROW_COUNT)])
    if mixture.bounds != UNBOUNDED:
        expected[0] = evaluate_oracle(mixture, 0, "cdf", -0.5)
        expected[-1] = 1 - evaluate_oracle(mixture, -1, "cdf", 2)
    np.testing.assert_allclose(np.exp(mixture.log_prob(y)), expected, atol=1e-7)
    np.testing.assert_array_equal(mixture.log_prob(y[:, None]), mixture.log_prob(y))
    assert mixture.skews is None or np.isfinite(mixture.log_prob(-1e4)).all()


@pytest.mark.parametrize("row", [0, 3])
def test_moments_and_crps_match_integrals_of_the_oracle_cdf(mixture, row):
    x = np.sinh(np.linspace(-11, 11, 400_001))
    cdf = compute_oracle_cdf(mixture, row, x)
    mean = integrate.trapezoid((x > 0) - cdf, x)
    second_moment = integrate.trapezoid(2 * x * ((x > 0) - cdf), x)
    assert mixture.mean[row] == pytest.approx(mean, abs=2e-4)
    assert mixture.std[row] == pytest.approx(np.sqrt(second_moment - mean**2), rel=1e-3)
    for y in (0.301, -0.5, 40):
        expected = integrate.trapezoid((cdf - (x >= y)) ** 2, x)
        assert mixture.crps(y)[row] == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.95, 0.9999])
def test_interval_ends_are_oracle_quantiles(mixture, level):
    for probability, ends in zip(
        [(1 - level) / 2, (1 + level) / 2], mixture.interval(level), strict=True
    ):
        for row, end in enumerate(ends):
            below, above = compute_oracle_cdf(mixture, row, end + np.array([-1e-7, 1e-7]))
            assert below <= probability <= above


def test_pit_agrees_with_the_interval_on_point_masses(mixture):
    lower, upper = mixture.interval(0.6)
    for y in (-0.5, 0.3, 2):
        is_covered = np.abs(mixture.compute_pit(y) - 0.5) <= 0.3
        np.testing.assert_array_equal(is_covered, (lower <= y) & (y <= upper))


def test_censoring_keeps_a_mean_that_lies_between_the_bounds():
    means = np.array([-3, 0.1, 0.5, 0.9, 7])
    censored = Prediction.from_gaussian(means, np.full(5, 0.5), np.full(5, 0.1)).censor_at(0, 1)
    np.testing.assert_allclose(censored.mean, [0.01, 0.1, 0.5, 0.9, 0.99], atol=1e-6)


def test_bad_arguments_are_refused(mixture):
    with pytest.raises(ValueError, match="level"):
        mixture.interval(95)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        mixture.log_prob(np.zeros(3))
