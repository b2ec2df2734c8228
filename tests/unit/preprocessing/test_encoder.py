"""The encoding of columns as features."""

import numpy as np
import pytest

from dklab.preprocessing.encoder import Encoder


def test_encoding_comes_from_training_rows():
    columns = [{"name": "n", "kind": "number"}, {"name": "c", "kind": "category"}]
    X = np.array([[1, 0], [np.nan, 2], [5, 2], [2, 0]])
    encoder = Encoder.fit_transform(X, columns, np.arange(4))[0]
    X = np.array([[np.nan, 2], [7, 1], [7, -1]])
    assert encoder.transform(X).tolist() == [[2, 1, 0, 1], [7, 0, 0, 0], [7, 0, 0, 0]]
    assert encoder.to_state_dict()["recipes"] == [
        {"flag_missing": True, "fill": 2, "cycles": [], "is_log": False},
        {"flag_missing": False, "levels": [0, 2]},
    ]


def test_date_gradient_matches_finite_differences():
    X = np.column_stack([np.linspace(0, 900, 77), np.arange(77) % 2])
    columns = [{"name": "d", "kind": "date"}, {"name": "c", "kind": "category"}]
    encoder = Encoder.fit_transform(X, columns, X[:, 0])[0]
    weights = np.arange(encoder.transform(X).shape[1]) + 1.0
    assert len(weights) == 9
    gradients = encoder.compute_vjp(X, np.tile(weights, (77, 1)))
    step = np.array([1e-6, 0])
    difference = (encoder.transform(X + step) - encoder.transform(X - step)) @ weights
    np.testing.assert_allclose(gradients[:, 0], difference / 2e-6, atol=1e-4)
    assert np.isnan(gradients[:, 1]).all()


STORE_COLUMNS = [{"name": "store", "kind": "category"}, {"name": "x", "kind": "number"}]


def make_stores(row_count, seed):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=100)
    stores = rng.integers(100, size=row_count)
    X = np.column_stack([stores, rng.uniform(size=row_count)])
    return X, effects[stores] + rng.normal(0, 0.1, row_count)


def test_many_levels_are_learned():
    (X, y), (X_test, y_test) = make_stores(400, 0), make_stores(1000, 1)
    encoder, features = Encoder.fit_transform(X, STORE_COLUMNS, y)
    encoder = Encoder.from_state_dict(encoder.to_state_dict())
    coefficients = np.linalg.lstsq(features, y)[0]
    assert np.std(encoder.transform(X_test) @ coefficients - y_test) < 0.35 * y_test.std()
    assert not encoder.transform(np.array([[-1, 0], [500, 0], [np.nan, 0]])).any()


@pytest.mark.parametrize("scheme", ["duplicates", "groups", "times"])
def test_encoding_of_row_ignores_related_targets(scheme):
    X, y = make_stores(300, 0)
    labels = np.random.default_rng(1).integers(25, size=300)
    options = {} if scheme == "duplicates" else {scheme: labels}
    if scheme == "duplicates":
        X[:30], y[:30], labels = X[30:60], y[30:60], np.r_[30:60, 30:300]
    expected = Encoder.fit_transform(X, STORE_COLUMNS, y, **options)[1]
    for label in labels[:10]:
        is_related = labels >= label if scheme == "times" else labels == label
        actual = Encoder.fit_transform(X, STORE_COLUMNS, y + 9 * is_related, **options)[1]
        np.testing.assert_array_equal(actual[labels == label], expected[labels == label])


def test_encoding_of_noise_has_no_signal_beside_indicators():
    rng = np.random.default_rng(0)
    X, y = np.column_stack([np.arange(900) % 45, rng.uniform(size=900)]), rng.normal(size=900)
    features = Encoder.fit_transform(X, STORE_COLUMNS, y)[1]
    residuals = y - features @ np.linalg.lstsq(features, y)[0]
    assert residuals.var() > 0.92 * y.var()
