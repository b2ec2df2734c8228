"""A GPU against the CPU. These run wherever torch finds one."""

import numpy as np
import pytest
import torch

from dklab import DeepKernelRegressor, GPRegressor, load
from dklab.estimators.predictor.precision import MIN_FLOAT32_ROW_COUNT
from dklab.estimators.projection_gp import ProjectionGPRegressor
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.inference.langevin import LangevinSampler, SamplerConfig
from dklab.gp.model import GPModel, TrainingData
from dklab.gp.posterior import GPPosterior

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")

DEVICE = "cuda"
NOISE_STD = 0.05


def compute_oblique_step(X):
    return np.sign(X[:, 0] + 0.7 * X[:, 1] - 0.8) + 0.3 * X[:, 2]


def compute_additive_function(X):
    return np.sin(12 * X[:, 0]) + np.cos(9 * X[:, 1]) + np.sin(10 * X[:, 2])


def make_data(function, row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 3))
    return X, function(X) + rng.normal(0, NOISE_STD, row_count)


def get_posterior_kinds(model):
    components = model.mixture_.active_components
    return {"sparse" if component.ensemble.is_sparse else "exact" for component in components}


def compute_outputs(model, X):
    mean, std = model.predict(X, return_std=True)
    joint_mean, covariance, noise = model.joint(X[:20])
    return {
        "mean alone": model.predict(X),
        "one row": np.hstack(model.predict(X[:1], return_std=True)),
        "mean": mean,
        "std": std,
        "gradient": model.gradient(X),
        "features": model.transform(X),
        "joint mean": joint_mean,
        "covariance": covariance,
        "noise": noise,
    }


@pytest.fixture
def assert_matches_cpu(tmp_path):
    """Save a model that was fitted on the GPU, load it on each device, and compare all outputs."""

    def assert_model_matches_cpu(model, X, **load_options):
        model.save(tmp_path / "model.safetensors")
        on_cpu, on_gpu = (
            load(tmp_path / "model.safetensors", device=device, **load_options)
            for device in ("cpu", DEVICE)
        )
        assert not any(each.ensemble.theta.is_cuda for each in on_cpu.mixture_.components)
        expected_outputs = compute_outputs(on_cpu, X)
        for candidate in (model, on_gpu):
            components = candidate.mixture_.components
            assert {each.ensemble.theta.device.type for each in components} == {DEVICE}
            for name, actual in compute_outputs(candidate, X).items():
                expected = expected_outputs[name]
                tolerance = 1e-4 * np.abs(expected).max()
                np.testing.assert_allclose(
                    actual, expected, atol=tolerance, equal_nan=False, err_msg=name
                )
        large_batch = np.resize(X, (MIN_FLOAT32_ROW_COUNT, X.shape[1]))
        mean, std = (values[: len(X)] for values in model.predict(large_batch, return_std=True))
        np.testing.assert_array_less(np.abs(mean - expected_outputs["mean"]), 0.05 * std + 1e-6)
        np.testing.assert_allclose(std, expected_outputs["std"], rtol=0.05, atol=1e-6)
        # Eigenvectors have arbitrary signs, so only the distributions of the draws agree.
        actual, expected = (each.sample_y(X[:20], 4000) for each in (model, on_cpu))
        tolerances = 0.15 * expected.std(1) + 1e-3
        np.testing.assert_array_less(np.abs(actual.mean(1) - expected.mean(1)), tolerances)

    return assert_model_matches_cpu


@pytest.mark.parametrize(
    ("effort", "row_count", "posterior_kind"),
    [("quick", 150, "exact"), ("standard", 300, "exact"), ("quick", 3000, "sparse")],
)
def test_networks_get_weight_on_an_oblique_step(
    effort, row_count, posterior_kind, assert_matches_cpu
):
    model = DeepKernelRegressor(effort, device=DEVICE)
    model.fit(*make_data(compute_oblique_step, row_count))
    X, y = make_data(compute_oblique_step, 500, seed=1)
    assert model.family_weights_["plain"] < 0.5
    assert posterior_kind in get_posterior_kinds(model)
    assert np.median(np.abs(model.predict(X) - y)) < 2 * NOISE_STD
    assert_matches_cpu(model, X)


@pytest.mark.parametrize("setting", ["classic", "spectral", "module"])
def test_other_feature_maps_learn_an_oblique_step(setting, assert_matches_cpu):
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        layers = torch.nn.Linear(3, 8), torch.nn.BatchNorm1d(8), torch.nn.Tanh()
        module = torch.nn.Sequential(*layers, torch.nn.Linear(8, 2))
    options = {
        "classic": {"sampling": False},
        "spectral": {"kernel": "spectral_mixture"},
        "module": {"feature_map": module},
    }[setting]
    model = DeepKernelRegressor("quick", device=DEVICE, **options)
    model.fit(*make_data(compute_oblique_step, 200))
    X, y = make_data(compute_oblique_step, 500, seed=1)
    assert model.family_weights_.get("plain", 0) < 0.5
    assert np.median(np.abs(model.predict(X) - y)) < 2 * NOISE_STD
    assert_matches_cpu(model, X, feature_map=options.get("feature_map"))


@pytest.mark.parametrize(
    ("function", "inverse_link", "row_count", "expected_structure"),
    [
        (compute_additive_function, np.asarray, 100, "additive"),
        (lambda X: np.prod(1.2 + np.sin(9 * X), 1), np.asarray, 150, "product"),
        (lambda X: 4 * X[:, 0] + np.sin(5 * X[:, 1]), np.exp, 100, "target"),
        (lambda X: np.sin(2 * np.log(X[:, 0] + 0.01)) + X[:, 1], np.asarray, 100, "warped x0"),
    ],
    ids=["additive", "product", "target warp", "input warp"],
)
def test_baseline_finds_the_same_structure_as_on_the_cpu(
    function, inverse_link, row_count, expected_structure, assert_matches_cpu
):
    X, y = make_data(function, row_count)
    model, reference = (
        GPRegressor(device=device).fit(X, inverse_link(y)) for device in (DEVICE, "cpu")
    )
    assert expected_structure in model.structure_
    assert "exact" in get_posterior_kinds(model)
    X_test, _ = make_data(function, 200, seed=1)
    expected, std = reference.predict(X_test, return_std=True)
    np.testing.assert_array_less(np.abs(model.predict(X_test) - expected), 0.3 * std)
    assert_matches_cpu(model, X_test)


@pytest.mark.parametrize("estimator_class", [GPRegressor, ProjectionGPRegressor])
def test_baseline_is_sparse_on_a_large_table(estimator_class, assert_matches_cpu):
    model = estimator_class(structure="ard", device=DEVICE)
    model.fit(*make_data(compute_additive_function, 2500))
    X, y = make_data(compute_additive_function, 200, seed=1)
    assert get_posterior_kinds(model) == {"sparse"}
    assert model.score(X, y) > 0.99
    assert_matches_cpu(model, X)


@pytest.mark.parametrize(
    "fit_options",
    [
        {"groups": np.arange(200) // 10},
        {"times": np.arange(200)},
        {"sample_weight": 1 + np.arange(200) % 3},
        {"noise_std": np.full(200, NOISE_STD)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_fit_takes_per_row_arguments(fit_options, assert_matches_cpu):
    model = DeepKernelRegressor("quick", device=DEVICE)
    model.fit(*make_data(compute_oblique_step, 200), **fit_options)
    X, y = make_data(compute_oblique_step, 500, seed=1)
    assert model.family_weights_["plain"] < 0.5
    assert np.median(np.abs(model.predict(X) - y)) < 2 * NOISE_STD
    assert_matches_cpu(model, X)


def test_censored_target_keeps_its_bound(assert_matches_cpu):
    X, y = make_data(compute_oblique_step, 700)
    y = y.clip(0)
    model = DeepKernelRegressor("quick", device=DEVICE).fit(X[:200], y[:200])
    assert model.target_support_.is_censored
    assert model.predict(X[200:]).min() >= 0
    assert np.median(np.abs(model.predict(X[200:]) - y[200:])) < NOISE_STD
    assert_matches_cpu(model, X[200:])


def test_seed_determines_the_fit():
    X, y = make_data(compute_oblique_step, 150)
    first, second = (DeepKernelRegressor("quick", device=DEVICE).fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.predict(X), second.predict(X))


@pytest.mark.parametrize("member_count", [1, 3])  # cuSOLVER has a separate batched routine
def test_loss_and_gradient_match_the_cpu(member_count):
    gp_model = GPModel("matern52", MLPFeatureMap(3, [{"tanh": 8}], 2, heteroscedastic=True))
    X, y = map(torch.tensor, make_data(compute_oblique_step, 70))
    generator = torch.Generator().manual_seed(0)
    theta = gp_model.build_prior(X).sample_initial_values(member_count, generator)
    actual, expected = (
        gp_model.compute_loss_and_gradient(
            theta.to(device), TrainingData(X[None].to(device), y[None].to(device))
        )
        for device in (DEVICE, "cpu")
    )
    assert actual.ok.all()
    torch.testing.assert_close(actual, expected, check_device=False)


def test_posterior_rejects_nan():
    z = torch.arange(9.0, dtype=torch.float64, device=DEVICE).view(1, 9, 1)
    z[0, 7] = torch.nan
    with pytest.raises(FloatingPointError, match="not finite"):
        GPPosterior.fit_exact("rbf", z, z.new_ones(1, 1), z.new_ones(1, 1), z.new_ones(9))


@pytest.mark.parametrize("chain_count", [1, 4])
@pytest.mark.parametrize("rotate", [False, True])
def test_steps_never_synchronize(rotate, chain_count):
    arrays = make_data(compute_oblique_step, 60)
    data = TrainingData(*(torch.tensor(array, device=DEVICE).float() for array in arrays))
    gp_model = GPModel("matern52", MLPFeatureMap(3, [{"tanh": 8}], 2))
    config = SamplerConfig(60, 32, 0.03, 0.01, 0.2, rotate=rotate)
    generator = torch.Generator(DEVICE).manual_seed(0)
    sampler = LangevinSampler(gp_model, data, chain_count, config, generator)
    train_indices = torch.arange(60, device=DEVICE).expand(chain_count, -1)
    initial_loss = sampler.estimate_losses().mean()
    torch.cuda.set_sync_debug_mode("error")
    try:
        sampler.run(train_indices, config.steps, 1, "")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sampler.estimate_losses().mean() < initial_loss
