import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from dklab import GPRegressor
from dklab.analysis.acquisition import PointSelector, compute_log_expected_improvement
from dklab.analysis.run_history import RunHistory
from dklab.simulation.input_space import InputSpace

SPACE = InputSpace.from_config({"a": [0, 1], "b": [0, 1]})


def select_rows(X, y, goal, count, seed=0):
    model = GPRegressor(structure="ard", kernel="matern52").fit(X, y)
    history = RunHistory.fit(SPACE, X, y, outlier_indices=model.outlier_indices_)
    selector = PointSelector(model, SPACE.to_columns(), SPACE, history, goal)
    return selector.select_rows(count, seed).rows


def test_error_goal_selects_separated_points_in_unobserved_region():
    X = np.random.default_rng(0).uniform(size=(200, 2))
    X = X[X[:, 0] < 0.5][:50]
    points = select_rows(X, np.sin(6 * X).sum(1), "error", 6)
    assert (points[:, 0] > 0.5).all() and pdist(points).min() > 0.1


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_optimization_goal_finds_optimum(goal, sign):
    X = np.random.default_rng(0).uniform(size=(8, 2))
    for seed in range(4):
        y = sign * np.cosh(4 * (X - [0.3, 0.8])).sum(1)
        X = np.vstack([X, select_rows(X, y, goal, 3, seed)])
    assert np.linalg.norm(X - [0.3, 0.8], axis=1).min() < 0.02
    assert pdist(X).min() > 0


def test_narrow_optimum_that_fit_discards_is_confirmed_and_improved():
    X = np.random.default_rng(0).uniform(size=(40, 2))
    center = X[0] + 0.01

    def compute_target(X):
        return X.sum(1) - 30 * np.exp(-np.square((X - center) / 0.03).sum(1))

    assert GPRegressor(structure="ard").fit(X, compute_target(X)).outlier_indices_.tolist() == [0]
    for seed in range(3):
        X = np.vstack([X, select_rows(X, compute_target(X), "minimize", 3, seed)])
    assert compute_target(X[40:]).min() < compute_target(X[:40]).min() - 1


def test_expected_improvement_matches_quadrature():
    means, stds = np.array([0.2, -0.5, -3]), np.array([0.3, 1, 1])
    expected = [
        stats.norm(mean, std).expect(lambda value: value, lb=0)
        for mean, std in zip(means, stds, strict=True)
    ]
    actual = np.exp(compute_log_expected_improvement(means, stds))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
