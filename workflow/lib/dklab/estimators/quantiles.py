"""Quantiles of mixtures of skewed normals, one mixture for each row."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from dklab.estimators.skewed_normal import MIN_RELATIVE_DISTANCE, SkewedNormal
from dklab.utils.arrays import map_arrays

__all__ = ["compute_quantile"]

# Each stage's precision, step limit, and tolerance on the distribution function relative to its
# tail. A float32 step costs a quarter, and leaves one float64 step to do. Newton's error is about
# the square of its last step.
STAGES = ((np.float32, 5, 1e-2), (np.float64, 100, 1e-4))
ROOT_TWO_PI = float(np.sqrt(2 * np.pi))
# Abramowitz and Stegun, 26.2.17.
TAIL_GAIN = 0.2316419
TAIL_COEFFICIENTS = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)


@dataclass(frozen=True)
class Components:
    """Arrays of shape (components, rows); the last two are those of a `SkewedNormal`."""

    means: np.ndarray
    stds: np.ndarray
    skews: np.ndarray | None = None
    log_stds: np.ndarray | None = None

    def take_rows(self, rows: np.ndarray) -> Components:
        # Unlike indexing, `take` keeps each component's rows contiguous.
        arrays = [array.take(rows, 1) for array in vars(self).values() if array is not None]
        return Components(*arrays)

    def compute_distribution(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's distribution function and density, in the arrays' precision."""
        normal, widths = (x.astype(self.means.dtype) - self.means) / self.stds, self.stds
        if self.skews is not None and self.log_stds is not None:
            offsets = np.maximum(self.skews * normal, -1)
            ratios = np.maximum(offsets + 1, MIN_RELATIVE_DISTANCE)
            # As log1p(offsets), which NumPy does not vectorize.
            logs = np.log(ratios) + (offsets - (ratios - 1)) / ratios
            normal = np.where(offsets > -1, logs, -1e3) / self.log_stds + self.log_stds / 2
            widths = widths * ratios * self.log_stds / self.skews
        is_exact = normal.dtype == float
        density = np.exp(np.maximum(normal * normal / -2, -600 if is_exact else -40)) / ROOT_TWO_PI
        return ndtr(normal) if is_exact else _approximate_ndtr(normal, density), density / widths


def compute_quantile(
    weights: np.ndarray,
    means: np.ndarray,
    stds: np.ndarray,
    shape: SkewedNormal,
    probability: float,
) -> np.ndarray:
    """Newton's method on the probit of the distribution function, which is nearly linear. It
    bisects when it leaves its bracket."""
    origin, unit, goal = means[0], weights @ stds, ndtri(probability)
    skews = () if shape.is_normal else (shape.skews, shape.log_stds)
    components = Components((means - origin) / unit, stds / unit, *skews)
    quantiles = components.means + components.stds * shape.from_normal(goal)
    bracket, x = np.array([quantiles.min(0), quantiles.max(0)]), weights @ quantiles
    for dtype, step_count, tolerance in STAGES:
        low, high = bracket.copy()  # float32 may have put the root outside its own
        rows, part = np.arange(len(x)), map_arrays(components, partial(np.asarray, dtype=dtype))
        for _ in range(step_count):
            with np.errstate(all="ignore"):  # a step that is not finite becomes a bisection
                cdf, density = (
                    weights.astype(dtype) @ a for a in part.compute_distribution(x[rows])
                )
                probit = ndtri(cdf.astype(float).clip(1e-300, 1 - 1e-16))
                newton = x[rows] - (probit - goal) * np.exp(probit**2 / -2) / ROOT_TWO_PI / density
            is_low = cdf < probability
            low[rows], high[rows] = np.where(is_low, [x[rows], high[rows]], [low[rows], x[rows]])
            is_bracketed = (low[rows] <= newton) & (newton <= high[rows])
            x[rows] = np.where(is_bracketed, newton, (low[rows] + high[rows]) / 2)
            is_close = np.abs(cdf - probability) < tolerance * min(probability, 1 - probability)
            is_pending = ~(is_bracketed & is_close) & (high[rows] - low[rows] > 1e-12)
            if not is_pending.any():
                break
            if not is_pending.all():
                rows, part = rows[is_pending], part.take_rows(np.flatnonzero(is_pending))
    return origin + unit * x


def _approximate_ndtr(normal: np.ndarray, density: np.ndarray) -> np.ndarray:
    """The normal distribution function, to 1e-7, from its density."""
    t = 1 / (1 + TAIL_GAIN * np.abs(normal))
    tail = np.zeros_like(t)
    for coefficient in TAIL_COEFFICIENTS:
        tail += coefficient
        tail *= t
    return 0.5 + np.copysign(0.5 - tail * density, normal)
