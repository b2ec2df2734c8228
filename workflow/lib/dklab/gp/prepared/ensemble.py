"""An ensemble's means and variances, a cache-sized tile of correlations at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor
from torch.linalg import solve_triangular

from dklab.gp.ensemble import Ensemble
from dklab.gp.model import MAX_LOG_NOISE_SHIFT, NOISE_FLOOR
from dklab.gp.posterior import GPPosterior
from dklab.gp.prepared.feature_maps import PreparedMap, prepare_feature_map
from dklab.gp.prepared.kernels import PreparedKernel, get_tile_size, prepare_kernel
from dklab.utils.arrays import Array, apply_in_place, get_namespace, is_exporting, map_arrays

__all__ = ["PreparedEnsemble"]

BLOCK_SIZE, MAX_BLOCK_COUNT = 100, 8
MAX_PIVOTED_DIAGONAL = 1e-8
MIN_TILE_ROW_COUNT = 64  # with fewer, a product with the variance factor is bound by memory


@dataclass(frozen=True)
class PreparedEnsemble:
    """With c a row's correlations, mean = weights c and variance = signal (1 - |R c|^2).

    Attributes
    ----------
    variance_members : the indices of the members whose latent variance is computed
    factor_blocks : their lower triangular R in blocks of rows, each without its trailing zeros;
        they may have a lower precision than the other arrays
    noise, varying_noise : (members, 1); the latter is scaled by the feature map's last output
    """

    feature_map: PreparedMap
    kernel: PreparedKernel
    weights: Array  # (members, 1, points)
    variance_members: tuple[int, ...]
    signal: Array  # (variance members, 1)
    factor_blocks: list[Array]
    noise: Array
    varying_noise: Array | None

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble, variance_members: Sequence[int]) -> PreparedEnsemble:
        gp_model, indices = ensemble.gp_model, list(variance_members)
        posterior, key = ensemble.posterior, tuple(variance_members)
        if key not in posterior.cache:
            posterior.cache[key] = _prepare_points(posterior, indices)
        order, kernel, blocks = posterior.cache[key]
        noise = posterior.signal * (gp_model.noise_floor + NOISE_FLOOR[torch.float64])
        learned = ensemble.theta[:, 1:2].exp()
        if ensemble.fixed_noise_variance is not None:
            noise, learned = noise + ensemble.fixed_noise_variance, 0 * learned
        is_varying = gp_model.feature_map.heteroscedastic
        return cls(
            prepare_feature_map(gp_model.feature_map, ensemble.theta[:, 2:]),
            kernel,
            posterior.weights.gather(1, order)[:, None] * kernel.unit,
            tuple(indices),
            posterior.signal[indices],
            blocks,
            noise if is_varying else noise + learned,
            learned if is_varying else None,
        )

    def __call__(self, x: Array, with_variance: bool) -> tuple[Array, Array | None, Array]:
        """Return the means, the latent variances of `variance_members`, and the noise variances,
        whose last axis has length 1 if they are constant."""
        xp, z, noise = get_namespace(x), self.feature_map(x), self.noise
        if self.varying_noise is not None:
            z, shift = z[:, :-1], xp.tanh(z[:, -1] / MAX_LOG_NOISE_SHIFT)
            noise = noise + self.varying_noise * xp.exp(shift * MAX_LOG_NOISE_SHIFT)
        expanded, members = self.kernel.expand_features(z), self.variance_members * with_variance
        member_count, _, point_count = self.weights.shape
        if is_exporting(x) or member_count * point_count * x.shape[1] <= get_tile_size(x):
            cross = self.kernel(expanded)
            means = (self.weights @ cross)[:, 0]
            if not members:
                return means, None, noise
            cross = cross if len(members) == member_count else cross[list(members)]
            explained = _compute_explained_share(self.factor_blocks, cross)
        else:
            results = [self._predict_tiles(i, expanded, members) for i in range(member_count)]
            means = xp.concatenate([mean for mean, _ in results])
            if not members:
                return means, None, noise
            explained = xp.concatenate([results[member][1] for member in members])
        return means, self.signal * (1 - explained).clip(0), noise

    def _predict_tiles(
        self, member: int, expanded: list[Array], variance_members: tuple[int, ...]
    ) -> tuple[Array, Array | None]:
        xp, one = get_namespace(self.weights), slice(member, member + 1)
        kernel, weights = map_arrays(self.kernel, lambda array: array[one]), self.weights[one]
        blocks, means, shares = [], [], []
        if member in variance_members:
            blocks = [block[variance_members.index(member), None] for block in self.factor_blocks]
        size = max(get_tile_size(weights) // weights.shape[2] // 32 * 32, MIN_TILE_ROW_COUNT)
        for start in range(0, expanded[0].shape[-1], size):
            cross = kernel([array[one, ..., start : start + size] for array in expanded])
            means.append(weights @ cross)
            if blocks:
                shares.append(_compute_explained_share(blocks, cross))
        return xp.concatenate(means, 2)[0], xp.concatenate(shares, 1) if blocks else None


def _compute_explained_share(blocks: list[Array], cross: Array) -> Array:
    if cross.dtype != blocks[0].dtype:
        return _compute_explained_share(blocks, cross.to(blocks[0].dtype)).to(cross.dtype)
    parts = [block @ cross[:, : block.shape[2]] for block in blocks]
    whitened = parts[0] if len(parts) == 1 else get_namespace(cross).concatenate(parts, 1)
    return apply_in_place("square", whitened).sum(1)


def _prepare_points(
    posterior: GPPosterior, members: list[int]
) -> tuple[Tensor, PreparedKernel, list[Tensor]]:
    """Return what no target affects: the points' order, their kernel, and the factor blocks."""
    order = _pivot_points(posterior, members)
    points = posterior.inducing_points.take_along_dim(order[..., None], 1)
    pivoted = posterior
    if not torch.equal(points, posterior.inducing_points):  # else its factor stands
        diagonal = posterior.diagonal.gather(1, order)
        pivoted = replace(posterior, inducing_points=points, diagonal=diagonal)
    kernel, point_count = prepare_kernel(posterior.kernel, points), points.shape[1]
    block_count = np.clip(point_count // BLOCK_SIZE, 1, MAX_BLOCK_COUNT)
    edges = list(pairwise(np.linspace(0, point_count, block_count + 1).astype(int)))
    blocks = [points.new_empty(len(members), stop - start, stop) for start, stop in edges]
    for position, member in enumerate(members):
        factor = _compute_variance_factor(pivoted.take_members([member])).mul_(kernel.unit)
        for block, (start, stop) in zip(blocks, edges, strict=True):
            block[position] = factor[start:stop, :stop]
    return order, kernel, blocks


def _pivot_points(posterior: GPPosterior, members: list[int]) -> Tensor:
    """Order each member's points; those of `members` by a pivoted Cholesky factorization, if they
    are nearly noise-free. In any other order, a product with the inverse factor loses digits."""
    member_count, point_count = posterior.weights.shape
    order = torch.arange(point_count, device=posterior.weights.device).repeat(member_count, 1)
    if posterior.precision_cholesky is not None:  # its points were chosen farthest first
        return order
    for member in members:
        if posterior.diagonal[member].min() < MAX_PIVOTED_DIAGONAL:
            factor = posterior.take_members([member]).factor[0]
            pivots = dpstrf((factor @ factor.mT).cpu().numpy(), tol=0)[1]
            order[member] = order.new_tensor(pivots - 1)
    return order


def _compute_variance_factor(posterior: GPPosterior) -> Tensor:
    """Return R of a posterior with one member: L^-1, or for a sparse one G L^-1, where the lower
    triangular G has G'G = I - (P P')^-1."""
    factor = posterior.factor[0]
    numerator = identity = torch.eye(len(factor), dtype=factor.dtype, device=factor.device)
    if posterior.precision_cholesky is not None:
        reversed_gram = (identity - torch.cholesky_inverse(posterior.precision_cholesky[0])).flip(
            0, 1
        )
        for jitter in 10.0 ** np.arange(-15, 1):  # it is singular where the rows say nothing
            shifted = reversed_gram.add(identity, alpha=jitter) / (1 + jitter)
            lower, info = torch.linalg.cholesky_ex(shifted)
            if info == 0:
                break
        numerator = lower.flip(0, 1).mT
    # Solving R L = G keeps the error of R c near that of a triangular solve.
    return solve_triangular(factor, numerator, upper=False, left=False)
