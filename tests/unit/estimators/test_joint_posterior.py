"""Joint posteriors, samples and several targets."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from conftest import make_base_data
from dklab import DeepKernelRegressor, GPRegressor, load


def test_joint_posterior_matches_scikit_learn(base):
    X, y, new, _ = base
    new = new[:9].clip(X.min(0), X.max(0))
    model = GPRegressor(kernel="rbf", structure="ard").fit(X, y)
    signal, noise, *scales = model.mixture_.components[0].ensemble.theta[0].exp().numpy()
    oracle = GaussianProcessRegressor(
        signal * RBF(X.std(0) / scales), alpha=noise, optimizer=None, normalize_y=True
    )
    mean, covariance, noise_variances = model.joint(new)
    expected = oracle.fit(X, y).predict(new, return_cov=True)
    np.testing.assert_allclose(mean, expected[0], atol=1e-6)
    np.testing.assert_allclose(covariance, expected[1], atol=1e-8)
    np.testing.assert_allclose(noise_variances, noise * y.var(), rtol=1e-4)


@pytest.mark.parametrize("kind", ["step", "lognormal", "noise_free"])
def test_samples_joint_and_marginals_agree(base, kind):
    X, y, new, _ = base
    step = 3 * (X[:, 2] > X[:, 1])
    y = {"step": y + step, "lognormal": np.exp(3 * y), "noise_free": X[:, 0] ** 2 + step - 1}[kind]
    model = DeepKernelRegressor("quick", noise_std=0 if kind == "noise_free" else None).fit(X, y)
    rows = np.vstack([new[:5], new[0], [0.5, 0.5, 0.5], [0.5, 0.5, 1.2]])
    draws, prediction = model.sample_y(rows, 200_000), model.predict_distribution(rows)
    mean, covariance, noise_variances = model.joint(rows)
    std = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(draws[0], draws[5], atol=0.01 * std[0])
    np.testing.assert_allclose((draws.mean(1) - mean) / std, 0, atol=0.03)
    # The last row's lognormal is too skewed for its sample variance to converge.
    errors = (np.cov(draws) - covariance) / np.outer(std, std)
    np.testing.assert_allclose(errors[:-1], 0, atol=0.15)
    np.testing.assert_allclose(std, prediction.latent_std, rtol=1e-3)
    np.testing.assert_allclose(std**2 + noise_variances, prediction.std**2, rtol=1e-3)
    if kind == "noise_free":
        np.testing.assert_allclose(std, prediction.std, rtol=1e-3)


@pytest.mark.parametrize("upper", [np.inf, 1])
def test_censored_samples_have_the_joint_mean(base, upper):
    X, y, new, _ = base
    model = GPRegressor(structure="ard").fit(X, y.clip(0, upper))
    assert model.target_support_.hard == (0, upper)
    draws, (mean, covariance, _) = model.sample_y(new[:40], 20_000), model.joint(new[:40])
    assert draws.min() == 0 and draws.max() <= upper
    np.testing.assert_allclose(
        (draws.mean(1) - mean) / np.sqrt(covariance.diagonal()), 0, atol=0.03
    )


def test_covariance_does_not_depend_on_its_blocks(base):
    X, y = base[:2]
    model, rows = GPRegressor().fit(X, np.exp(2 * y)), 1.2 * make_base_data(700, 2)[0]
    covariance = model.joint(rows)[1]
    np.testing.assert_allclose(covariance, covariance.T, rtol=1e-12)
    np.testing.assert_allclose(covariance[::50, ::50], model.joint(rows[::50])[1], atol=1e-8)


def test_each_target_is_fitted_as_if_alone(base, tmp_path):
    X, y, new, _ = base
    Y = np.column_stack([y, 1e6 * np.exp(y)])
    model = DeepKernelRegressor("quick").fit(X, Y)
    model.save(tmp_path / "m.safetensors")
    loaded, alone = load(tmp_path / "m.safetensors"), DeepKernelRegressor("quick").fit(X, Y[:, 1])
    both, one = loaded.predict_distribution(new), alone.predict_distribution(new)
    moments = np.array(loaded.predict(new, return_std=True))
    np.testing.assert_allclose(moments[..., 1], [one.mean, one.std])
    np.testing.assert_allclose(both.interval()[1][:, 1], one.interval()[1])
    np.testing.assert_allclose(both.log_prob(both.mean)[:, 1], one.log_prob(one.mean))
    np.testing.assert_allclose(loaded.gradient(new)[:, 1], alone.gradient(new))
    assert loaded.sample_y(new[:4], 3).shape == (4, 2, 3)
    assert model.fit(*make_base_data(20, 3)).predict(new).shape == (200,)
