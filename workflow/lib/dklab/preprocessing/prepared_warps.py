"""Several fitted warps, applied in one pass to arrays or tensors whose last axis is the row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from dklab.preprocessing.warps import Warp
from dklab.utils.arrays import Array, get_namespace

__all__ = ["InputWarps", "TargetUnwarp"]

MAX_LOG_VARIANCE = 4.0  # of a warped target's lognormal
MAX_EXPONENTIAL_GROWTH = 4.0  # past this multiple of the training range, the inverse is linear


def _stack_warps(warps: Sequence[Warp]) -> Warp:
    fields = zip(*(vars(warp).values() for warp in warps), strict=True)
    return Warp(*map(torch.stack, fields))


@dataclass(frozen=True)
class InputWarps:
    """`Warp.transform` of each warp, from (inputs, rows) to (warps, inputs, rows)."""

    low: Array
    gain: Array
    edge: Array
    edge_gain: Array
    scale: Array
    shift: Array

    @classmethod
    def from_warps(cls, warps: Sequence[Warp]) -> InputWarps:
        warp = _stack_warps(warps)
        edge = warp.curvature.expm1().clamp(max=0)
        tensors = [warp.low, warp.curvature.expm1() / warp.width, edge, 1 / (1 + edge)]
        tensors += [1 / (warp.curvature * warp.spread), warp.center / warp.spread]
        return cls(*(tensor[..., None] for tensor in tensors))

    def __call__(self, x: Array) -> Array:
        xp, offset = get_namespace(x), (x - self.low) * self.gain
        inside = xp.maximum(offset, self.edge)
        # asinh(t) = log(t + sqrt(1 + t^2)), which takes a fifth of the time.
        excess = (inside - offset) * self.edge_gain
        warped = xp.log1p(inside) - xp.log(excess + xp.sqrt(1 + excess * excess))
        return warped * self.scale - self.shift


@dataclass(frozen=True)
class TargetUnwarp:
    """From each member's normal prediction of its warped target to the target's lognormal moments.

    The mean is low + unit * expm1(exponent), where exponent = gain * warped mean + offset + half
    the noise's log variance. All fields have shape (members, 1).
    """

    is_warped: Array | None  # None if all are
    low: Array
    unit: Array
    gain: Array
    squared_gain: Array
    offset: Array
    max_exponent: Array
    max_slope: Array

    @classmethod
    def from_warps(
        cls, warps: Sequence[Warp | None], log_smearings: Sequence[float]
    ) -> TargetUnwarp | None:
        """Return None if no member has a warp."""
        if not (first := next(filter(None, warps), None)):
            return None
        warp = _stack_warps([warp or first for warp in warps])
        is_warped = warp.low.new_tensor([[each is not None] for each in warps]).bool()
        gain = warp.curvature * warp.spread
        limit = warp.curvature.clamp(min=0) + math.log(MAX_EXPONENTIAL_GROWTH)
        offset = warp.curvature * warp.center + warp.low.new_tensor(log_smearings)[:, None]
        unit = warp.width / warp.curvature.expm1()
        mask = None if all(warps) else is_warped
        return cls(mask, warp.low, unit, gain, gain.square(), offset, limit, limit.exp())

    def get_mean(self, mean: Array, noise: Array) -> Array:
        """Return the target's mean over the noise."""
        growth = self._compute_growth(mean, self._compute_log_variance(noise))
        return self._select_warped(self.low + growth * self.unit, mean)

    def get_moments(self, mean: Array, latent: Array, noise: Array) -> tuple[Array, Array, Array]:
        xp, log_noise = get_namespace(mean), self._compute_log_variance(noise)
        growth = self._compute_growth(mean, log_noise)
        squared_distance = ((1 + growth) * self.unit) ** 2
        total = squared_distance * xp.expm1(self._compute_log_variance(latent + noise))
        target_noise = squared_distance * xp.expm1(log_noise)
        return (
            self._select_warped(self.low + growth * self.unit, mean),
            self._select_warped(total - target_noise, latent),
            self._select_warped(target_noise, noise),
        )

    def _compute_growth(self, mean: Array, log_noise: Array) -> Array:
        """Return expm1 of the log distance from the origin, relative to that of `low`."""
        xp, exponent = get_namespace(mean), self.gain * mean + (self.offset + log_noise / 2)
        bounded = xp.minimum(exponent, self.max_exponent)
        excess = exponent - bounded
        return xp.expm1(xp.maximum(bounded, self.max_exponent - 30)) + self.max_slope * excess

    def _compute_log_variance(self, variance: Array) -> Array:
        return (variance * self.squared_gain).clip(max=MAX_LOG_VARIANCE)

    def _select_warped(self, warped: Array, unwarped: Array) -> Array:
        if self.is_warped is None:
            return warped
        return get_namespace(warped).where(self.is_warped, warped, unwarped)
