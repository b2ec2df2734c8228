"""Faults that users of GP tools have met, for both estimators."""

import random
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from conftest import make_base_data
from dklab import DeepKernelRegressor, GPRegressor, load
from dklab.evaluation.metrics import compute_metrics


@pytest.fixture(
    scope="module", params=[GPRegressor(), DeepKernelRegressor("quick")], ids=["gp", "deep"]
)
def unfitted(request):
    return request.param


@pytest.fixture(scope="module")
def table():
    """The base table with a step in it, so that the networks carry weight."""
    X, y = make_base_data(60, 0)
    return X, y + 3 * (X[:, 2] > X[:, 1]), make_base_data(200, 1)[0]


@pytest.fixture(scope="module")
def fitted(unfitted, table):
    model = clone(unfitted).fit(*table[:2])
    assert isinstance(model, GPRegressor) or model.family_weights_["plain"] < 0.7
    return model


def predict_moments(model, X):
    return np.array(model.predict(X, return_std=True))


def assert_close(a, b, tolerance=1e-8):
    np.testing.assert_allclose(a, b, atol=tolerance, rtol=0)


def test_repeated_rows(unfitted, base):
    X, y, X_test, y_test = base
    model = clone(unfitted).fit(np.vstack([X, X, X + 1e-10]), np.tile(y, 3))
    assert model.score(X_test, y_test) > 0.9
    assert compute_metrics(model.predict_distribution(X_test), y_test).coverage95 > 0.85


def test_replicates_of_a_discrete_target_all_count(unfitted):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (100, 1)).astype(float)
    y = (rng.uniform(size=100) < 0.1 + 0.8 * X[:, 0]).astype(float)
    assert_close(
        clone(unfitted).fit(X, y).predict([[0], [1]]), [y[X[:, 0] == k].mean() for k in (0, 1)], 0.1
    )


def test_dense_noise_free_rows(unfitted):
    X = np.linspace(0, 1, 200)[:, None]
    model = clone(unfitted).fit(X, X[:, 0] ** 2)
    prediction = model.predict_distribution(np.vstack([X, X + 1e-9]))
    assert (prediction.std > 0).all()
    assert np.isfinite(prediction.log_prob(np.tile(X[:, 0] ** 2, 2))).all()


@pytest.mark.parametrize("noise_std", [None, 0])
def test_noise_free_rows_are_interpolated(unfitted, noise_std):
    X = np.linspace(0, 1, 40)[:, None]
    y = np.sin(6 * X[:, 0])
    mean, std = predict_moments(clone(unfitted).set_params(noise_std=noise_std).fit(X, y), X)
    assert max(np.abs(mean - y).max(), std.max()) < 1e-3 * y.std()


def test_non_finite_values_are_refused_by_name_and_count(unfitted, fitted, table):
    X, y, _ = table
    with pytest.raises(ValueError, match="y is NaN or infinity in 3 of 60"):
        clone(unfitted).fit(X, np.where(np.arange(60) < 3, np.nan, y))
    with pytest.raises(ValueError, match=r"y \('price'\) is NaN or infinity in 2 of 60"):
        clone(unfitted).fit(X, pd.Series([None, np.inf, *y[2:]], dtype=object, name="price"))
    with pytest.raises(ValueError, match="'v' of y is NaN or infinity in 1 of 60"):
        clone(unfitted).fit(X, pd.DataFrame({"u": y, "v": [np.nan, *y[1:]]}))
    frame = pd.DataFrame(X.copy(), columns=list("abc"))
    frame.loc[7, "b"] = np.inf
    with pytest.raises(ValueError, match=r"column 'b'.* infinity in 1 of 60"):
        clone(unfitted).fit(frame, y)
    with pytest.raises(ValueError, match="Column 1 of X"):
        fitted.predict(frame.to_numpy())


def test_excessive_learning_rate_warns_or_raises(base):
    X, y, X_test, y_test = base
    rate = DeepKernelRegressor().learning_rate
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        model = DeepKernelRegressor("quick", learning_rate=100 * rate).fit(X, y)
    assert model.score(X_test, y_test) > 0.9
    with pytest.raises(FloatingPointError, match="learning_rate"):
        DeepKernelRegressor(sampling=False, learning_rate=1e5 * rate).fit(X, y)


@pytest.mark.parametrize(("factor", "offset"), [(1e9, 0), (1e-9, 0), (1e-200, 0), (1, 1e9)])
def test_units_and_origin_of_y(unfitted, fitted, table, factor, offset):
    X, y, new = table
    mean, std = predict_moments(clone(unfitted).fit(X, y * factor + offset), new)
    assert_close(
        [(mean - offset) / factor, std / factor], predict_moments(fitted, new), 0.01 * y.std()
    )


def test_units_and_origin_of_x(unfitted, fitted, table):
    X, y, new = table
    factors, offsets = np.array([1e-12, 1e9, 1.8]), np.array([0, 0, 32])
    model = clone(unfitted).fit(X * factors + offsets, y)
    assert_close(
        predict_moments(model, new * factors + offsets),
        predict_moments(fitted, new),
        0.01 * y.std(),
    )
    assert_close(model.gradient(new * factors + offsets) * factors, fitted.gradient(new), 0.05)


@pytest.mark.parametrize("seed", range(2))
def test_row_order(unfitted, fitted, table, seed):
    X, y, new = table
    order = np.random.default_rng(seed).permutation(60)
    assert_close(
        predict_moments(clone(unfitted).fit(X[order], y[order]), new), predict_moments(fitted, new)
    )


@pytest.mark.parametrize("value", [4.2, 0])
def test_constant_target(unfitted, table, value):
    mean, std = predict_moments(clone(unfitted).fit(table[0], np.full(60, value)), table[2])
    assert_close(mean, value)
    assert ((std >= 0) & (std < 0.01)).all()


@pytest.mark.parametrize(("rows", "inputs"), [(2, 1), (5, 30), (13, 40)])
def test_tiny_tables_and_constant_columns(unfitted, rows, inputs):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(rows, inputs)), np.full(rows, 0.1)])
    model = clone(unfitted).fit(X, rng.normal(size=rows))
    assert np.isfinite(predict_moments(model, X + 0.1)).all()
    assert not model.gradient(X)[:, -1].any()


def test_a_row_does_not_depend_on_its_batch(fitted, table):
    new = table[2][:20]
    together = predict_moments(fitted, new)
    assert_close(np.hstack([predict_moments(fitted, row[None]) for row in new]), together)
    assert_close(predict_moments(fitted, new[::-1])[:, ::-1], together)
    beside = predict_moments(fitted, np.vstack([new, np.full(3, 1e6), np.full(3, -1e300)]))
    assert_close(beside[:, :20], together)
    assert np.isfinite(beside).all()
    assert_close(fitted.predict(new), together[0])


def test_gradients_are_right_and_change_nothing(fitted, table):
    new = table[2][:10]
    before, gradient = predict_moments(fitted, new), fitted.gradient(new)
    with torch.no_grad():
        assert_close(fitted.gradient(new), gradient, 0)
    assert_close(predict_moments(fitted, new), before, 0)
    for column, offset in enumerate(np.eye(3) * 1e-5):
        rise = fitted.predict(new + offset) - fitted.predict(new - offset)
        np.testing.assert_allclose(gradient[:, column], rise / 2e-5, atol=1e-3, rtol=1e-3)


def test_inference_mode_and_autocast_change_nothing(unfitted, fitted, table, tmp_path):
    X, y, new = table
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        model = clone(unfitted).fit(X, y)
        model.save(tmp_path / "m.safetensors")
        assert_close(load(tmp_path / "m.safetensors").gradient(new), fitted.gradient(new))
        assert_close(predict_moments(model, new), predict_moments(fitted, new), 0)
    assert_close(model.gradient(new), fitted.gradient(new), 0)


def test_a_saved_model_serves_many_rows_in_a_new_process(fitted, table, tmp_path):
    fitted.save(tmp_path / "m.safetensors")
    np.save(tmp_path / "new.npy", table[2][:100])
    program = """
import resource, numpy as np, dklab
model = dklab.load("m.safetensors")
rows = np.tile(np.load("new.npy"), (1000, 1))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
np.save("out.npy", np.array(model.predict(rows, return_std=True))[:, :100])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    extra = int(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path))
    assert extra * (1 if sys.platform == "darwin" else 1024) < 3e8
    # A batch of this size may be computed in float32.
    assert_close(np.load(tmp_path / "out.npy"), predict_moments(fitted, table[2][:100]), 1e-4)


def test_the_same_data_in_another_form(unfitted, fitted, table):
    X, y, new = table
    column = predict_moments(clone(unfitted).fit(X, y[:, None]), new)
    assert column.shape == (2, len(new), 1)
    assert_close(column[..., 0], predict_moments(fitted, new))
    whole = np.round(100 * X)
    expected = predict_moments(clone(unfitted).fit(whole, y), whole)
    for dtype in (np.int64, np.float32):
        assert_close(
            predict_moments(clone(unfitted).fit(whole.astype(dtype), y), whole.astype(dtype)),
            expected,
        )


def test_pure_noise_is_not_learned(unfitted):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(1080, 5)), rng.normal(size=1080)
    scores = compute_metrics(
        clone(unfitted).fit(X[:80], y[:80]).predict_distribution(X[80:]), y[80:]
    )
    assert scores.rmse < 1.1 and scores.coverage95 > 0.9


@pytest.mark.parametrize("far", [(10, 10, 10), (0.5, 0.5, 10), (-10, 0.5, 0.5)])
def test_far_rows_get_wide_intervals(fitted, table, far):
    assert predict_moments(fitted, [far])[1] > 3 * np.median(predict_moments(fitted, table[2])[1])


def test_fit_is_deterministic_and_preserves_global_state(unfitted, fitted, table):
    def get_global_state():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        settings = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        return random.getstate(), numpy_state, torch.get_rng_state().tolist(), settings

    torch.rand(5), random.random()
    X, y = table[0].copy(), table[1].copy()
    before = get_global_state()
    with warnings.catch_warnings(action="error"):
        model = clone(unfitted).fit(X, y)
        clone(unfitted).set_params(random_state=None).fit(X, y)
    assert get_global_state() == before
    assert (table[0] == X).all() and (y == table[1]).all()
    assert_close(predict_moments(model, table[2]), predict_moments(fitted, table[2]), 0)
