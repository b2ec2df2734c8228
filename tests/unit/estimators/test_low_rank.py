import numpy as np
import pandas as pd
import pytest

from dklab import GPRegressor, LowRankRegressor, load
from dklab.cli.main import main
from dklab.estimators.registry import MODELS, make_external_spec
from dklab.evaluation.fitting import fit_and_score
from dklab.evaluation.records import EstimatorSpec, SplitSpec
from dklab.simulation.input_space import InputSpace
from dklab.simulation.runs import Run
from dklab.simulation.tables import make_dataset
from dklab.surrogates.table_model import TableModel

TIMES = np.linspace(0, 1, 30)
X, X_TEST = np.split(np.random.default_rng(0).uniform(size=(250, 2)), [50])


def simulate_paths(X):
    return (1 + X[:, :1]) * np.sin((2 + 3 * X[:, 1:]) * TIMES)


def fit_model(y, **options):
    return LowRankRegressor(GPRegressor(structure="ard", kernel="rbf"), **options).fit(X, y)


@pytest.fixture(scope="module")
def truncated_model():
    return fit_model(simulate_paths(X), max_rank=2)


def test_rank_follows_the_signal_and_not_the_noise():
    def compute_truth(X):
        return np.outer(X[:, 0], TIMES) + np.outer(X[:, 1] ** 2, np.cos(6 * TIMES))

    assert len(fit_model(compute_truth(X)).basis_) == 2
    model = fit_model(compute_truth(X) + np.random.default_rng(1).normal(0, 0.05, (50, 30)))
    mean, std = model.predict(X_TEST, return_std=True)
    assert len(model.basis_) <= 5 and np.std(mean - compute_truth(X_TEST)) < 0.025
    assert np.mean(std) == pytest.approx(0.055, rel=0.15)


def test_intervals_cover_truncation_error(truncated_model):
    prediction, truth = truncated_model.predict_distribution(X_TEST), simulate_paths(X_TEST)
    (lower, upper), rmse = prediction.interval(), np.sqrt(np.mean((prediction.mean - truth) ** 2))
    assert rmse > 0.02 and np.mean((lower <= truth) & (truth <= upper)) > 0.9
    assert np.sqrt(np.mean(prediction.std**2)) == pytest.approx(rmse, rel=0.4)


def test_draws_match_marginals_and_are_smooth_along_path(truncated_model):
    draws = truncated_model.sample_y(X_TEST[:3], 4000)[:, 1:]
    prediction = truncated_model.predict_distribution(X_TEST[:3])
    np.testing.assert_allclose(draws.std(2), prediction.latent_std[:, 1:], rtol=0.1)
    np.testing.assert_allclose(draws.mean(2), prediction.mean[:, 1:], atol=0.01)
    assert np.median(np.diagonal(np.corrcoef(draws[0]), 1)) > 0.95


def test_gradient_matches_finite_differences(truncated_model):
    rows, step = X_TEST[:3], np.array([0, 1e-3])
    expected = (truncated_model.predict(rows + step) - truncated_model.predict(rows - step)) / 2e-3
    np.testing.assert_allclose(truncated_model.gradient(rows)[:, :, 1], expected, atol=0.01)


def test_standardizing_serves_columns_in_small_units():
    def compute_truth(X):
        return np.column_stack([1e6 * X[:, 0], 1e-6 * X[:, 1] ** 2])

    predicted = fit_model(compute_truth(X), standardize=True).predict(X_TEST)
    np.testing.assert_allclose(predicted[:, 1], compute_truth(X_TEST)[:, 1], atol=2e-8)


def test_command_predicts_a_line_for_each_position(truncated_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TableModel(truncated_model, "path").save("m.safetensors")
    pd.DataFrame([[0.5, 0.5], [0.5, 3]], columns=["x0", "x1"]).to_csv("new.csv", index=False)
    main(["predict", "m.safetensors", "new.csv", "--output", "out.csv"])
    table = pd.read_csv("out.csv")
    assert table["position"].tolist() == [*range(30)] * 2
    assert table["outside"].tolist() == [False] * 30 + [True] * 30
    np.testing.assert_allclose(
        table["mean"][:30], truncated_model.predict([[0.5, 0.5]])[0], atol=1e-4
    )
    with pytest.raises(ValueError, match="has no optimum"):
        load("m.safetensors").suggest(1, "maximize")
    assert load("m.safetensors").suggest(2).shape == (2, 2)


@pytest.mark.parametrize(
    "spec", [MODELS["boosting"], make_external_spec("sklearn.linear_model:Ridge", {}, 0)]
)
def test_study_scores_fields_for_any_model(spec):
    space = InputSpace.from_config({"a": [0, 1], "b": [0, 1]})
    fields = [np.outer(np.arange(1, 6) * row[0], TIMES).tolist() for row in X]
    fields[0], fields[1][0][0] = fields[0][:4], np.nan
    data = make_dataset(list(map(Run, space.to_points(X), fields, strict=True)), space, "y")
    assert data.paths.shape == (48, 150) and len(data.failed_X) == 2
    result = fit_and_score(data, EstimatorSpec(spec.import_path, spec.options, 0), SplitSpec(0, 4))
    assert result.metrics.rmse < 0.5 * np.sqrt(data.paths.var(0).mean())
    assert result.test_row_count == 12 and len(result.predictions.mean) == 12 * 100
