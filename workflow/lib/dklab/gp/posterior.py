"""Gaussian processes conditioned on rows, in float64: exactly, or through inducing points."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from dklab.gp.kernels import Kernel, compute_correlation
from dklab.gp.linalg import BLOCK_CELLS, factor_matrices, iterate_upper_blocks

__all__ = ["GPPosterior", "factor_kernel_matrix"]

TILE_ROWS, TILE_CELLS = 512, 300_000  # a tile of correlations stays in the processor's cache
PRODUCT_ROW_COUNT = 256
CORRELATION_JITTER = 1e-12  # of the signal; below it a posterior covariance is rounding error


def factor_kernel_matrix(kernel: Kernel, z: Tensor, diagonal: Tensor) -> Tensor:
    """Factor k(z, z) + diag(diagonal), raising the diagonal in place if rounding demands it."""
    factors = z.new_empty(*diagonal.shape, z.shape[1]).mT
    for member, (features, added) in enumerate(zip(z.split(1), diagonal, strict=True)):
        matrix = _correlate_upper_triangle(kernel, features)  # all that the factorization reads
        for jitter in (0, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5, 1e-3):
            matrix.diagonal().copy_(added.add_(jitter) + 1)
            (factor,), is_factored = factor_matrices(matrix[None])
            if is_factored and factor.diagonal().isfinite().all():  # CUDA accepts NaN
                factors[member] = factor.tril_()
                break
        else:
            raise FloatingPointError("the kernel matrix is not finite and positive definite")
    return factors


def _correlate_upper_triangle(kernel: Kernel, z: Tensor) -> Tensor:
    """Return k(z[0], z[0]), valid on and above the diagonal."""
    matrix = z.new_zeros(z.shape[1], z.shape[1])
    for rows, columns in iterate_upper_blocks(matrix):
        matrix[rows, columns] = compute_correlation(kernel, z[:, rows], z[:, columns])[0][0]
    return matrix


@dataclass
class GPPosterior:
    """The posterior of each member. With c the correlations of a new row and the inducing points,

        mean = c' weights,    variance = signal (1 - |L^-1 c|^2 + |P^-1 L^-1 c|^2),

    where L L' = k(inducing points, inducing points) + diag(diagonal) and P is `precision_cholesky`.
    An exact posterior's inducing points are the training rows, its diagonal is noise / signal,
    and it has no P.

    Attributes
    ----------
    row_variances : of a sparse posterior's training rows given the inducing points, over the
        signal. New targets need them; a saved file has none.
    cache : for what prediction derives from L and P. Copies with other weights share it.
    """

    kernel: Kernel
    inducing_points: Tensor  # (members, points, features)
    signal: Tensor  # (members, 1)
    diagonal: Tensor  # (members, points)
    weights: Tensor  # (members, points)
    precision_cholesky: Tensor | None = None  # (members, points, points)
    row_variances: Tensor | None = None  # (members, rows)
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "factor"} | {
            "cache": {}
        }

    @cached_property
    def factor(self) -> Tensor:
        """L. A loaded model needs it for few members, and not at all for its mean."""
        return factor_kernel_matrix(self.kernel, self.inducing_points, self.diagonal)

    def take_members(self, indices: list[int]) -> GPPosterior:
        tensors = [self.inducing_points, self.signal, self.diagonal, self.weights]
        optional = [self.precision_cholesky, self.row_variances]
        parts: list[Any] = [None if each is None else each[indices] for each in tensors + optional]
        posterior = GPPosterior(self.kernel, *parts)
        if "factor" in vars(self):
            is_whole = indices == list(range(len(self.weights)))
            posterior.factor = self.factor if is_whole else self.factor.mT[indices].mT
        return posterior

    @classmethod
    def fit_exact(
        cls, kernel: Kernel, z: Tensor, signal: Tensor, noise: Tensor, y: Tensor
    ) -> GPPosterior:
        posterior = cls(kernel, z, signal, (noise / signal).expand(z.shape[:2]).clone(), y)
        half = solve_triangular(posterior.factor, y.expand(len(z), -1)[..., None], upper=False)
        posterior.weights = solve_triangular(posterior.factor.mT, half, upper=True)[..., 0]
        return posterior

    def predict_mean(self, z: Tensor) -> Tensor:
        mean = z.new_empty(z.shape[:2])
        for members, row_slice in self._iterate_tiles(z):
            cross = compute_correlation(
                self.kernel, z[members, row_slice], self.inducing_points[members]
            )[0]
            mean[members, row_slice] = (self.weights[members, None] @ cross.mT)[:, 0]
        return mean

    def predict(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the function, each of shape (members, rows)."""
        mean, explained = z.new_empty(2, *z.shape[:2])
        for members, row_slice in self._iterate_tiles(z):
            cross = compute_correlation(
                self.kernel, z[members, row_slice], self.inducing_points[members]
            )[0].mT
            mean[members, row_slice] = (self.weights[members, None] @ cross)[:, 0]
            half = solve_triangular(self.factor[members], cross, upper=False)
            explained[members, row_slice] = torch.linalg.vector_norm(half, dim=1).square()
            if self.precision_cholesky is not None:
                half = solve_triangular(self.precision_cholesky[members], half, upper=False)
                explained[members, row_slice] -= torch.linalg.vector_norm(half, dim=1).square()
        return mean, self.signal * (1 - explained).clamp_(min=0)

    def compute_correlation(self, z: Tensor) -> Tensor:
        """A single member's posterior correlations between the rows z[0]: the upper triangle."""
        blocks = z.split(max(BLOCK_CELLS // self.weights.shape[1], 16), 1)
        cross = [compute_correlation(self.kernel, each, self.inducing_points)[0] for each in blocks]
        left = right = solve_triangular(self.factor, torch.cat(cross, 1).mT, upper=False)[0]
        if self.precision_cholesky is not None:
            right = left - torch.cholesky_solve(left, self.precision_cholesky[0])
        matrix = _correlate_upper_triangle(self.kernel, z)
        for start in range(0, len(matrix), PRODUCT_ROW_COUNT):
            rows = slice(start, start + PRODUCT_ROW_COUNT)
            matrix[rows, start:].addmm_(
                left[:, rows].mT, right[:, start:], beta=1 + CORRELATION_JITTER, alpha=-1
            )
        scales = matrix.diagonal().clamp(min=CORRELATION_JITTER).rsqrt()
        for rows, columns in iterate_upper_blocks(matrix):
            matrix[rows, columns].mul_(scales[columns]).mul_(scales[rows, None]).clamp_(-1, 1)
        return matrix.fill_diagonal_(1)

    def compute_mean_gradient(self, z: Tensor) -> Tensor:
        """The gradient of each row's mean in its features."""
        gradient = torch.empty_like(z)
        for members, row_slice in self._iterate_tiles(z):
            cross, vjp = compute_correlation(
                self.kernel, z[members, row_slice], self.inducing_points[members]
            )
            gradient[members, row_slice] = vjp(self.weights[members, None].expand_as(cross).clone())
        return gradient

    def predict_leave_one_out(self, row_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return an exact posterior's residuals and variances of training rows (members, count),
        each predicted from all the others (Rasmussen and Williams, equation 5.12)."""
        units = self.factor.new_zeros(*row_indices.shape, self.factor.shape[1]).scatter_(
            2, row_indices[..., None], 1
        )
        precision = solve_triangular(self.factor, units.mT, upper=False).square_().sum(1)
        return self.weights.gather(1, row_indices) / precision, self.signal / precision

    def _iterate_tiles(self, z: Tensor) -> Iterator[tuple[slice, slice]]:
        tile_rows = TILE_ROWS if isinstance(self.kernel, str) else TILE_ROWS // 8
        row_count = z.shape[1] if z.is_cuda else min(z.shape[1], tile_rows)
        members = max(
            (300 if z.is_cuda else 1) * TILE_CELLS // (row_count * self.inducing_points.shape[1]), 1
        )
        for first in range(0, len(z), members):
            for start in range(0, z.shape[1], row_count):
                yield slice(first, first + members), slice(start, start + row_count)
