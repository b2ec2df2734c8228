"""History matching: ruling out the inputs at which some value is too far from its observation."""

import numpy as np
from scipy.stats import norm

from dklab.analysis.calibration.posterior import Posterior
from dklab.utils.threads import limit_blas_threads

__all__ = ["compute_implausibility", "compute_implausibility_cutoff", "map_implausibility"]

CELL_COUNT = 24  # along a continuous input
SEARCH_STEP_COUNT = 16


def compute_implausibility_cutoff(value_count: int) -> float:
    """Three sds for one value, with Bonferroni's correction for more."""
    return float(norm.isf(norm.sf(3) / value_count))


def compute_implausibility(posterior: Posterior, rows: np.ndarray) -> np.ndarray:
    """Return the largest absolute z-score of each row; infinity where the prior excludes it."""
    likelihood, scores = posterior.likelihood, np.full(len(rows), np.inf)
    if (is_allowed := np.isfinite(posterior.prior.compute_log_weight(rows))).any():
        moments = likelihood.predict_factors(rows[is_allowed])
        scores[is_allowed] = likelihood.compute_implausibility(moments)
    return scores


def map_implausibility(
    posterior: Posterior,
    start_points: np.ndarray,
    start_scores: np.ndarray,
    indices: tuple[int, ...],
) -> tuple[list[np.ndarray], np.ndarray]:
    """Minimize the implausibility in each cell of a grid over the free inputs at `indices`.

    A sample alone would overstate the minimum over the other inputs. So each cell starts from its
    best of `start_points`, whose implausibilities are `start_scores`, and then tries its neighbors'
    best points and random steps.

    Returns
    -------
    edges : of the cells along each input, in its units
    minima : with one axis for each of `indices`
    """
    prior, rng = posterior.prior, posterior.make_rng(f"map {indices}")
    inputs = [prior.free_inputs[index] for index in indices]
    edges = [
        np.arange(each.low - 0.5, each.high + 1)
        if each.is_discrete
        else prior.scale_from_unit(each, np.linspace(0, 1, CELL_COUNT + 1))
        for each in inputs
    ]
    shape = tuple(len(each) - 1 for each in edges)
    cells = np.indices(shape).reshape(len(shape), -1).T
    minima, best_points = np.full(len(cells), np.inf), rng.choice(start_points, len(cells))

    def update_cells(points: np.ndarray, scores: np.ndarray) -> None:
        rows = prior.to_rows(points)
        coordinates = [
            np.digitize(rows[:, prior.free_indices[index]], each[1:-1])
            for index, each in zip(indices, edges, strict=True)
        ]
        cell_indices = np.ravel_multi_index(coordinates, shape)
        np.minimum.at(minima, cell_indices, scores)
        is_best = np.isfinite(scores) & (scores == minima[cell_indices])
        best_points[cell_indices[is_best]] = points[is_best]

    with limit_blas_threads():
        update_cells(start_points, start_scores)
        # A small grid has as many trials a step as a large one.
        sources = np.resize(cells, (max(len(cells), CELL_COUNT**2), len(shape)))
        for _ in range(SEARCH_STEP_COUNT):
            neighbors = sources + rng.integers(-1, 2, sources.shape)
            points = best_points[np.ravel_multi_index(tuple(neighbors.T), shape, mode="clip")]
            points += rng.normal(size=points.shape) * 10 ** rng.uniform(-2, -0.3, (len(points), 1))
            points[:, indices] = (sources + rng.random(sources.shape)) / shape
            points = points.clip(0, 1)
            update_cells(points, compute_implausibility(posterior, prior.to_rows(points)))
    return edges, minima.reshape(shape)
