"""A sparse posterior, whose time is linear and whose memory is constant in the row count."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from dklab.gp.kernels import Kernel, compute_correlation
from dklab.gp.linalg import add_gram_matrix, factor_matrices
from dklab.gp.posterior import GPPosterior

__all__ = ["fit_sparse_posterior", "predict_sparse_leave_one_out", "select_inducing_points"]

JITTER = 1e-11  # of the signal; any more would blur a noise-free function


def select_inducing_points(z: Tensor, count: int) -> Tensor:
    """Farthest-point sampling from each member's candidate rows."""
    members = torch.arange(len(z), device=z.device)
    points = z.mT.float().contiguous()
    gaps = torch.full_like(points[:, 0], torch.inf)
    chosen = [torch.zeros_like(members)]
    for _ in range(count - 1):
        latest = (points - points[members, :, chosen[-1], None]).square_().sum(1)
        chosen.append(torch.minimum(gaps, latest, out=gaps).argmax(1))
    return z[members[:, None], torch.stack(chosen, 1)]


def _whiten_rows(
    posterior: GPPosterior, member: slice, z: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """L^-1 c for each row, and its noise with the Nyström residual, divided by the signal."""
    cross = compute_correlation(posterior.kernel, z[member], posterior.inducing_points[member])[
        0
    ].mT
    half = solve_triangular(posterior.factor[member], cross, upper=False)
    missed = (1 - torch.linalg.vector_norm(half, dim=1).square()).clamp_(min=0)
    return half, missed + JITTER + noise[member] / posterior.signal[member]


def fit_sparse_posterior(
    kernel: Kernel,
    inducing_points: Tensor,
    signal: Tensor,
    chunks: Iterable[tuple[Tensor, Tensor, Tensor]],
) -> GPPosterior:
    """Condition on chunks of (features, noise, y) by FITC (Snelson and Ghahramani, 2006).

    With every row as an inducing point this is the exact posterior, so nothing jumps at the switch.
    """
    diagonal = torch.full_like(inducing_points[..., 0], JITTER)
    posterior = GPPosterior(kernel, inducing_points, signal, diagonal, torch.zeros_like(diagonal))
    precision, moment = (
        torch.diag_embed(torch.ones_like(diagonal)),
        torch.zeros_like(diagonal)[..., None],
    )
    variances: list[list[Tensor]] = [[] for _ in inducing_points]
    for z, noise, y in chunks:
        for member in (slice(index, index + 1) for index in range(len(z))):
            half, variance = _whiten_rows(posterior, member, z, noise)
            variances[member.start].append(variance[0])
            scale = variance.rsqrt()
            half.mul_(scale[:, None])
            add_gram_matrix(precision[member.start], half[0])
            moment[member] += half @ (y * scale)[..., None]
    if not precision.isfinite().all():  # CUDA's Cholesky factorization would accept NaN
        raise FloatingPointError("the sparse posterior's precision matrix is not finite")
    posterior.row_variances = torch.stack([torch.cat(parts) for parts in variances])
    factors, is_factored = factor_matrices(precision)
    if not is_factored.all():
        raise torch.linalg.LinAlgError("the sparse posterior's precision matrix is singular")
    posterior.precision_cholesky = factors.tril_()
    whitened = torch.cholesky_solve(moment, posterior.precision_cholesky)
    posterior.weights = solve_triangular(posterior.factor.mT, whitened, upper=True)[..., 0]
    return posterior


def predict_sparse_leave_one_out(
    posterior: GPPosterior, z: Tensor, noise: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    """The residuals and variances of some training rows, each predicted from all the others."""
    assert posterior.precision_cholesky is not None
    half, variance = _whiten_rows(posterior, slice(None), z, noise)
    leverage = (
        solve_triangular(posterior.precision_cholesky, half, upper=False).square_().sum(1)
        / variance
    )
    rest = (1 - leverage).clamp_(min=1e-9)
    # A new row gets no jitter, and sds are calibrated on these rows for new ones.
    return (y - posterior.predict_mean(z)) / rest, posterior.signal * (variance / rest - JITTER)
