"""`update_targets`, against dense GPs from scikit-learn's kernels with the fitted parameters."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.gaussian_process.kernels import RBF, Matern

from conftest import make_base_data
from dklab import DeepKernelRegressor, GPRegressor, load
from dklab.estimators import gp
from dklab.utils.errors import InputError

KERNELS = {"rbf": RBF(), "matern32": Matern(nu=1.5), "matern52": Matern(nu=2.5)}


def compute_other_truth(X):
    return 40 + 7 * (np.cos(5 * X[:, 0]) - X[:, 1] ** 2)


def draw_other_targets(X, noise_std=0.35):
    return compute_other_truth(X) + np.random.default_rng(len(X)).normal(0, noise_std, len(X))


def get_features(model, X):
    """Of a model with one stationary kernel."""
    scales = model.mixture_.components[0].ensemble.theta[0, 2:].exp().numpy()
    return X / model.x_scaling_.spread * scales


def get_noise_ratio(model):
    log_signal, log_noise = model.mixture_.components[0].ensemble.theta[0, :2].tolist()
    return np.exp(log_noise - log_signal)


def predict_dense(model, X, y, new, noise_ratios):
    kernel, z = KERNELS[model.kernel_], get_features(model, X)
    matrix = kernel(z) + np.diag(np.broadcast_to(noise_ratios, len(y)))
    return y.mean() + kernel(get_features(model, new), z) @ np.linalg.solve(matrix, y - y.mean())


def compute_coverage(model, X, y):
    lower, upper = model.predict_distribution(X).interval(0.95)
    return np.mean((lower <= y) & (y <= upper))


@pytest.fixture(scope="module")
def fitted_models(base):
    X, y = base[:2]
    return {
        "ard": (GPRegressor(structure="ard").fit(X, y), y),
        "warped": (GPRegressor().fit(X, skewed := np.exp(2 * y)), skewed),
        "deep": (
            DeepKernelRegressor("quick").fit(X, step := y + 8 * (X[:, 2] > 0.5 * X[:, 1] + 0.25)),
            step,
        ),
    }


def test_fixture_has_a_network_with_weight(fitted_models):
    assert fitted_models["deep"][0].family_weights_["plain"] < 1


@pytest.fixture
def ard(fitted_models):
    return deepcopy(fitted_models["ard"][0])


def test_update_matches_dense_gp(base, ard):
    X, _, new, _ = base
    expected = predict_dense(ard, X, y := draw_other_targets(X), new, get_noise_ratio(ard))
    ard.predict(new, return_std=True)  # fills the caches that the update must not leave stale
    assert ard.update_targets(y) is ard
    np.testing.assert_allclose(ard.predict(new), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["ard", "warped", "deep"])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1e4, 0), (-0.01, 0), (3, -500)])
def test_affine_change_of_targets_changes_predictions_alike(
    base, fitted_models, name, gain, offset
):
    (model, y), new = deepcopy(fitted_models[name]), base[2]
    mean, std = model.predict(new, return_std=True)
    model.update_targets(y[::-1] / 1e3 + y).update_targets(gain * y + offset)
    actual_mean, actual_std = model.predict(new, return_std=True)
    np.testing.assert_allclose((actual_mean - offset) / gain, mean, atol=1e-6 * y.std())
    np.testing.assert_allclose(actual_std / abs(gain), std, rtol=1e-5)


def test_network_matches_dense_gp_on_its_features(base):
    (X, y, new, _), model = base, DeepKernelRegressor(sampling=False)
    (fitted,) = model.fit(X, y).mixture_.components
    (updated,) = model.update_targets(y := y + np.cos(4 * X[:, 0])).mixture_.components
    ensemble = fitted.ensemble
    x = torch.as_tensor((np.vstack([X, new]) - X.mean(0)) / X.std(0))
    features, noise = (part.numpy() for part in fitted.compute_features(x))
    means = updated.predict_moments(x[len(X) :]).means
    kernel = KERNELS[ensemble.gp_model.kernel]
    for z, ratios, actual in zip(
        features, noise / ensemble.posterior.signal.numpy(), means, strict=True
    ):
        matrix = kernel(z[: len(X)]) + np.diag(ratios[: len(X)])
        weights = np.linalg.solve(matrix, (y - y.mean()) / y.std())
        np.testing.assert_allclose(actual, kernel(z[len(X) :], z[: len(X)]) @ weights, atol=1e-6)


def test_weights_and_duplicates_match_dense_gp(base):
    X, y, new, _ = base
    X, y = np.vstack([X, X[:3]]), np.hstack([y, y[:3]])
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    weights[10] = 0
    model = GPRegressor(structure="ard").fit(X, y, sample_weight=weights)
    y, is_used = draw_other_targets(X), weights > 0  # the copies now differ
    y[10] = 1e9
    merged = np.bincount(np.arange(63) % 60, weights * y)[is_used[:60]]
    totals = np.bincount(np.arange(63) % 60, weights)[is_used[:60]]
    ratios = get_noise_ratio(model) * totals.mean() / totals
    expected = predict_dense(model, X[:60][is_used[:60]], merged / totals, new, ratios)
    np.testing.assert_allclose(model.update_targets(y).predict(new), expected, atol=1e-6)


def test_known_noise_stays_in_the_units_of_y(base):
    X, y, new, _ = base
    stds = np.linspace(0.03, 0.08, len(y))
    model = GPRegressor(structure="ard").fit(X, y, noise_std=stds)
    y = compute_other_truth(X)
    signal = model.mixture_.components[0].ensemble.posterior.signal.item() * y.var()
    expected = predict_dense(model, X, y, new, stds**2 / signal)
    np.testing.assert_allclose(model.update_targets(y).predict(new), expected, atol=1e-4)
    np.testing.assert_allclose(model.joint(new[:3])[2], np.mean(stds**2), rtol=1e-3)


@pytest.mark.parametrize("noise_std", [0.35, 0])
def test_sparse_update_matches_dense_fitc(monkeypatch, noise_std):
    monkeypatch.setattr(gp, "MAX_EXACT_ROW_COUNT", 40)
    monkeypatch.setattr("dklab.estimators.refitting.linear_system.CHUNK_ROW_COUNT", 50)
    (X, y), new = make_base_data(120, 0), make_base_data(30, 1)[0]
    model = GPRegressor(structure="ard", kernel="matern52", noise_std=None if noise_std else 0)
    ensemble = (
        model.fit(X, y if noise_std else np.sin(6 * X[:, 0]) + X[:, 1])
        .mixture_.components[0]
        .ensemble
    )
    assert ensemble.is_sparse
    points, kernel = ensemble.posterior.inducing_points[0].numpy(), KERNELS["matern52"]
    cross = kernel(get_features(model, np.vstack([X, new]) - X.mean(0)), points)
    nystrom = cross @ np.linalg.solve(kernel(points) + 1e-11 * np.eye(40), cross[:120].T)
    matrix = nystrom[:120].copy()
    np.fill_diagonal(
        matrix,
        1
        + 1e-11
        + ensemble.gp_model.noise_floor
        + 1e-14
        + (get_noise_ratio(model) if noise_std else 0),
    )
    y = draw_other_targets(X, noise_std)
    expected = y.mean() + nystrom[120:] @ np.linalg.solve(matrix, y - y.mean())
    np.testing.assert_allclose(model.update_targets(y).predict(new), expected, atol=1e-3)


def test_sparse_update_finds_an_outlier_in_any_row(monkeypatch):
    monkeypatch.setattr(gp, "MAX_EXACT_ROW_COUNT", 40)
    monkeypatch.setattr("dklab.estimators.refitting.linear_system.MAX_RESIDUAL_ROW_COUNT", 30)
    X, y = make_base_data(150, 0)
    model = GPRegressor(structure="ard", kernel="rbf").fit(X, y)
    for index in (3, 80, 149):
        model.update_targets(y + 3 * (np.arange(150) == index))
        assert model.outlier_indices_.tolist() == [index]


def test_outliers_follow_the_new_targets(base):
    X, y, new, _ = base
    model = GPRegressor(structure="ard").fit(X, y + 50 * (np.arange(60) == 7))
    assert model.outlier_indices_.tolist() == [7]
    clean, ratio = draw_other_targets(X), get_noise_ratio(model)
    for indices, error in (([7], 900), ([], 0), ([20], -25), ([20], 1e8)):
        is_kept = ~np.isin(np.arange(60), indices)
        model.update_targets(clean + error * ~is_kept)
        assert model.outlier_indices_.tolist() == indices
        expected = predict_dense(model, X[is_kept], clean[is_kept], new, ratio)
        np.testing.assert_allclose(model.predict(new), expected, atol=1e-6)


@pytest.mark.parametrize("noise_std", [0.2, 2.0])
def test_intervals_follow_the_new_noise(noise_std):
    (X, y), new = make_base_data(150, 2), make_base_data(2000, 3)[0]
    model = GPRegressor(structure="ard").fit(X, y).update_targets(draw_other_targets(X, noise_std))
    assert 0.88 < compute_coverage(model, new, draw_other_targets(new, noise_std)) < 0.995
    # The kept kernel's own misfit counts as noise too.
    assert 0.7 < np.sqrt(model.joint(new[:1])[2][0]) / noise_std < 1.6


def test_target_warp_follows_another_range_and_skew(base, fitted_models):
    (model, y), new = deepcopy(fitted_models["warped"]), base[2]
    assert model.mixture_.components[0].transform.target_warp is not None
    logs = np.sin(6 * new[:, 0]) + new[:, 1]
    # Symmetric and far below the old origin; then skewed the other way.
    for targets, truth in ((np.log(y) - 1000, 2 * logs - 1000), (-(y**-0.5), -np.exp(-logs))):
        errors = model.update_targets(targets).predict(new) - truth
        assert errors.std() < 0.08 * truth.std()


def test_bounds_follow_the_new_targets(base, ard):
    _, y, new, _ = base
    assert ard.update_targets(y.clip(0)).predict_distribution(new).interval()[0].min() == 0
    assert ard.update_targets(y - 5).predict(new).max() < 0


def test_target_encoding_follows_the_new_targets():
    rng = np.random.default_rng(0)
    levels, x, effects = rng.integers(60, size=300), rng.uniform(size=300), rng.normal(size=(2, 60))
    table = pd.DataFrame({"x": x, "town": [f"town {level}" for level in levels]})
    old, new = np.sin(4 * x) + effects[:, levels] + rng.normal(0, 0.1, (2, 300))
    model = GPRegressor(structure="ard", kernel="matern32").fit(table[:200], old[:200])
    assert model.adapter_.encoder.encodings[1].statistics is not None
    errors = model.update_targets(new[:200]).predict(table[200:]) - new[200:]
    assert errors.std() < 0.4 * new.std()


def test_several_targets_are_matched_by_name_and_updated_together(base):
    X, y, new, _ = base
    targets = pd.DataFrame({"a": y, "b": draw_other_targets(X)})
    model = GPRegressor(structure="ard").fit(X, targets)
    expected = 2 * model.predict(new)
    np.testing.assert_allclose(model.update_targets(2 * targets[["b", "a"]]).predict(new), expected)
    for bad, message in (
        (targets.rename(columns={"b": "c"}), "has the columns"),
        (targets.assign(b=np.nan), "'b' of y is NaN"),
        (y, r"shape \(60,\), but the fit requires \(60, 2\)"),
    ):
        with pytest.raises(InputError, match=message):
            model.update_targets(bad)
    np.testing.assert_allclose(model.predict(new), expected)


def test_constant_targets_come_before_and_after(base, ard):
    X, y, new, _ = base
    model = GPRegressor(structure="ard").fit(X, np.zeros(60))
    np.testing.assert_allclose(model.update_targets(y).predict(new), ard.predict(new), atol=1e-4)
    mean, std = model.update_targets(np.full(60, 3.0)).predict(new, return_std=True)
    assert (mean == 3).all() and (std > 0).all() and std.max() < 1e-4
    np.testing.assert_allclose(model.update_targets(y).predict(new), ard.predict(new), atol=1e-4)


def test_noise_under_a_noise_free_kernel_warns(base):
    X, y = base[:2]
    model = GPRegressor(structure="ard", noise_std=0).fit(X, np.sin(6 * X[:, 0]) + X[:, 1])
    with pytest.warns(ConvergenceWarning, match="Call fit"):
        model.update_targets(np.random.default_rng(0).permutation(y))


@pytest.mark.parametrize("name", ["warped", "deep"])
def test_every_interface_sees_the_update(base, fitted_models, name, tmp_path):
    (model, y), (X, _, new, _) = deepcopy(fitted_models[name]), base
    model.predict(new, return_std=True)
    mean, std = model.update_targets(9 - 2 * y + 5 * X[:, 1]).predict(new, return_std=True)
    model.save(tmp_path / "model")
    loaded, point = load(tmp_path / "model"), torch.tensor(new, requires_grad=True)
    np.testing.assert_allclose(loaded.predict(new, return_std=True), [mean, std], atol=1e-7)
    np.testing.assert_allclose(model.predict(new[:1]), mean[:1])
    torch_mean, torch_std = model.to_torch()(point)
    np.testing.assert_allclose([torch_mean.detach(), torch_std.detach()], [mean, std], atol=1e-7)
    gradient = torch.autograd.grad(torch_mean.sum(), point)[0]
    np.testing.assert_allclose(model.gradient(new), gradient, atol=1e-5, rtol=1e-5)
    with pytest.raises(InputError, match="warm_start=True"):
        loaded.update_targets(y)


def test_fit_keeps_its_own_copy_of_the_rows(base, ard):
    X, y = base[0].copy(), base[1].copy()
    model = pickle.loads(pickle.dumps(GPRegressor(structure="ard").fit(X, y)))
    original = GPRegressor(structure="ard").fit(X, y)
    X[:], y[:], targets = 0, 0, draw_other_targets(base[0])
    expected = ard.update_targets(targets).predict(base[2])
    for each in (model, original):
        np.testing.assert_allclose(each.update_targets(targets).predict(base[2]), expected)
    with pytest.raises(NotFittedError):
        GPRegressor().update_targets(y)
