"""`warm_start=True`: where a fit continues from the last one, and where it searches again."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from conftest import make_base_data
from dklab import DeepKernelRegressor, GPRegressor, load


def disable_search(monkeypatch, model):
    def raise_search_error(*arguments):
        pytest.fail("the fit searched again")

    monkeypatch.setattr(type(model), "_fit_mixture", raise_search_error)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def make_step_data(row_count, seed):
    X, y = make_base_data(row_count, seed)
    return X, y + 3 * (X[:, 2] > X[:, 1])


@pytest.fixture(scope="module")
def fitted(base):
    return GPRegressor(warm_start=True).fit(base[0], np.exp(base[1]))


def test_loaded_gp_continues_on_more_rows_and_other_units(fitted, monkeypatch, tmp_path):
    (X, y), (new, new_y) = make_base_data(100, 5), make_base_data(500, 6)
    y, new_y = 100 * np.exp(y) - 1e4, 100 * np.exp(new_y) - 1e4
    expected = compute_rmse(GPRegressor().fit(X, y), new, new_y)
    fitted.save(tmp_path / "model")
    disable_search(monkeypatch, fitted)
    model = load(tmp_path / "model").fit(X, y)
    assert compute_rmse(model, new, new_y) < 1.1 * expected
    assert model.structure_ in model.summary_
    mean = model.predict(new)
    np.testing.assert_allclose(model.update_targets(2 * y).predict(new), 2 * mean)


def test_stationary_kernel_reaches_the_optimum_of_a_cold_fit(base, monkeypatch):
    X, y, new, _ = base
    model = GPRegressor(structure="ard", kernel="rbf", warm_start=True)
    targets = np.column_stack([y, -y])
    changed = targets + np.cos(4 * X[:, 1:2])
    expected = clone(model).fit(X, changed).predict(new, return_std=True)
    model.fit(X, targets)
    disable_search(monkeypatch, model)
    np.testing.assert_allclose(model.fit(X, changed).predict(new, True), expected, atol=0.03)


@pytest.mark.parametrize("change", ["rows", "range", "inputs", "function", "setting", "targets"])
def test_unlike_problem_gets_a_cold_fit(base, change):
    X, y, new, _ = base
    model = GPRegressor(structure="ard", kernel="rbf", warm_start=True).fit(X, y)
    if change == "rows":  # in two steps, each of less than double
        X, y = make_base_data(130, 4)
        model.fit(X[:100], y[:100])
    elif change == "range":
        X, new = 10 * X, 10 * new
    elif change == "inputs":
        X, new = X[:, :2], new[:, :2]
    elif change == "function":  # of the input that was irrelevant, without noise
        y = np.sin(12 * X[:, 2])
    elif change == "setting":
        model.set_params(kernel="matern32")
    else:
        y = np.column_stack([y, y**2])
    expected = clone(model).fit(X, y).predict(new)
    np.testing.assert_allclose(
        model.fit(X, y).predict(new), expected, atol=1e-3 * (change == "function")
    )


def test_new_category_gets_a_cold_fit(base):
    X, y = base[:2]
    table = pd.DataFrame({"x": X[:, 0], "kind": np.resize(["b", "c"], 60)})
    model = GPRegressor(structure="ard", warm_start=True).fit(table, y)
    table["kind"] = np.resize(["a", "b"], 60)
    np.testing.assert_array_equal(
        model.fit(table, y).predict(table), clone(model).fit(table, y).predict(table)
    )


def test_without_warm_start_a_fit_ignores_the_last_one(base, fitted):
    X, y, new, _ = base
    model = deepcopy(fitted).set_params(warm_start=False).fit(X, np.exp(y))
    np.testing.assert_array_equal(model.predict(new), fitted.predict(new))


def test_deep_kernel_continues_its_networks(monkeypatch):
    """The error along the step varies by a fifth between seeds, so it is pooled over three."""
    new, new_y = make_step_data(1000, 1)
    ratios = []
    for seed in (0, 2, 4):
        X, y = make_step_data(150, seed)
        model = DeepKernelRegressor("quick", warm_start=True).fit(X[:90], y[:90])
        weights, error = model.family_weights_, compute_rmse(clone(model).fit(X, y), new, new_y)
        assert weights["plain"] < 0.5
        with monkeypatch.context() as patch:
            disable_search(patch, model)
            ratios.append(compute_rmse(model.fit(X, 2 * y), new, 2 * new_y) / (2 * error))
        lower, upper = model.predict_distribution(new).interval(0.95)
        assert np.mean((lower < 2 * new_y) & (2 * new_y < upper)) > 0.9
        assert model.family_weights_ == weights
    assert np.mean(ratios) < 1.15


@pytest.mark.parametrize("sampling", [True, False])
def test_deep_kernel_keeps_no_row_of_the_earlier_fit(base, monkeypatch, sampling):
    X, y, new, new_y = base
    model = DeepKernelRegressor("quick", sampling=sampling, warm_start=True).fit(X, y)
    disable_search(monkeypatch, model)
    assert compute_rmse(model.fit(X[:50], y[:50]), new, new_y) < 0.25
    assert {each.ensemble.posterior.weights.shape[1] for each in model.mixture_.components} == {50}
    assert np.isfinite(model.transform(new)).all()
