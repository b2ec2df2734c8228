"""Base kernels: the correlation between rows of features."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dklab.gp.feature_maps.spectral import COMPONENT_COUNT

__all__ = ["KERNELS", "SPECTRAL", "Kernel", "compute_correlation", "compute_squared_distance"]

# A base kernel's name, or a function with the contract of `compute_correlation`.
type Kernel = str | Callable[[Tensor, Tensor], tuple[Tensor, Callable[[Tensor], Tensor]]]
SPECTRAL = "spectral_mixture"
LOG2_E = math.log2(math.e)


def compute_squared_distance(a: Tensor, b: Tensor, scale: float = 1.0) -> Tensor:
    """Compute scale * |a_i - b_j|^2 in one matrix product; rounding can leave it below zero.

    Parameters
    ----------
    a, b : Tensor of shape (members, n, d) and (members, m, d)

    Returns
    -------
    Tensor of shape (members, n, m)
    """
    a_norm = a.square().sum(-1, keepdim=True)
    b_norm = a_norm if b is a else b.square().sum(-1, keepdim=True)
    left = torch.cat([a, a_norm, torch.ones_like(a_norm)], -1).mul_(scale)
    return left @ torch.cat([b * -2, torch.ones_like(b_norm), b_norm], -1).mT


def _compute_decay(log2: Tensor) -> Tensor:
    """Overwrite log2 with 2^log2 (exp2 is several times faster than exp on a CPU).

    The floor is far below rounding. It keeps out subnormal numbers, which slow LAPACK tenfold.
    """
    return log2.clamp_(-30 if log2.dtype == torch.float32 else -100, 0).exp2_()


def _compute_rbf(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, float]:
    """k = exp(-d^2 / 2)."""
    k = _compute_decay(compute_squared_distance(a, b, -LOG2_E / 2))
    return k, k, 1.0


def _compute_radius(a: Tensor, b: Tensor, scale: float) -> Tensor:
    cap = 20 if a.dtype == torch.float32 else 69  # where _compute_decay reaches its floor
    return compute_squared_distance(a, b, scale).clamp_(0, cap**2).sqrt_()


def _compute_matern32(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, float]:
    """k = (1 + r) exp(-r), with r = sqrt(3) d."""
    r = _compute_radius(a, b, 3)
    decay = (r * -LOG2_E).exp2_()
    return torch.addcmul(decay, r, decay, out=r), decay, 3.0


def _compute_matern52(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, float]:
    """k = (1 + r + r^2 / 3) exp(-r), with r = sqrt(5) d."""
    r = _compute_radius(a, b, 5)
    derivative = (r * -LOG2_E).exp2_()
    damped = r * derivative
    return torch.addcmul(derivative.add_(damped), r, damped, value=1 / 3, out=r), derivative, 5 / 3


KERNELS: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor, float]]] = {
    "rbf": _compute_rbf,
    "matern32": _compute_matern32,
    "matern52": _compute_matern52,
}


def compute_correlation(
    kernel: Kernel, a: Tensor, b: Tensor
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Correlate all row pairs, and return a function that carries gradients back to `a`.

    Parameters
    ----------
    a, b : Tensor of shape (members, n, d) and (members, m, d)

    Returns
    -------
    k : Tensor of shape (members, n, m)
        Only its diagonal may be changed before `vjp` is called.
    vjp : function
        Maps weights w of k's shape, which it overwrites, to the gradient of sum(w * k) in `a`.
    """
    if not isinstance(kernel, str):
        return kernel(a, b)
    if kernel == SPECTRAL:
        return _compute_spectral_mixture(a, b)
    # dk/da_i = factor * derivative_ij * (b_j - a_i)
    k, derivative, factor = KERNELS[kernel](a, b)

    def vjp(weights: Tensor) -> Tensor:
        # MKL is several times faster with the narrow matrix on the left.
        left = torch.cat([b.mT, torch.ones_like(b.mT[:, :1])], 1)
        sums = (left @ weights.mul_(derivative).mT).mT.contiguous()
        return torch.addcmul(sums[..., :-1], sums[..., -1:], a, value=-1).mul_(factor)

    return k, vjp


def _compute_spectral_mixture(a: Tensor, b: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Takes the features of `SpectralFeatureMap`. Each component is an RBF times an inner product
    of waves, because cos(p - q) = cos p cos q + sin p sin q."""

    def split_features(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        each = z.unflatten(2, (COMPONENT_COUNT, -1)).transpose(1, 2).flatten(0, 1)
        phase, amplitude = each[..., -2:-1], each[..., -1:]
        return each[..., :-2], torch.cat([phase.cos(), phase.sin()], 2), amplitude

    (near, unit, amplitude), (other, other_unit, other_amplitude) = (
        split_features(a),
        split_features(b),
    )
    other_wave = other_unit * other_amplitude
    envelope, envelope_vjp = compute_correlation("rbf", near, other)
    waves = (unit * amplitude) @ other_wave.mT

    def vjp(weights: Tensor) -> Tensor:
        weights = weights.repeat_interleave(COMPONENT_COUNT, 0)
        d_wave = (weights * envelope) @ other_wave
        d_phase = (d_wave[..., 1:] * unit[..., :1] - d_wave[..., :1] * unit[..., 1:]) * amplitude
        d_amplitude = (d_wave * unit).sum(2, keepdim=True)
        each = torch.cat([envelope_vjp(weights.mul_(waves)), d_phase, d_amplitude], 2)
        return each.unflatten(0, (-1, COMPONENT_COUNT)).transpose(1, 2).flatten(2)

    return (envelope * waves).unflatten(0, (-1, COMPONENT_COUNT)).sum(1), vjp
