"""Monotone warps of columns, with one learnable curvature each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

__all__ = ["Warp", "warp_with_vjp"]

MIN_CURVATURE = 1e-5  # in magnitude; the identity up to this, and no division by zero


@dataclass(frozen=True)
class Warp:
    """Maps each column through w = log(1 + u (e^c - 1)) / c, and standardizes the result.

    u is the column scaled to [0, 1] by its training range, and c its curvature. So w is the
    logarithm of the distance from an origin below the range (c > 0) or above it (c < 0), and
    tends to the identity as c tends to 0. Past the end of the range that faces the origin, an
    inverse hyperbolic sine continues it. All fields have shape (columns,).
    """

    low: Tensor
    width: Tensor
    curvature: Tensor
    center: Tensor
    spread: Tensor

    @classmethod
    def fit(cls, values: Tensor, curvature: Tensor, ranges: Tensor) -> Warp:
        """Fit the standardization to values (rows, columns) within `ranges` (2, columns)."""
        low, high = ranges
        width, curvature = torch.where(high > low, high - low, 1), _avoid_zero(curvature)
        warped = ((values - low) / width * curvature.expm1()).log1p() / curvature
        spread = warped.std(0, correction=0)
        return cls(low, width, curvature, warped.mean(0), torch.where(spread > 0, spread, 1))

    @property
    def origin(self) -> Tensor:
        return self.low - self.width / self.curvature.expm1()

    def transform(self, values: Tensor) -> Tensor:
        offset = (values - self.low) / self.width * self.curvature.expm1()
        edge = self.curvature.expm1().clamp(max=0)
        inside = torch.maximum(offset, edge)
        warped = inside.log1p() + ((offset - inside) / (1 + edge)).asinh()
        return (warped / self.curvature - self.center) / self.spread

    def to_state_dict(self) -> dict[str, Any]:
        tensors = {
            "low": self.low,
            "width": self.width,
            "curvature": self.curvature,
            "center": self.center,
            "spread": self.spread,
        }
        return {key: tensor.cpu().numpy() for key, tensor in tensors.items()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], device: torch.device) -> Warp:
        keys = ("low", "width", "curvature", "center", "spread")
        return cls(*(torch.tensor(state[key], device=device) for key in keys))


def warp_with_vjp(
    unit: Tensor, curvature: Tensor
) -> tuple[Tensor, Tensor, Callable[[Tensor, Tensor | float], Tensor]]:
    """Warp and standardize columns (rows, columns) in [0, 1], differentiably in the curvature.

    Returns
    -------
    values : Tensor of shape (rows, columns)
    log_jacobian : Tensor of shape (columns,), summed over the rows
    vjp : maps the gradients in these two to the gradient in the curvature
    """
    curvature, row_count = _avoid_zero(curvature), len(unit)
    growth = curvature.expm1()
    offset = unit * growth
    logs = offset.log1p()
    variance, mean = torch.var_mean(logs, 0, correction=0)
    scale = (variance + 1e-300).rsqrt().copysign(curvature)
    values = (logs - mean) * scale
    log_jacobian = row_count * (growth * scale).log() - row_count * mean

    def vjp(d_values: Tensor, d_log_jacobian: Tensor | float) -> Tensor:
        d_logs = unit * (growth + 1) / (offset + 1)
        mean_d_logs = d_logs.mean(0)
        d_log_spread = (d_logs * values).mean(0) * scale
        tangent = (d_logs - mean_d_logs) * scale - values * d_log_spread
        jacobian_tangent = row_count * (1 + 1 / growth - d_log_spread - mean_d_logs)
        return (d_values * tangent).sum(0) + d_log_jacobian * jacobian_tangent

    return values, log_jacobian, vjp


def _avoid_zero(curvature: Tensor) -> Tensor:
    return curvature.abs().clamp(min=MIN_CURVATURE).copysign(curvature)
