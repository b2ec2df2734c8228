"""The prior on the baseline's warps, from the marginal distributions of the columns."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import skew

from dklab.gp.inference.lbfgs import WarpPrior
from dklab.gp.model import TrainingData

__all__ = ["make_warp_prior"]

MAX_CURVATURE = 12.0
CURVATURE_GRID = np.linspace(0.25, MAX_CURVATURE, 48)
MIN_SKEWNESS = 1.0
MAX_SAMPLE_SIZE = 2000
MAX_TIED_SHARE = 0.2  # of the targets; the likelihood of a warp is unbounded on a point mass


def make_warp_prior(data: TrainingData, inputs: Sequence[int], target_zero: float) -> WarpPrior:
    """Let `inputs` and the target warp. A skewed column's prior is centered on the curvature that
    makes it symmetric. `target_zero` is the standardized value of a target of 0."""
    ranges = torch.stack(
        [
            torch.cat([reduce(data.x, 0), reduce(data.y)[None]])
            for reduce in (torch.amin, torch.amax)
        ]
    )
    sample = data.take_first(MAX_SAMPLE_SIZE)
    columns = torch.cat([sample.x, sample.y[:, None]], 1).cpu().numpy().T
    center, lower, upper = np.zeros((3, len(columns)))
    std = np.ones(len(columns))
    has_noise = data.noise is not None and bool(data.noise.any())  # it is in the target's units
    is_tied = (
        np.unique(columns[-1], return_counts=True)[1].max() > MAX_TIED_SHARE * len(sample.y) + 1
    )
    for index in [*inputs, *([] if has_noise or is_tied else [-1])]:
        low, high = ranges[:, index].tolist()
        distinct = np.unique(columns[index])
        if len(distinct) < 3:
            continue
        # The origin keeps a distance from the range, or one extreme row would decide the fit.
        rank = min(max(3, len(distinct) // 20), len(distinct) - 1) if index == -1 else 1
        gaps = np.array([distinct[rank] - low, high - distinct[-1 - rank]])
        if index == -1 and not low <= target_zero <= high:
            gaps = np.minimum(gaps, np.abs([low - target_zero, high - target_zero]))
        limits = np.log1p((high - low) / gaps).clip(3, MAX_CURVATURE)
        upper[index], lower[index] = limits[0], -limits[1]
        unit = (columns[index] - low) / (high - low)
        center[index] = np.clip(_find_symmetrizing_curvature(unit), lower[index], upper[index])
        std[index] = 3 if index == -1 else 2 if center[index] else 1
    return WarpPrior(ranges, *map(data.y.new_tensor, (center, std, lower, upper)))


def _find_symmetrizing_curvature(unit: np.ndarray) -> float:
    skewness = np.mean((unit - unit.mean()) ** 3) / unit.std() ** 3
    if abs(skewness) < MIN_SKEWNESS:
        return 0.0
    oriented = unit if skewness > 0 else 1 - unit
    remaining = skew(np.log1p(oriented * np.expm1(CURVATURE_GRID)[:, None]), axis=1)
    # A column with a point mass stays skewed; the penalty then stops at a moderate curvature.
    return np.sign(skewness) * CURVATURE_GRID[np.argmin(np.abs(remaining) + CURVATURE_GRID / 8)]
