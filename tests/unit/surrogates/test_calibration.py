"""`calibrate_parameters` and `dklab calibrate`, with fitted models."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dklab
from dklab.cli.main import main
from dklab.surrogates.calibration import CalibrationWarning
from dklab.utils.errors import InputError

X = pd.DataFrame(stats.qmc.Sobol(2, rng=0).random(32), columns=["a", "b"])
Y = pd.DataFrame({"total": X["a"] + X["b"], "gap": X["a"] - X["b"]})
OBSERVED = {"gap": (0.4, 0.02), "total": (1.0, 0.02)}  # a = 0.7, b = 0.3


def fit_model(inputs, targets):
    return dklab.GPRegressor(structure="ard", kernel="rbf", random_state=0).fit(inputs, targets)


@pytest.fixture(scope="module")
def model():
    return fit_model(X, Y)


def assert_true_posterior(samples):
    np.testing.assert_allclose(samples[["a", "b"]].mean(), [0.7, 0.3], atol=0.003)
    np.testing.assert_allclose(samples[["a", "b"]].std(), 0.02 / 2**0.5, rtol=0.1)


def test_targets_are_matched_by_name_and_not_by_order(model):
    calibration = dklab.calibrate_parameters(model, OBSERVED)
    assert_true_posterior(calibration.samples)
    suggestions = calibration.suggest(3)
    assert len(suggestions.drop_duplicates()) == 3
    np.testing.assert_allclose(suggestions.mean(), [0.7, 0.3], atol=0.1)


def test_low_rank_model_of_a_dataframe_knows_its_targets(tmp_path):
    estimator = dklab.GPRegressor(structure="ard", kernel="rbf", random_state=0)
    low_rank_model = dklab.LowRankRegressor(estimator).fit(X, Y.assign(double=2 * X["a"]))
    low_rank_model.save(path := tmp_path / "m.safetensors")
    calibration = dklab.calibrate_parameters(path, {"Gap": (0.4, 0.02), "total": (1.0, 0.02)})
    assert_true_posterior(calibration.samples)
    assert calibration.residuals.index.tolist() == ["gap", "total"]


def test_input_may_be_a_category_in_one_model_and_a_number_in_another():
    levels = np.resize([2, 5, 3], len(X))
    models = {
        "total": fit_model(X.assign(level=pd.Categorical(levels)), Y["total"] + levels),
        "gap": fit_model(X.assign(level=levels), Y["gap"] + levels),
    }
    observed = {"gap": (5.4, 0.02), "total": (6.0, 0.02)}
    samples = dklab.calibrate_parameters(models, observed).samples
    assert_true_posterior(samples)
    assert set(samples["level"]) == {"5"}


@pytest.mark.slow
def test_models_may_differ_in_column_order_and_categories():
    regimes = np.resize(["x", "y", "z"], len(X))
    shifted = Y["total"] + np.select([regimes == "x", regimes == "y"], [5, 10])
    models = {
        "total": fit_model(X.assign(regime=regimes)[["regime", "b", "a"]], shifted.to_numpy()),
        "gap": fit_model(X.assign(regime=np.resize(["y", "z"], len(X))), Y["gap"].to_numpy()),
    }
    samples = dklab.calibrate_parameters(models, OBSERVED | {"total": (11, 0.02)}).samples
    assert_true_posterior(samples)
    assert set(samples["regime"]) == {"y"}


@pytest.mark.slow
def test_path_posterior_matches_grid_on_the_true_function():
    def compute_paths(inputs):
        a, b = np.transpose(inputs)[..., None]
        return (1 + a) * np.exp(-(0.2 + b) * np.linspace(0, 3, 25))

    estimator = dklab.GPRegressor(structure="ard", kernel="rbf", random_state=0)
    path_model = dklab.LowRankRegressor(estimator, max_rank=4).fit(X, compute_paths(X.to_numpy()))
    values = np.random.default_rng(0).normal(compute_paths([0.4, 0.6]), 0.05)
    samples = dklab.calibrate_parameters(path_model, {"irf": (values, 0.05)}).samples
    grid = np.indices((200, 200)).reshape(2, -1).T / 200
    weights = stats.norm(compute_paths(grid), 0.05).pdf(values).prod(1)
    mean = np.average(grid, 0, weights)
    std = np.sqrt(np.average((grid - mean) ** 2, 0, weights))
    assert (np.abs(samples.mean() - mean) < 0.2 * std).all()
    np.testing.assert_allclose(samples.std(), std, rtol=0.1)


def test_exact_values_and_one_free_input(model):
    calibration = dklab.calibrate_parameters(
        model, {"gap": (0.4, 0)}, fix={"b": 0.3}, sample_count=5
    )
    np.testing.assert_allclose(calibration.samples, [[0.7, 0.3]] * 5, atol=0.003)
    assert calibration.summary.index.tolist() == ["a"]
    assert calibration.findings[-1] == "No value is observed for total."
    assert dklab.plot_implausibility(calibration).axes[0].get_xlabel() == "a"


def test_unreachable_value_warns(model):
    with pytest.warns(
        CalibrationWarning, match="No input can match the data: gap is observed at 9"
    ):
        dklab.calibrate_parameters(model, {"gap": (9, 0.1)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": {"gaps": (0, 1)}}, "Did you mean 'gap'"),
        ({"models": []}, "models is empty"),
        ({"models": [object()]}, "must be one of dklab's"),
        ({"fix": {"a": 0, "b": 0}}, "Every input is fixed"),
        ({"priors": {"a": stats.uniform(5, 1)}}, "has no mass"),
        ({"priors": {"a": (0.5, 0.1)}}, "frozen SciPy distribution"),
        ({"sample_count": 10**6}, "from 1 to 100,000"),
        ({"seed": -1}, "non-negative"),
        ({"bounds": {"a": 0.5}}, r"must be \(low, high\)"),
    ],
)
def test_invalid_arguments_are_rejected(model, options, message):
    with pytest.raises(InputError, match=message):
        dklab.calibrate_parameters(**{"models": model, "observed": OBSERVED} | options)


def test_ambiguous_models_are_rejected(model):
    with pytest.raises(InputError, match="Several models predict 'total'"):
        dklab.calibrate_parameters([model, model], OBSERVED)
    with pytest.raises(InputError, match="shares no value of input 'a'"):
        dklab.calibrate_parameters([model.estimators_[0], fit_model(X + 5, Y["gap"])], OBSERVED)


def test_command_writes_samples_summary_and_figures(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("model.safetensors")
    (tmp_path / "observed.csv").write_text(text := "target,value,std\nGap,0.4,0.02\ntotal,1,0.02\n")
    command = ["calibrate", "model.safetensors", "--observed", "observed.csv"]
    main([*command, "--summary", "s.csv", "--corner", "c.svg", "--implausibility", "i.png"])
    output = capsys.readouterr()
    assert_true_posterior(pd.read_csv(io.StringIO(output.out)))
    assert output.err.startswith("The data give a = 0.")
    assert pd.read_csv("s.csv")["identification"].tolist() == ["identified"] * 2
    assert "<svg" in (tmp_path / "c.svg").read_text()
    assert (tmp_path / "i.png").read_bytes().startswith(b"\x89PNG")
    for option, path in (("--output", "observed.csv"), ("--corner", "s.csv")):
        with pytest.raises(SystemExit, match="2"):
            main([*command, option, path])
    assert (tmp_path / "observed.csv").read_text() == text
