"""The structures and warps that the baseline finds, and targets with a restricted support."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from dklab import GPRegressor


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (lambda a, b, c: np.sin(9 * a) + np.cos(8 * b) + np.sin(7 * c), "additive in a, b and c"),
        (lambda a, b, c: (0.1 + a) ** 2 / (0.05 + b) * np.exp(c), "log target"),
    ],
    ids=["additive", "power_law"],
)
def test_structure_is_found_named_and_beats_one_kernel(function, phrase):
    X = pd.DataFrame(np.random.default_rng(0).uniform(size=(360, 3)), columns=list("abc"))
    y = function(*X.to_numpy().T)
    auto, ard = (GPRegressor(structure=name).fit(X[:60], y[:60]) for name in ("auto", "ard"))
    assert phrase in auto.structure_ and ard.structure_ == "one joint kernel"
    assert compute_rmse(auto, X[60:], y[60:]) < 0.2 * compute_rmse(ard, X[60:], y[60:])


def test_linear_trend_is_extrapolated():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (100, 2))
    model = GPRegressor().fit(X, 10 - X[:, 0] + X[:, 1] / 9 + rng.normal(0, 0.1, 100) + 0.5)
    assert model.predict([[20, 0]]) == pytest.approx(-9.5, abs=1)


def test_lognormal_target_has_the_true_distribution_and_gradient():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 2))
    model = GPRegressor().fit(X, np.exp(3 * X[:, 0] + rng.normal(0, 0.7, 300)))
    new = np.array([[0.2, 0.5], [0.5, 0.5], [0.8, 0.5]])
    prediction, truth = (
        model.predict_distribution(new),
        stats.lognorm(0.7, scale=np.exp(3 * new[:, 0])),
    )
    np.testing.assert_allclose(prediction.mean, truth.mean(), rtol=0.2)
    np.testing.assert_allclose(prediction.interval(0.9), truth.interval(0.9), rtol=0.3)
    np.testing.assert_allclose(model.predict(new), prediction.mean)
    offset = np.array([1e-5, 0])
    difference = model.predict(new + offset) - model.predict(new - offset)
    np.testing.assert_allclose(model.gradient(new)[:, 0], difference / 2e-5, rtol=1e-4)
    assert model.sample_y(new, 1000).min() > 0


@pytest.mark.parametrize("kind", ["count", "proportion", "percentage", "positive"])
def test_predictions_stay_in_the_support_and_are_calibrated(kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2200, 2))
    latent = 2 * np.sin(5 * X[:, 0])
    noisy = latent + rng.normal(0, 0.5, 2200)
    y, upper_bound = {
        "count": (1.0 * rng.poisson(np.exp(latent)), np.inf),
        "proportion": (special.expit(1.5 * noisy), 1),
        "percentage": (np.clip(50 + 30 * noisy, 0, 100), 100),
        "positive": (rng.gamma(3, np.exp(latent)), np.inf),
    }[kind]
    prediction = GPRegressor().fit(X[:200], y[:200]).predict_distribution(X[200:])
    lower, upper = prediction.interval()
    assert np.mean((lower < 0) | (upper > upper_bound)) <= 0.01
    assert np.mean((lower <= y[200:]) & (y[200:] <= upper)) > 0.91
    errors = prediction.mean - y[200:]
    assert 0.6 < np.sqrt(np.mean(prediction.std**2) / np.mean(errors**2)) < 1.6
    assert prediction.mean.mean() == pytest.approx(y.mean(), rel=0.12)
    assert np.isfinite(prediction.log_prob(y[200:])).all()
