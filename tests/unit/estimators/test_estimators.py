"""The estimators' options, their accuracy, and their place in scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from conftest import make_base_data
from dklab import DeepKernelRegressor, GPRegressor, load
from dklab.estimators.boosting import BoostingRegressor, export_trees, predict_trees
from dklab.estimators.deep_kernel import regressor
from dklab.estimators.projection_gp import ProjectionGPRegressor
from dklab.evaluation.metrics import compute_metrics
from dklab.problems import friedman1, hidden_regime, ridge


def make_tanh_module():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))


def compute_problem_metrics(problem, model, seed=0):
    data, rows = problem.PROBLEM.make_dataset(seed), problem.PROBLEM.train_row_count
    model.fit(data.X[:rows], data.y[:rows])
    return compute_metrics(
        model.predict_distribution(data.X[rows:]), data.y[rows:], data.truth[rows:]
    )


@pytest.mark.parametrize(
    "model",
    [
        GPRegressor(structure="ard", kernel="rbf"),
        pytest.param(DeepKernelRegressor("quick"), marks=pytest.mark.slow),
    ],
    ids=["gp", "deep"],
)
def test_estimator_passes_scikit_learn_checks(model):
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_pipelines_and_searches(base):
    X, y = pd.DataFrame(base[0], columns=list("abc")), pd.Series(base[1])
    pipeline = make_pipeline(StandardScaler(), DeepKernelRegressor("quick"))
    assert cross_val_score(pipeline, X, y, cv=2).min() > 0.9
    search = GridSearchCV(GPRegressor(structure="ard"), {"kernel": ["matern32", "rbf"]}, cv=3)
    assert search.fit(X, y, noise_std=np.full(60, 0.05)).best_estimator_.kernel_ == "rbf"


def test_pipeline_sets_pandas_output(base):
    X = pd.DataFrame(base[0], columns=list("abc"))
    pipeline = make_pipeline(StandardScaler(), GPRegressor()).set_output(transform="pandas")
    features = pipeline.fit(X, base[1]).transform(X)
    assert features.columns.tolist() == ["gpregressor0", "gpregressor1", "gpregressor2"]
    assert pipeline.get_feature_names_out().tolist() == features.columns.tolist()


def test_metadata_routing_passes_groups_and_weights(base, monkeypatch):
    received = []
    fit_target = GPRegressor._fit_target

    def record_rows(self, rows, seed):
        received.append(rows)
        return fit_target(self, rows, seed)

    monkeypatch.setattr(GPRegressor, "_fit_target", record_rows)
    params = {"groups": np.arange(60) // 3, "sample_weight": 1 + np.arange(60) % 2}
    with config_context(enable_metadata_routing=True):
        model = GPRegressor(structure="ard").set_fit_request(groups=True, sample_weight=True)
        model.set_score_request(sample_weight=False)
        cross_val_score(model, *base[:2], cv=GroupKFold(2), params=params)
    assert [(len(set(rows.groups)), set(rows.weights)) for rows in received] == [(10, {1, 2})] * 2


@pytest.mark.parametrize(
    "model",
    [
        DeepKernelRegressor(feature_map=make_tanh_module()),
        pytest.param(DeepKernelRegressor("thorough"), marks=pytest.mark.slow),
    ],
    ids=["module", "thorough"],
)
def test_sampled_networks_fit_a_step_better_than_the_baseline(model):
    X, y = make_base_data(400, 0)
    y += 3 * (X[:, 2] > X[:, 1])
    errors = [
        np.abs(each.fit(X[:110], y[:110]).predict(X[110:]) - y[110:]).mean()
        for each in (model, GPRegressor())
    ]
    assert model.family_weights_["plain"] < 0.5 and errors[0] < 0.8 * errors[1]


def test_ard_structure_matches_scikit_learn(base):
    X, y, new, _ = base
    kernel = ConstantKernel() * Matern(np.ones(3), nu=2.5) + WhiteKernel(0.1)
    oracle = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    actual = GPRegressor(kernel="matern52", structure="ard").fit(X, y).predict(new, return_std=True)
    np.testing.assert_allclose(actual, oracle.fit(X, y).predict(new, return_std=True), atol=0.01)


@pytest.mark.slow
def test_deep_kernel_beats_baseline_on_hidden_regime():
    deep = pd.DataFrame(
        compute_problem_metrics(hidden_regime, DeepKernelRegressor(), seed) for seed in range(3)
    )
    plain = pd.DataFrame(
        compute_problem_metrics(hidden_regime, GPRegressor(), seed) for seed in range(3)
    )
    assert (deep["rmse"] / plain.rmse).median() < 0.65
    assert deep["nlpd"].median() < -1.3
    assert 0.92 < deep["coverage95"].mean() < 0.98


def test_deep_kernel_on_smooth_data_selects_baseline():
    model = DeepKernelRegressor()
    assert (
        compute_problem_metrics(friedman1, model).rmse
        < 1.05 * compute_problem_metrics(friedman1, GPRegressor()).rmse
    )
    assert model.family_weights_["plain"] > 0.7
    assert sum(model.family_weights_.values()) == pytest.approx(1)


def test_competitive_baseline_is_refitted_with_the_full_budget(base, monkeypatch):
    monkeypatch.setattr(regressor, "get_baseline_row_counts", lambda effort, rows: [30, 2000])
    X, y, new, _ = base
    np.testing.assert_allclose(
        DeepKernelRegressor("quick").fit(X, y).predict(new), GPRegressor().fit(X, y).predict(new)
    )


def test_a_projection_undoes_a_rotation():
    rotated, plain = (
        compute_problem_metrics(ridge, cls()) for cls in (ProjectionGPRegressor, GPRegressor)
    )
    assert rotated.rmse < 0.3 * plain.rmse


@pytest.mark.parametrize(
    ("settings", "features"),
    [
        ({"kernel": "matern32"}, 3),
        ({"kernel": "spectral_mixture"}, 20),
        ({"hidden_layers": (8,), "latent_dim": 2}, 2),
        ({"hidden_layers": [8, 8, 4], "latent_dim": 4}, 4),
        ({"sampling": False}, 2),
    ],
)
def test_options_take_effect(base, settings, features):
    X, y, new, y_new = base
    model = DeepKernelRegressor("quick", **settings).fit(X, y)
    assert model.score(new, y_new) > 0.9
    if "hidden_layers" in settings:
        layers = model.mixture_.components[-1].ensemble.gp_model.feature_map.hidden
        assert [sum(layer.values()) for layer in layers] == list(settings["hidden_layers"])
    assert model.transform(new).shape == (200, features)
    if "kernel" in settings:
        assert model.mixture_.components[-1].ensemble.gp_model.kernel == settings["kernel"]
    if "sampling" in settings:
        assert model.family_weights_ == {"deep": 1}


@pytest.mark.parametrize("model", [GPRegressor(), DeepKernelRegressor("quick")], ids=["gp", "deep"])
def test_known_noise_of_each_row_is_used(base, model):
    X, y, new, y_new = base
    noise = np.where(np.arange(60) % 4, 0.05, 5.0)
    noisy_y = y + np.random.default_rng(0).normal(0, noise - 0.05)
    assert model.fit(X, noisy_y, noise_std=noise).score(new, y_new) > 0.95
    assert (model.predict(new, return_std=True)[1] >= np.sqrt(np.mean(noise**2))).all()


def test_noise_that_depends_on_the_input_is_found():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (200, 2))
    y = X[:, 0] + rng.normal(0, np.where(X[:, 1] > 0, 0.5, 0.03))
    prediction = DeepKernelRegressor().fit(X, y).predict_distribution([[0, -0.6], [0, 0.6]])
    quiet_width, noisy_width = np.ptp(prediction.interval(0.5), axis=0)
    assert noisy_width > 6 * quiet_width
    assert prediction.std[1] > 4 * prediction.std[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"effort": "quik"}, "Did you mean 'quick'"),
        ({"kernel": "matern"}, "Unknown kernel"),
        ({"hidden_layers": [4, 0]}, "hidden_layers"),
        ({"latent_dim": 1.5}, "latent_dim"),
        ({"noise_std": -1}, "noise_std"),
        ({"noise_std": [1, 2]}, "each of the 60 rows"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"device": "gpu"}, "device must be"),
        ({"device": "cuda:99"}, "GPUs asked for"),
        ({"feature_map": torch.nn.Linear(5, 2)}, "rows of 3 inputs"),
        ({"feature_map": torch.nn.Tanh()}, "parameters to train"),
        ({"feature_map": torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Softmax(0))}, "batch"),
    ],
)
def test_bad_settings_are_named(base, settings, message):
    with pytest.raises(ValueError, match=message):
        DeepKernelRegressor(**settings).fit(*base[:2])


def test_exported_trees_predict_as_scikit_learns_do(base):
    X, y, new, _ = base
    booster = HistGradientBoostingRegressor(min_samples_leaf=2, max_iter=20).fit(X, y)
    np.testing.assert_allclose(
        predict_trees(export_trees(booster), np.vstack([X, new])),
        booster.predict(np.vstack([X, new])),
    )


def test_boosting_intervals_are_calibrated():
    assert 0.9 < compute_problem_metrics(friedman1, BoostingRegressor()).coverage95 < 0.99


@pytest.mark.slow
def test_large_table_uses_large_networks_and_sparse_posteriors(tmp_path):
    X, y = make_base_data(14_000, 5)
    y += 2 * (X[:, 2] > X[:, 1])
    model = DeepKernelRegressor("quick").fit(X[:11_000], y[:11_000])
    assert model.family_weights_.keys() == {
        "plain",
        "large_smooth",
        "large_sparse",
        "large_rough_noisy",
    }
    assert model.is_approximate_ and all(
        component.ensemble.is_sparse for component in model.mixture_.components
    )
    model.save(tmp_path / "m.safetensors")
    prediction = load(tmp_path / "m.safetensors").predict_distribution(X[11_000:])
    np.testing.assert_allclose(
        [prediction.mean, prediction.std], model.predict(X[11_000:], return_std=True)
    )
    scores = compute_metrics(prediction, y[11_000:])
    assert scores.nlpd < -1.3 and 0.92 < scores.coverage95 < 0.98
