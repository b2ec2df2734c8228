"""Replicates, groups, gross values, wide tables and extrapolation, under default settings."""

import numpy as np
import pytest
from sklearn.base import clone

from conftest import make_base_data
from dklab import DeepKernelRegressor, GPRegressor, load
from dklab.estimators.boosting import BoostingRegressor
from dklab.estimators.outliers import find_outliers
from dklab.estimators.projection_gp import ProjectionGPRegressor
from dklab.estimators.training_rows import TrainingRows

MODELS = {
    "gp": GPRegressor(),
    "projection_gp": ProjectionGPRegressor(),
    "boosting": BoostingRegressor(),
    "deep_kernel": DeepKernelRegressor("quick"),
}
X_TEST, Y_TEST = make_base_data(500, 1)


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


def evaluate_model(model, X, y):
    prediction = model.predict_distribution(X)
    lower, upper = prediction.interval()
    return np.sqrt(np.mean((prediction.mean - y) ** 2)), np.mean((lower <= y) & (y <= upper))


def test_mostly_zero_target_has_its_conditional_mean(model):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (400, 2)).astype(float)
    y = (rng.random(400) < 0.05 + 0.12 * X[:, 0]) * rng.gamma(9, 100, 400)
    prediction = model.fit(X, y).predict_distribution(X)
    for level in range(3):
        is_level = X[:, 0] == level
        assert prediction.mean[is_level].mean() == pytest.approx(y[is_level].mean(), abs=45)
    assert prediction.interval()[0].min() == 0
    assert evaluate_model(model, X, y)[1] > 0.92


def test_rare_offset_of_replicates_enters_the_mean():
    X = np.repeat(np.arange(12.0), 40)[:, None]
    y = 10 * X[:, 0] + 5 * (np.arange(480) % 20 == 0)
    assert GPRegressor().fit(X, y).predict([[0]]) == pytest.approx(0.25, abs=0.05)


def test_binary_target_beats_a_constant_and_is_covered(model):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, 1250), rng.integers(1, 4, 1250)]).astype(float)
    probabilities = 0.55 + 0.4 * X[:, 0] - 0.14 * X[:, 1]
    y = 1.0 * (rng.random(1250) < probabilities)
    rmse, coverage = evaluate_model(model.fit(X[:250], y[:250]), X[250:], y[250:])
    assert rmse < 1.04 * np.sqrt(np.mean((probabilities - y)[250:] ** 2)) and coverage > 0.9


def test_duplicates_of_an_integer_target_do_not_pass_for_zero_noise(model):
    X, y = make_base_data(80, 0)
    model.fit(np.tile(X, (3, 1)), np.tile(np.round(10 * y), 3))
    assert evaluate_model(model, X_TEST, np.round(10 * Y_TEST))[1] >= 0.9


def test_sample_weight_is_a_relative_precision(model):
    X, y = make_base_data(120, 0)
    is_noisy = np.arange(120) % 3 == 0
    y[is_noisy] += np.random.default_rng(0).normal(0, 1.5, 40)
    weighted = evaluate_model(model.fit(X, y, sample_weight=1 - 0.999 * is_noisy), X_TEST, Y_TEST)
    assert weighted[0] < 0.6 * evaluate_model(model.fit(X, y), X_TEST, Y_TEST)[0]
    assert weighted[1] > 0.88


def test_intervals_cover_new_groups(model):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1030, 2))
    y = X[:, 0] + np.sin(X[:, 1]) + rng.normal(0, 0.6, 1030)
    groups = np.repeat(np.arange(30), 5)
    model.fit(X[groups], y[groups] + rng.normal(0, 0.05, 150), groups=groups.astype(str))
    assert evaluate_model(model, X[30:], y[30:])[1] >= 0.88


def test_intervals_cover_later_periods(model):
    coverages = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = np.column_stack([np.arange(110), rng.normal(size=110)])
        y = X[:, 1] + rng.normal(0, 0.2, 110).cumsum()
        times = np.arange(100).astype("datetime64[D]")
        coverages.append(
            evaluate_model(model.fit(X[:100], y[:100], times=times), X[100:], y[100:])[1]
        )
    assert np.mean(coverages) >= 0.88


def test_intervals_cover_an_extrapolated_trend(model):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.uniform(0, 10, (100, 1)), rng.uniform(15, 20, (200, 1))])
    y = 2 * X[:, 0] + rng.normal(0, 0.5, 300)
    assert evaluate_model(model.fit(X[:100], y[:100]), X[100:], y[100:])[1] >= 0.95


def test_gross_values_are_named_and_cost_little(model):
    X, y = make_base_data(100, 0)
    clean_rmse = evaluate_model(model.fit(X, y), X_TEST, Y_TEST)[0]
    assert not len(model.outlier_indices_)
    y[[3, 7]], X[20, 0] = 50, 9999
    rmse, coverage = evaluate_model(model.fit(X, y), X_TEST, Y_TEST)
    assert model.outlier_indices_.tolist() == [3, 7, 20]
    assert rmse < 1.3 * clean_rmse and coverage > 0.88


def list_outliers(X, y):
    return np.flatnonzero(find_outliers(TrainingRows(X, y, np.ones(len(y))))).tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("errors", [[-999], [2.5], [-9, 20, 8, -99, 30]])
def test_gross_targets_of_any_size_are_found(errors, seed):
    X, y = make_base_data(100, seed)
    y[: len(errors)] += errors
    assert list_outliers(X, y) == list(range(len(errors)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["rare_regime", "step", "lognormal", "rare_event", "student"])
def test_jumps_and_heavy_tails_are_kept(kind, seed):
    X, y = make_base_data(150, seed)
    rng = np.random.default_rng(seed)
    y = {
        "rare_regime": y + 50 * (X[:, 2] >= np.sort(X[:, 2])[-3]),
        "step": 1.0 * (X[:, 0] > X[:, 1]) + 0.01 * y,
        "lognormal": np.exp(2 * y + rng.normal(size=150)),
        "rare_event": (np.arange(150) < 4) * rng.gamma(4, 200, 150),
        "student": y + rng.standard_t(2.5, 150),
    }[kind]
    assert list_outliers(np.column_stack([X, rng.lognormal(0, 1.5, 150)]), y) == []


@pytest.mark.parametrize(("name", "input_count"), [("gp", 499), ("deep_kernel", 150)])
def test_wide_table_is_fitted_as_well_as_its_relevant_inputs(name, input_count):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(800, input_count))
    y = np.sin(6 * X[:, 40]) + X[:, 7] + X[:, -1] ** 2 + rng.normal(0, 0.05, 800)
    rmse, coverage = evaluate_model(clone(MODELS[name]).fit(X[:300], y[:300]), X[300:], y[300:])
    assert rmse < 0.06 and coverage >= 0.9


def test_short_length_scale_is_not_taken_for_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2000, 1))
    y = np.sin(200 * np.pi * X[:, 0]) + rng.normal(0, 0.1, 2000)
    model = GPRegressor(structure="ard", kernel="rbf").fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [1, 2]}, r"groups has shape \(2,\)"),
        ({"groups": ["a", None] * 30}, "no missing one"),
        ({"times": [np.nan, *range(59)]}, "no missing one"),
        ({"groups": range(60), "times": range(60)}, "not both"),
        ({"sample_weight": [-1] + [1] * 59}, "negative or not finite in 1 rows"),
    ],
)
def test_invalid_row_metadata_is_named(base, arguments, message):
    with pytest.raises(ValueError, match=message):
        GPRegressor().fit(*base[:2], **arguments)


def test_weak_effect_of_one_input_is_not_taken_for_chance():
    """The slope is 3.7 standard errors from 0."""
    bands = np.repeat([0.0, 1, 2], 200)
    X = np.column_stack([bands, np.eye(3)[np.arange(600) % 3]])
    y = (np.arange(600) % 200 < np.repeat([8, 21, 31], 200)) * np.resize([700.0, 900, 1400], 600)
    y *= 1 + np.random.default_rng(0).normal(0, 0.15, 600)
    means = GPRegressor().fit(X, y).predict(X).reshape(3, -1).mean(1)
    np.testing.assert_allclose(means, y.reshape(3, -1).mean(1), atol=25)


@pytest.mark.parametrize(
    "function",
    [
        lambda X: np.exp(-60 * (np.hypot(*X.T) - 0.5) ** 2),
        lambda X: -np.exp(-60 * (np.hypot(*X.T) - 0.5) ** 2),
        lambda X: 1 / (1 + np.exp(15 * (X[:, 0] + np.sin(3 * X[:, 1])))),
    ],
    ids=["ridge", "trough", "logistic"],
)
def test_target_with_an_asymptote_has_a_useful_sd(function, tmp_path):
    X = np.random.default_rng(1).uniform(-1, 1, (1100, 2))
    y = function(X)
    GPRegressor().fit(X[:100], y[:100]).save(tmp_path / "model.safetensors")
    prediction = load(tmp_path / "model.safetensors").predict_distribution(X[100:])
    lower, upper = prediction.interval()
    assert np.mean(prediction.std**2) < 6**2 * np.mean((prediction.mean - y[100:]) ** 2)
    assert np.mean((lower <= y[100:]) & (y[100:] <= upper)) > 0.9
    assert (lower * upper >= 0).all()
