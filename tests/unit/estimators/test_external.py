"""The adapter for regressors from outside dklab."""

import numpy as np
import pytest
from sklearn.linear_model import BayesianRidge

from dklab.estimators.external import ExternalRegressor, load_regressor_class
from dklab.evaluation.metrics import compute_metrics
from dklab.utils.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(600, 2))
Y = X @ [3, 1] + RNG.normal(0, 0.1, 600)
SOURCE = """
import numpy as np
class Model:
    def fit(self, X, y):
        X[:], y[:] = 0, 0
    def predict(self, X{}):
        return {}
"""


def write_model(directory, expression, parameters=""):
    (directory / "model.py").write_text(SOURCE.format(parameters, expression))
    return f"{directory}/model.py:Model"


def test_return_std_is_used():
    model = ExternalRegressor("sklearn.linear_model:BayesianRidge").fit(X, Y)
    prediction = model.predict_distribution(X)
    expected = BayesianRidge().fit(X, Y).predict(X, return_std=True)
    np.testing.assert_allclose([prediction.mean, prediction.std], expected)


def test_pipeline_from_factory_forwards_return_std(tmp_path):
    (tmp_path / "factory.py").write_text(
        "from sklearn import linear_model, pipeline, preprocessing\n"
        "def build(degree):\n"
        "    features = preprocessing.PolynomialFeatures(degree)\n"
        "    return pipeline.make_pipeline(features, linear_model.BayesianRidge())\n"
    )
    model = ExternalRegressor(f"{tmp_path}/factory.py:build", {"degree": 2}).fit(X, Y)
    assert model.summary_ == "intervals from return_std"


def test_interpolating_model_is_calibrated_and_seeded():
    first, repeated, reseeded = (
        ExternalRegressor("sklearn.tree:ExtraTreeRegressor", random_state=seed)
        .fit(X[:300], Y[:300])
        .predict_distribution(X[300:])
        for seed in (0, 0, 1)
    )
    assert 0.92 <= compute_metrics(first, Y[300:]).coverage95 <= 0.99
    np.testing.assert_array_equal(first.mean, repeated.mean)
    assert (first.mean != reseeded.mean).any()


@pytest.mark.parametrize("parameter", ["groups", "times"])
def test_residual_intervals_follow_groups_and_times(parameter):
    rng = np.random.default_rng(0)
    labels = np.arange(1000) // 5
    inputs = rng.uniform(size=(200, 2))[labels] + rng.normal(0, 1e-4, (1000, 2))
    y = rng.normal(size=200)[labels] + rng.normal(0, 0.05, 1000)

    def compute_coverage(**arguments):
        model = ExternalRegressor("sklearn.neighbors:KNeighborsRegressor", {"n_neighbors": 1})
        model.fit(inputs[:500], y[:500], **arguments)
        return compute_metrics(model.predict_distribution(inputs[500:]), y[500:]).coverage95

    assert compute_coverage(**{parameter: labels[:500]}) > 0.88
    assert compute_coverage() < 0.5


def test_edited_file_is_reloaded_and_cannot_modify_data(tmp_path):
    for value in (1, 2):
        model = ExternalRegressor(write_model(tmp_path, f"np.full((len(X), 1), {value})"))
        assert model.fit(X, Y).predict_distribution(X[:2]).mean == pytest.approx([value] * 2)
    assert X.any() and Y.any()


def test_zero_std_has_finite_scores(tmp_path):
    class_path = write_model(tmp_path, "X[:, 0], 0 * X[:, 0]", ", return_std=False")
    prediction = ExternalRegressor(class_path).fit(X, Y).predict_distribution(X)
    assert compute_metrics(prediction, Y).coverage95 == 0


@pytest.mark.parametrize(
    ("expression", "parameters", "message"),
    [
        ("X", "", "returned shape"),
        ("X[:, 0] * np.nan", "", "NaN or infinity"),
        ("X[:, 0]", ", return_std=False", r"must return \(mean, std\)"),
        ("X[:, 0], -X[:, 0]", ", return_std=False", "negative std"),
    ],
)
def test_invalid_predictions_raise(tmp_path, expression, parameters, message):
    model = ExternalRegressor(write_model(tmp_path, expression, parameters))
    with pytest.raises(InputError, match=message):
        model.fit(X, Y).predict_distribution(X)


@pytest.mark.parametrize(
    ("class_path", "message"),
    [
        ("missing.py:Model", "FileNotFoundError"),
        ("sklearn.tree:Missing", "no attribute 'Missing'"),
        ("sklearn.preprocessing:StandardScaler", "fit and predict"),
        ("sklearn.tree", "fit and predict"),
    ],
)
def test_invalid_class_path_raises(class_path, message):
    with pytest.raises(InputError, match=message):
        load_regressor_class(class_path)


def test_unknown_parameter_raises():
    with pytest.raises(InputError, match="depth"):
        ExternalRegressor("sklearn.linear_model:Ridge", {"depth": 3}).fit(X, Y)
