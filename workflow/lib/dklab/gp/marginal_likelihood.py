"""The marginal likelihood of a batch of Gaussian processes, with its gradient in closed form."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from dklab.gp.kernels import Kernel, compute_correlation
from dklab.gp.linalg import factor_matrices, invert_factors

__all__ = ["MarginalLikelihood", "compute_negative_log_marginal_likelihood"]

# glibc hands freed memory back to the system unless it has seen a larger block freed before, and
# faulting the same pages in again on every step costs a third of its time. This block, never
# touched, is near the largest that counts (see M_MMAP_THRESHOLD in mallopt(3)).
torch.empty(30 << 20, dtype=torch.uint8)


class MarginalLikelihood(NamedTuple):
    """Each member's negative log marginal likelihood and its gradient, valid where `ok`."""

    loss: Tensor  # (members,)
    d_features: Tensor  # (members, rows, features)
    d_log_signal: Tensor  # (members, 1)
    d_noise: Tensor  # (members, rows)
    d_y: Tensor  # (members, rows)
    ok: Tensor  # (members,): the covariance was positive definite


@torch.no_grad()
def compute_negative_log_marginal_likelihood(
    kernel: Kernel,
    z: Tensor,
    signal: Tensor,
    noise: Tensor,
    y: Tensor,
    probes: Tensor | None = None,
) -> MarginalLikelihood:
    """Evaluate -log N(y; 0, K), K = signal * k(z, z) + diag(noise), and its gradient.

    The gradient in K is (K^-1 - alpha alpha') / 2 with alpha = K^-1 y (Rasmussen and Williams,
    equation 5.9). Nothing here branches on a value, so a GPU is never waited for.

    Parameters
    ----------
    z : Tensor of shape (members, rows, features)
    signal : Tensor of shape (members, 1)
    noise : Tensor of shape (members, 1) or (members, rows)
    y : Tensor of shape (members, rows)
    probes : Tensor of shape (count, rows), optional
        A random P with E[P' P] = I. With K = L L', the unbiased estimate L^-T P' P L^-1 then
        replaces K^-1 (Hutchinson, 1989). The loss stays exact, and the gradient gains noise whose
        covariance is about the Fisher information divided by `count`.
    """
    row_count = z.shape[1]
    # Work with K / signal, which saves a pass over the matrix.
    scaled, vjp = compute_correlation(kernel, z, z)
    scaled.diagonal(dim1=1, dim2=2).copy_(noise / signal + 1)
    factor, is_factored = factor_matrices(scaled)
    pivots = factor.diagonal(dim1=1, dim2=2)
    log_det = 2 * pivots.clamp_(min=1e-12).log().sum(1) + row_count * signal[:, 0].log()
    scaled_y = (y * signal.rsqrt())[:, None]
    if probes is None:
        inverse = invert_factors(factor)
        alpha = scaled_y @ inverse
        weights = inverse.addcmul_(alpha.mT, alpha, value=-1)
    else:
        whitened_y = solve_triangular(factor, scaled_y.mT, upper=False).mT
        stacked = torch.cat([whitened_y, probes.expand(len(z), -1, -1)], 1)
        solved = solve_triangular(factor.mT, stacked.mT, upper=True).mT
        alpha = solved[:, :1]
        weights = torch.bmm(solved.mT, torch.cat([-alpha, solved[:, 1:]], 1), out=factor.mT)
    fit = (alpha * scaled_y).sum(2)
    diagonal = weights.diagonal(dim1=1, dim2=2)
    d_noise = diagonal / (2 * signal)
    diagonal.zero_()  # it does not depend on z, and is large enough to swamp the rest
    # Scaling signal and noise together changes the loss by (rows - fit) / 2.
    d_log_signal = (row_count - fit) / 2 - (d_noise * noise).sum(1, keepdim=True)
    loss = (fit[:, 0] + log_det + row_count * math.log(2 * math.pi)) / 2
    return MarginalLikelihood(
        loss,
        vjp(weights),
        d_log_signal,
        d_noise,
        alpha[:, 0] * signal.rsqrt(),
        is_factored & loss.isfinite(),  # CUDA reports success for a matrix with NaN
    )
