"""The prepared predictor against the code that fits, and compression against the full mixture."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from dklab import DeepKernelRegressor, load
from dklab.estimators.component import MixtureComponent
from dklab.estimators.compression import compress_mixture
from dklab.estimators.kernel_regressor import KernelRegressor
from dklab.estimators.mixture import FittedMixture
from dklab.gp.ensemble import Ensemble
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.gp.model import GPModel, TrainingData
from dklab.gp.prepared.ensemble import PreparedEnsemble
from dklab.utils.approximation import ALLOWS_APPROXIMATION
from dklab.utils.arrays import map_arrays

STORED = Path(__file__).parents[2] / "data" / "models"


@pytest.mark.parametrize("point_count", [210, 30], ids=["exact", "sparse"])
@pytest.mark.parametrize("structure", ["ard", "additive", "product"])
@pytest.mark.parametrize("base", ["rbf", "matern32", "matern52"])
def test_prepared_ensemble_matches_triangular_solves(base, structure, point_count):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(710, 3, generator=generator, dtype=torch.float64)
    x[-1] = 1e8
    feature_map = StructuredFeatureMap([0, 1, 1], structure, [] if structure == "ard" else [0, 2])
    gp_model = GPModel(feature_map.make_kernel(base), feature_map)
    theta = gp_model.build_prior(x).sample_initial_values(3, generator)
    ensemble = Ensemble.fit(gp_model, theta, TrainingData(x[:210], x[:210, 0].sin()), point_count)
    mean, latent, _ = ensemble.predict(x[210:])
    prepared = PreparedEnsemble.from_ensemble(ensemble, [0, 2])
    with torch.no_grad():
        results = [prepared(x[210:].T, True)]
    results.append(prepared(x[210:].T, True))
    with np.errstate(over="ignore"):
        results.append(map_arrays(prepared, torch.Tensor.numpy)(x[210:].T.numpy(), True))
    for actual_mean, actual_latent, _ in results:
        np.testing.assert_allclose(actual_mean, mean, atol=1e-7)
        np.testing.assert_allclose(actual_latent, latent[[0, 2]], atol=1e-7)


@pytest.mark.parametrize(
    "name", ["v2/structured", "v2/censored", "v2/network", "v1/mixture", "v1/spectral"]
)
def test_large_batch_differs_only_by_float32_rounding(name):
    model = load(STORED / f"{name}.safetensors")
    X = np.random.default_rng(0).uniform(-0.1, 1.1, (2000, model.n_features_in_))
    together = np.array(model.predict(X, return_std=True))
    apart = np.hstack(
        [model.predict(rows, return_std=True) for rows in (X[:1], X[1:1000], X[1000:])]
    )
    assert 1e-9 < (np.abs(together - apart) / apart[1]).max() < 0.005
    np.testing.assert_allclose(model.predict(X), together[0], atol=1e-12)
    distribution = pickle.loads(pickle.dumps(model)).predict_distribution(X)
    np.testing.assert_allclose([distribution.mean, distribution.std], together, rtol=1e-10)


@pytest.mark.parametrize("name", ["structured", "network", "noise_free"])
def test_approximation_is_bounded_and_ends_with_its_scope(name):
    model = load(STORED / "v2" / f"{name}.safetensors")
    X = np.random.default_rng(0).uniform(0, 1, (200, model.n_features_in_))
    expected = np.array(model.predict(X, return_std=True))
    with ALLOWS_APPROXIMATION.set(True):
        error = (np.abs(model.predict(X, return_std=True) - expected) / expected[1]).max()
    assert error < 0.005 and (error > 1e-9 or name == "noise_free")
    np.testing.assert_array_equal(model.predict(X, return_std=True), expected)


def test_float32_variance_leaves_the_mean_unchanged():
    predictor = load(STORED / "v2" / "structured.safetensors").predictor_.predictor
    component, x = predictor.components[0], torch.linspace(-1, 1, 60).double().reshape(3, 20)
    warped = predictor.input_warps and predictor.input_warps(x)
    expected, actual = (c(x, warped, True) for c in (component, component.to_float32_variance()))
    assert torch.equal(actual[0], expected[0]) and not torch.equal(actual[1], expected[1])
    np.testing.assert_allclose(actual[1], expected[1], rtol=0.02)


def test_noise_free_model_keeps_its_accuracy_in_a_large_batch():
    model = load(STORED / "v2" / "noise_free.safetensors")
    X = np.random.default_rng(0).uniform(0.1, 0.9, (2000, 3))
    errors = model.predict(X) - (np.sin(2 * X[:, 0]) + X[:, 1] ** 2 - X[:, 2])
    assert np.abs(errors).max() < 1e-5


def test_compression_keeps_accuracy_with_fewer_members(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1140, 3))
    y = np.sin(4 * X[:, 0]) + 2 * (X[:, 1] > X[:, 2]) + rng.normal(0, 0.2, 1140)
    fit_mixture, mixtures = DeepKernelRegressor._fit_mixture, []

    def record_mixture(*arguments):
        mixtures.append(fit_mixture(*arguments))
        return mixtures[0]

    monkeypatch.setattr(DeepKernelRegressor, "_fit_mixture", record_mixture)
    model = DeepKernelRegressor("quick").fit(X[:140], y[:140])
    compressed, member_count = (
        model.predict_distribution(X[140:]),
        len(model.mixture_.member_weights),
    )
    model.mixture_ = mixtures[0][0]
    KernelRegressor._reset_predictor(model)
    full = model.predict_distribution(X[140:])
    assert member_count < len(model.mixture_.member_weights)
    assert np.mean((compressed.mean - full.mean) ** 2) < 0.02 * np.mean((full.mean - y[140:]) ** 2)
    assert np.mean(full.log_prob(y[140:]) - compressed.log_prob(y[140:])) < 0.02


def test_compression_keeps_members_that_differ_only_along_a_jump():
    """Each member puts the jump elsewhere, within a strip that holds 1% of the inputs."""
    x = torch.linspace(-1, 1, 100, dtype=torch.float64)[:, None]
    data, gp_model = (
        TrainingData(x, x[:, 0].sign()),
        GPModel("rbf", MLPFeatureMap(1, [{"tanh": 1}], 1)),
    )
    theta = x.new_tensor(
        [[0, -7, 1e5, 1e5 * shift, 0, 1] for shift in np.linspace(-0.01, 0.01, 24)]
    )
    component = MixtureComponent(
        Ensemble.fit(gp_model, theta, data, 100), adds_extrapolation_variance=True
    )
    grid = torch.linspace(-0.01, 0.01, 500, dtype=torch.float64)[:, None]
    means = component.predict_means(grid)
    for seed in range(6):
        (kept,) = compress_mixture(FittedMixture([component], 0.0), data, seed).components
        change = kept.predict_means(grid).mean(0) - means.mean(0)
        assert np.mean(change**2) < 0.03 * means.var(0).mean()
