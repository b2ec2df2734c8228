"""CUDA's failure modes, reproduced on the CPU with mocks."""

import pytest
import torch

from dklab.gp.device import find_device, require_gpus
from dklab.gp.marginal_likelihood import compute_negative_log_marginal_likelihood
from dklab.gp.posterior import GPPosterior
from dklab.gp.sparse import fit_sparse_posterior
from dklab.utils.errors import InputError


def test_gpus_with_an_unsupported_driver_are_not_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    require_gpus(2)
    with pytest.raises(InputError, match=r"asked for: 3.*can use: 2"):
        require_gpus(3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"asked for: 1.*can use: 0"):
        require_gpus(1)


def test_gpu_with_an_unsupported_architecture_is_refused(monkeypatch):
    def launch_kernel(*args, **kwargs):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nDebugging advice")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", launch_kernel)
    with pytest.raises(InputError, match=r"device='cuda:0'.*no kernel image is available\.$"):
        find_device("cuda:0")


@pytest.fixture
def nan_problem(monkeypatch):
    """Features with a NaN in member 1, variances and targets, under CUDA's Cholesky semantics."""
    cholesky_ex = torch.linalg.cholesky_ex

    def factor_without_error(matrix):
        factor, info = cholesky_ex(matrix)
        return factor, torch.zeros_like(info)

    monkeypatch.setattr(torch.linalg, "cholesky_ex", factor_without_error)
    monkeypatch.setattr(torch.linalg, "cholesky", lambda matrix: cholesky_ex(matrix).L)
    z = torch.randn(2, 9, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y = z[0, :, 0].clone()
    z[1, 7, 0] = torch.nan
    return z, z.new_ones(2, 1), z.new_full((2, 1), 0.1), y


def test_marginal_likelihood_marks_only_the_member_with_nan(nan_problem):
    z, signal, noise, y = nan_problem
    result = compute_negative_log_marginal_likelihood("rbf", z, signal, noise, y.expand(2, -1))
    assert result.ok.tolist() == [True, False]


def test_exact_posterior_rejects_nan(nan_problem):
    with pytest.raises(FloatingPointError, match="not finite"):
        GPPosterior.fit_exact("rbf", *nan_problem)


def test_sparse_posterior_rejects_nan_outside_the_inducing_points(nan_problem):
    z, signal, noise, y = nan_problem
    with pytest.raises(FloatingPointError, match="not finite"):
        fit_sparse_posterior("rbf", z[:, :4], signal, [(z, noise, y)])
