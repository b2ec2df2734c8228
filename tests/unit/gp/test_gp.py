"""The marginal likelihood, posteriors and samplers, against GPyTorch and finite differences."""

from itertools import product

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch.kernels import MaternKernel, RBFKernel

from dklab.gp.ensemble import Ensemble
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.feature_maps.module import ModuleFeatureMap
from dklab.gp.feature_maps.spectral import COMPONENT_COUNT, SpectralFeatureMap
from dklab.gp.inference.langevin import LangevinSampler, SamplerConfig, _make_probe_pattern
from dklab.gp.inference.soap import SOAPPreconditioner
from dklab.gp.kernels import SPECTRAL, compute_correlation
from dklab.gp.linalg import (
    _invert_by_substitution,
    add_gram_matrix,
    factor_matrices,
    invert_factors,
)
from dklab.gp.marginal_likelihood import compute_negative_log_marginal_likelihood
from dklab.gp.model import GPModel, TrainingData
from dklab.gp.posterior import GPPosterior
from dklab.gp.sparse import fit_sparse_posterior, predict_sparse_leave_one_out

ORACLES = {
    "rbf": RBFKernel,
    "matern32": lambda: MaternKernel(1.5),
    "matern52": lambda: MaternKernel(2.5),
}
assert_close = torch.testing.assert_close


def draw_normal(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(*shape, generator=generator, dtype=torch.float64)


def compute_oracle_kernel(kernel, a, b):
    base = ORACLES[kernel]().double()
    base.lengthscale = torch.ones(1, dtype=torch.float64)
    return base(a, b).to_dense()


@pytest.fixture
def case():
    """Features, signal, noise and targets of two members."""
    return (
        draw_normal(2, 17, 3),
        draw_normal(2, 1, seed=1).exp(),
        draw_normal(2, 17, seed=2).exp() / 9,
        draw_normal(17),
    )


@pytest.mark.parametrize("kernel", ORACLES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 2e-3)])
def test_marginal_likelihood_and_gradient_match_gpytorch(case, kernel, dtype, tolerance):
    *parameters, y = case
    actual = compute_negative_log_marginal_likelihood(
        kernel, *(part.to(dtype) for part in (*parameters, y.expand(2, -1)))
    )
    z, signal, noise = (part.requires_grad_() for part in parameters)
    covariance = signal[..., None] * compute_oracle_kernel(kernel, z, z) + noise.diag_embed()
    loss = -gpytorch.distributions.MultivariateNormal(y * 0, covariance).log_prob(y)
    loss.sum().backward()
    for values, expected in zip(
        actual, [loss, z.grad, signal.grad * signal, noise.grad], strict=False
    ):
        assert_close(values.double(), expected, atol=tolerance, rtol=tolerance)
    assert actual.ok.all()


def test_gpu_inverse_matches_dense_inverse():
    matrix = draw_normal(2, 5, 9) @ draw_normal(2, 5, 9).mT
    assert_close(_invert_by_substitution(torch.linalg.cholesky(matrix)), matrix.inverse())


@pytest.mark.parametrize("thread_count", [1, 4])  # SciPy's routines, and torch's
@pytest.mark.parametrize("order", [7, 400, 1030])
def test_linear_algebra_matches_numpy(order, thread_count, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    half, matrix = draw_normal(9, order).mT, torch.eye(order, dtype=torch.float64)
    expected = np.linalg.inv((matrix + half @ half.mT).numpy())
    add_gram_matrix(matrix, half)
    factors, is_factored = factor_matrices(matrix[None])
    assert is_factored.all()
    np.testing.assert_allclose(invert_factors(factors)[0], expected, atol=1e-10)


def test_probed_gradient_averages_to_the_exact_one():
    """Over all sign patterns the mean is exact, and each draw keeps the exact loss."""
    row_count = 6
    gp_model = GPModel("matern52", MLPFeatureMap(2, [{"tanh": 3}], 2, heteroscedastic=True))
    data = TrainingData(draw_normal(1, row_count, 2), draw_normal(1, row_count))
    theta = gp_model.build_prior(data.x).sample_initial_values(2, torch.Generator().manual_seed(0))
    expected = gp_model.compute_loss_and_gradient(theta, data)
    pattern = _make_probe_pattern(2, row_count, theta.device)
    draws = [
        gp_model.compute_loss_and_gradient(theta, data, pattern * theta.new_tensor(signs))
        for signs in product([-1, 1], repeat=row_count)
    ]
    assert not torch.allclose(draws[0].d_theta, expected.d_theta)
    assert_close(draws[0].loss, expected.loss)
    assert_close(torch.stack([draw.d_theta for draw in draws]).mean(0), expected.d_theta)


def test_failed_factorization_flags_only_its_member(case):
    z, signal, noise, y = case
    noise[0] = -signal[0]
    assert compute_negative_log_marginal_likelihood(
        "rbf", z, signal, noise, y.expand(2, -1)
    ).ok.tolist() == [False, True]


@pytest.mark.parametrize("kernel", ORACLES)
def test_posterior_agrees_with_gpytorch(case, kernel):
    z, signal, noise, y = case
    new = draw_normal(2, 5, 3, seed=3)

    class Oracle(gpytorch.models.ExactGP):
        def forward(self, x):
            covariance = signal[1] * compute_oracle_kernel(kernel, x, x)
            return gpytorch.distributions.MultivariateNormal(x[:, 0] * 0, covariance)

    likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise[1])
    expected = Oracle(z[1], y, likelihood).eval()(new[1])
    mean, variance = GPPosterior.fit_exact(kernel, z, signal, noise, y).predict(new)
    assert_close(mean[1], expected.mean)
    assert_close(variance[1], expected.variance)


def test_leave_one_out_matches_refitting(case):
    z, signal, noise, y = case
    residual, variance = GPPosterior.fit_exact(
        "matern52", z, signal, noise, y
    ).predict_leave_one_out(torch.tensor([[0], [0]]))
    mean, latent = GPPosterior.fit_exact("matern52", z[:, 1:], signal, noise[:, 1:], y[1:]).predict(
        z[:, :1]
    )
    assert_close(residual, y[0] - mean)
    assert_close(variance, latent + noise[:, :1])


def test_sparse_posterior_matches_dense_fitc(case):
    z, signal, noise, y = case
    inducing_points, new = draw_normal(2, 6, 3, seed=4), draw_normal(2, 5, 3, seed=3)
    chunks = [(z[:, part], noise[:, part], y[part]) for part in (slice(0, 9), slice(9, None))]
    posterior = fit_sparse_posterior("rbf", inducing_points, signal, chunks)

    def compute_low_rank_kernel(a, b):
        through = torch.linalg.solve(
            compute_oracle_kernel("rbf", inducing_points, inducing_points),
            compute_oracle_kernel("rbf", inducing_points, b),
        )
        return signal[..., None] * compute_oracle_kernel("rbf", a, inducing_points) @ through

    covariance, cross = compute_low_rank_kernel(z, z), compute_low_rank_kernel(new, z)
    covariance.diagonal(dim1=1, dim2=2).copy_(signal + noise)
    inverse = covariance.inverse()
    precision = inverse.diagonal(dim1=1, dim2=2)
    expected = cross @ inverse @ y[:, None], signal - (cross @ inverse * cross).sum(2)
    assert_close(posterior.predict(new), (expected[0][..., 0], expected[1]), atol=1e-6, rtol=1e-6)
    loo = predict_sparse_leave_one_out(posterior, z, noise, y)
    assert_close(loo, (inverse @ y / precision, 1 / precision), atol=1e-6, rtol=1e-6)


def test_posterior_is_continuous_at_the_sparse_threshold():
    gp_model = GPModel("matern52", MLPFeatureMap(2, include_ard_inputs=True))
    x, new = draw_normal(80, 2), draw_normal(30, 2, seed=1).clamp(-1, 1)
    theta, training_data = gp_model.build_prior(x).start[None], TrainingData(x, x.sum(1).sin())
    exact, sparse = (
        Ensemble.fit(gp_model, theta, training_data, inducing_points)
        for inducing_points in (80, 79)
    )
    assert (
        exact.posterior.precision_cholesky is None
        and sparse.posterior.precision_cholesky is not None
    )
    assert_close(exact.predict(new), sparse.predict(new), atol=1e-4, rtol=1e-3)


def test_noise_free_sparse_posterior_matches_exact_error_and_variance():
    gp_model = GPModel("rbf", MLPFeatureMap(2, include_ard_inputs=True))
    x = draw_normal(900, 2).tanh()
    theta, y = torch.tensor([[0, -26, 0, 0.0]]).double(), (2 * x[:, 0]).sin() * x[:, 1].exp()
    training_data = TrainingData(x[:600], y[:600])
    exact, sparse = (
        Ensemble.fit(gp_model, theta, training_data, inducing_points)
        for inducing_points in (600, 590)
    )
    errors = [(each.predict(x[600:])[0] - y[600:]).abs().median() for each in (exact, sparse)]
    assert errors[1] < 2 * errors[0] < 1e-5
    _, latent, noise = sparse.predict(x[600:])
    left_out = sum(sparse.predict_leave_one_out(training_data, torch.arange(600)[None])[1:])
    assert_close(left_out.median(), (latent + noise).median(), rtol=0.15, atol=0)


def test_spectral_mixture_follows_its_formula():
    spectral = SpectralFeatureMap(MLPFeatureMap(2, include_ard_inputs=True), 2)
    theta, x = draw_normal(1, COMPONENT_COUNT * 5 + 2) / 2, draw_normal(6, 2, seed=1)
    p = {name: value[0, 0].numpy() for name, value in spectral.unflatten_parameters(theta).items()}
    gap = (x[:, None] - x[None]).numpy() * np.exp(p["log_scale"])
    weights = np.exp(p["spectral_logit"][:, 0]) / np.exp(p["spectral_logit"]).sum()
    parts = zip(weights, np.exp(p["spectral_log_scale"]), p["spectral_frequency"], strict=True)
    expected = sum(w * np.exp(-((gap * s) ** 2).sum(2) / 2) * np.cos(gap @ m) for w, s, m in parts)
    z = spectral(theta, x)
    np.testing.assert_allclose(compute_correlation(SPECTRAL, z, z)[0][0], expected, atol=1e-12)


MIXED = [{"tanh": 3, "square": 2}, {"relu": 3}, {"silu": 2}]
MODULE = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "gp_model",
    [
        GPModel("matern32", MLPFeatureMap(3, include_ard_inputs=True)),
        GPModel("matern52", MLPFeatureMap(3, latent=2, include_ard_inputs=True)),
        GPModel("rbf", MLPFeatureMap(3, MIXED, 2, gain=True), noise_floor=0.1),
        GPModel(
            "matern52",
            MLPFeatureMap(
                3, MIXED, 2, include_ard_inputs=True, skip_connections=True, heteroscedastic=True
            ),
        ),
        GPModel("rbf", ModuleFeatureMap(MODULE, 3)),
        GPModel(SPECTRAL, SpectralFeatureMap(MLPFeatureMap(3, MIXED, 2, heteroscedastic=True), 2)),
    ],
)
def test_model_gradient_matches_finite_differences(gp_model, known):
    training_data = TrainingData(
        draw_normal(2, 11, 3),
        draw_normal(2, 11, seed=1),
        draw_normal(2, 11).exp() if known else None,
        draw_normal(2, 11, seed=2).exp(),
    )
    theta = gp_model.build_prior(training_data.x).sample_initial_values(
        2, torch.Generator().manual_seed(0)
    )
    gradient = gp_model.compute_loss_and_gradient(theta, training_data)[1]
    for index, offset in enumerate(torch.eye(theta.shape[1], dtype=torch.float64) * 1e-6):
        rise = (
            gp_model.compute_loss_and_gradient(theta + offset, training_data)[0]
            - gp_model.compute_loss_and_gradient(theta - offset, training_data)[0]
        )
        assert_close(gradient[:, index], rise / 2e-6, atol=1e-5, rtol=1e-5)


def test_prior_gradient_matches_autograd():
    prior = GPModel("rbf", MLPFeatureMap(3, MIXED, 2, tail=1.4, sparsity=0.1)).build_prior(
        draw_normal(1)
    )
    theta = draw_normal(2, len(prior.scale)).requires_grad_()
    u = (theta - prior.center) / prior.scale
    torch.where(prior.tail > 0, prior.tail / 2 * (u * u).log1p(), u * u / 2).sum().backward()
    assert_close(prior.make_gradient_function()(theta.detach()), theta.grad)


def test_chains_sample_the_tempered_prior_of_a_parameter_that_no_row_informs():
    training_data = TrainingData(torch.zeros(4, 50), torch.tensor([1.0, -1, 1, -1]))
    gp_model = GPModel("rbf", MLPFeatureMap(50, include_ard_inputs=True))
    sampler_config = SamplerConfig(800, 8, 0.1, 0.1, temperature=0.25)
    chains = LangevinSampler(
        gp_model, training_data, 8, sampler_config, torch.Generator().manual_seed(0)
    )
    log_scales = chains.run(torch.arange(4).expand(8, -1), 800, 1, "")[0][:, 2:]
    assert log_scales.mean() == pytest.approx(-2, abs=0.25)
    assert log_scales.std() == pytest.approx(3 * 0.25**0.5, rel=0.15)


def test_soap_basis_diagonalizes_the_gradient_and_preserves_momentum():
    network = MLPFeatureMap(4, [{"tanh": 5}], 2)
    gradient = draw_normal(2, len(GPModel("rbf", network).build_prior(draw_normal(1)).start) - 2)
    preconditioner, momentum = SOAPPreconditioner(network, gradient), gradient.clone()
    for step_count in range(1, 2401):
        preconditioner.update_basis(gradient, step_count, momentum)
    assert len(preconditioner.axes) == 3
    for name in preconditioner.axes:
        rotated, values = (
            network.unflatten_parameters(momentum)[name].abs(),
            network.unflatten_parameters(gradient)[name],
        )
        assert_close(
            rotated.diagonal(dim1=1, dim2=2), torch.linalg.svdvals(values), atol=1e-5, rtol=0
        )
    preconditioner.rotate_back(momentum)
    assert_close(momentum, gradient)


def test_soap_reaches_a_lower_loss_than_adam():
    x = draw_normal(2000, 6).float()
    training_data = TrainingData(
        x, (x[:, 0] * x[:, 1] + x[:, 2:].sum(1) / 2).sin() + x[:, 2] * x[:, 3].cos()
    )
    losses = []
    for rotate in (False, True):
        sampler_config = SamplerConfig(
            400, 256, 0.015, 0, temperature=0, prior=False, rotate=rotate
        )
        gp_model = GPModel("rbf", MLPFeatureMap(6, [{"silu": 32}] * 3, 8), 0.001)
        chains = LangevinSampler(
            gp_model, training_data, 3, sampler_config, torch.Generator().manual_seed(0)
        )
        chains.run(torch.arange(2000).expand(3, -1), 400, 1, "")
        losses.append(chains.estimate_losses().mean())
    assert losses[1] < losses[0]


@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize("heteroscedastic", [False, True])
def test_steps_stay_on_their_device_and_never_read_a_value(heteroscedastic, rotate):
    """Meta tensors hold no values and mix with no other device, so either fault raises."""
    training_data = TrainingData(torch.empty(40, 3, device="meta"), torch.empty(40, device="meta"))
    gp_model = GPModel(
        "matern52",
        MLPFeatureMap(
            3,
            MIXED,
            2,
            include_ard_inputs=True,
            skip_connections=True,
            gain=True,
            heteroscedastic=heteroscedastic,
        ),
    )
    chains = LangevinSampler(
        gp_model, training_data, 4, SamplerConfig(24, 16, 0.1, 0.1, 0.2, rotate=rotate), None
    )
    (theta,) = chains.run(torch.arange(40, device="meta").expand(4, -1), 24, 1, "")
    assert theta.is_meta and theta.shape == chains.theta.shape
