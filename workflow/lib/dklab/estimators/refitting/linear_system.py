"""An ensemble's posterior weights for other targets, from the factors that it already has."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from dklab.gp.ensemble import CHUNK_ROW_COUNT, Ensemble
from dklab.gp.kernels import compute_correlation
from dklab.gp.posterior import TILE_CELLS

__all__ = ["Solution", "solve_targets"]

MAX_ILL_CONDITIONED_VARIANCE = 1e-6  # of the signal; below it the normal equations lose digits
REFINEMENT_COUNT = 2
MIN_TILE_ROW_COUNT = 32
MAX_RESIDUAL_ROW_COUNT = 2048  # of a sparse posterior, where each costs as much as conditioning


class Solution(NamedTuple):
    """For each column y of targets, with K the prior covariance of the rows.

    Attributes
    ----------
    weights : (members, points, columns)
    squared_norms : (members, columns), proportional to y' K^-1 y
    residuals : (rows, columns), averaged over the members. An exact posterior predicts each row
        from the rows before it, and a sparse one its first rows from all rows.
    scores : the same, each divided by its sd
    """

    weights: Tensor
    squared_norms: Tensor
    residuals: Tensor
    scores: Tensor

    def take_columns(self, columns: slice) -> Solution:
        return Solution(*(tensor[..., columns] for tensor in self))


def solve_targets(ensemble: Ensemble, x: Tensor, targets: Tensor) -> Solution:
    """`x` holds the rows that `ensemble` is conditioned on, and `targets` is (rows, columns)."""
    posterior = ensemble.posterior
    if ensemble.is_sparse:
        assert posterior.row_variances is not None
        weights, squared_norms = _solve_sparse(ensemble, x, targets, posterior.row_variances)
        residuals = targets[:MAX_RESIDUAL_ROW_COUNT].repeat(len(weights), 1, 1)
        for member, rows, cross in _iterate_correlations(ensemble, x[:MAX_RESIDUAL_ROW_COUNT]):
            residuals[member, rows] -= cross @ weights[member]
        scores = residuals * posterior.row_variances[:, :MAX_RESIDUAL_ROW_COUNT, None].rsqrt()
    else:
        scores = solve_triangular(posterior.factor, targets[None], upper=False)
        weights = solve_triangular(posterior.factor.mT, scores, upper=True)
        residuals = scores * posterior.factor.diagonal(dim1=1, dim2=2)[..., None]
        squared_norms = scores.square().sum(1)
    scores = scores * posterior.signal.rsqrt()[..., None]
    return Solution(weights, squared_norms, residuals.mean(0), scores.mean(0))


def _solve_sparse(
    ensemble: Ensemble, x: Tensor, targets: Tensor, variances: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the weights w and the squared norms, which are the minimum over w of

        sum((y - C w)^2 / variances) + |L' w|^2.

    One Newton step finds it, with one kernel evaluation for each row and inducing point. Without
    noise, further steps remove its rounding error.
    """
    posterior = ensemble.posterior
    assert posterior.precision_cholesky is not None
    weights = whitened = targets.new_zeros(*posterior.weights.shape, targets.shape[1])
    for index in range(1 + REFINEMENT_COUNT * bool(variances.min() < MAX_ILL_CONDITIONED_VARIANCE)):
        moment, objective = torch.zeros_like(weights).mT.contiguous(), whitened.square().sum(1)
        for member, rows, cross in _iterate_correlations(ensemble, x):
            residuals = targets[rows] - cross @ weights[member] if index else targets[rows]
            scaled = residuals / variances[member, rows, None]
            moment[member].addmm_(scaled.mT, cross)
            objective[member] += (scaled * residuals).sum(0)
        gradient = solve_triangular(posterior.factor, moment.mT, upper=False) - whitened
        half = solve_triangular(posterior.precision_cholesky, gradient, upper=False)
        whitened = whitened + solve_triangular(posterior.precision_cholesky.mT, half, upper=True)
        weights = solve_triangular(posterior.factor.mT, whitened, upper=True)
    return weights, objective - half.square().sum(1)


def _iterate_correlations(ensemble: Ensemble, x: Tensor) -> Iterator[tuple[int, slice, Tensor]]:
    """Yield a member, some rows, and their correlations with its inducing points."""
    kernel, points = ensemble.posterior.kernel, ensemble.posterior.inducing_points
    size = CHUNK_ROW_COUNT if x.is_cuda else max(TILE_CELLS // points.shape[1], MIN_TILE_ROW_COUNT)
    for offset in range(0, len(x), CHUNK_ROW_COUNT):
        features = ensemble.compute_features(x[offset : offset + CHUNK_ROW_COUNT])[0]
        for member, z in enumerate(features):
            for start in range(0, len(z), size):
                stop = min(start + size, len(z))
                cross = compute_correlation(kernel, z[None, start:stop], points[member, None])
                yield member, slice(offset + start, offset + stop), cross[0][0]
