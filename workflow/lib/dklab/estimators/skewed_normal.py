"""A lognormal distribution with mean 0 and variance 1, which tends to the standard normal.

Its `skew` is the reciprocal of the signed distance from the end of its support to its mean:

    h(e) = (exp(t e - t^2 / 2) - 1) / skew,    t^2 = log(1 + skew^2),    e standard normal.
"""

import numpy as np
from scipy import special

from dklab.utils.arrays import Array, copy_sign, get_namespace

__all__ = ["MIN_RELATIVE_DISTANCE", "MIN_SKEW", "SkewedNormal"]

MIN_SKEW = 1e-4  # in magnitude; the partial moments divide by its square
MIN_RELATIVE_DISTANCE = 2**-50  # from the end of the support; keeps gradients finite
LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)


class SkewedNormal:
    """Elementwise over an array of skews; None is the standard normal."""

    def __init__(self, skews: Array | None) -> None:
        self.is_normal = skews is None
        skews = np.zeros(()) if skews is None else skews
        xp, magnitudes = get_namespace(skews), abs(skews).clip(MIN_SKEW)
        self.skews = copy_sign(magnitudes, skews)
        self.log_stds = copy_sign(xp.sqrt(xp.log1p(magnitudes**2)), skews)

    def from_normal(self, normal: np.ndarray | float) -> np.ndarray:
        if self.is_normal:
            return np.asarray(normal)
        return np.expm1(self.log_stds * (normal - self.log_stds / 2)) / self.skews

    def to_normal(self, values: np.ndarray) -> np.ndarray:
        """Invert `from_normal`; the result is infinite outside the support."""
        if self.is_normal:
            return values
        with np.errstate(divide="ignore"):
            return np.log1p((self.skews * values).clip(-1)) / self.log_stds + self.log_stds / 2

    def compute_log_density(self, normal: np.ndarray) -> np.ndarray:
        """Return the log density at `from_normal(normal)`."""
        if self.is_normal:
            return -np.square(normal) / 2 - LOG_ROOT_TWO_PI
        constant = np.log(self.skews / self.log_stds) + self.log_stds**2 - LOG_ROOT_TWO_PI
        return constant - np.square(normal + self.log_stds) / 2

    def compute_excess_moments(self, threshold: Array) -> list[Array]:
        """Return E[(h - threshold)^k; h > threshold] for k = 0, 1, 2, also for tensors."""
        xp = get_namespace(threshold)
        ndtr = special.ndtr if xp is np else xp.special.ndtr
        if self.is_normal:
            mass, first = ndtr(-threshold), xp.exp(-(threshold**2) / 2 - LOG_ROOT_TWO_PI)
            second = mass + threshold * first
        else:
            logs = xp.log1p((self.skews * threshold).clip(MIN_RELATIVE_DISTANCE - 1))
            negated = -logs / self.log_stds - self.log_stds / 2
            mass, tilted = ndtr(negated), ndtr(negated + self.log_stds)
            first = (tilted - mass) / self.skews
            twice_tilted = (1 + self.skews**2) * ndtr(negated + 2 * self.log_stds)
            second = (twice_tilted - 2 * tilted + mass) / self.skews**2
        return [mass, first - threshold * mass, second - threshold * (2 * first - threshold * mass)]
