"""Kernels with one argument fixed. Each maps features (members, features, rows) to their
correlations with the inducing points (members, points, rows), divided by its `unit`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dklab.gp.feature_maps.spectral import COMPONENT_COUNT
from dklab.gp.kernels import LOG2_E, SPECTRAL, Kernel
from dklab.gp.structured_kernels import StructuredKernel
from dklab.utils.arrays import Array, apply_in_place, get_namespace, is_exporting, is_recording

__all__ = ["PreparedKernel", "get_tile_size", "prepare_kernel"]

type PreparedKernel = StationaryKernel | TermKernel | SpectralKernel

TILE_BYTES = 800_000  # stays in the processor's cache, and outweighs the overhead of a call
# For each base kernel: the factor on a squared distance, and the one left out of its profile.
DISTANCE_FACTORS = {"rbf": -LOG2_E / 2, "matern32": 3 * LOG2_E**2, "matern52": 5 * LOG2_E**2}
UNITS = {"rbf": 1.0, "matern32": 1 / LOG2_E, "matern52": 1 / (3 * LOG2_E**2)}
MIN_SQUARED_RADIUS = 1e-16  # keeps the derivatives of its square root finite


def get_tile_size(like: Array) -> int:
    """Return the number of correlations to compute at a time."""
    return TILE_BYTES // like.dtype.itemsize * (1 if str(like.device) == "cpu" else 1000)


def _get_max_exponent(like: Array) -> int:
    """2 to minus this is far below rounding, and keeps out slow subnormal numbers."""
    return 35 if like.dtype.itemsize == 4 else 100


def _compute_profile(base: str, scaled_squares: Array) -> Array:
    """Overwrite squared distances, times their DISTANCE_FACTORS, with correlations over UNITS."""
    limit = _get_max_exponent(scaled_squares)
    if base == "rbf":
        return apply_in_place("exp2", apply_in_place("clip", scaled_squares, -limit, None))
    if is_recording(scaled_squares):
        # The floor passes gradients, so that the curvature is right at an inducing point too.
        squares = scaled_squares.clip(max=limit**2)
        squares = squares.detach().clip(min=MIN_SQUARED_RADIUS) + (squares - squares.detach())
    else:
        squares = apply_in_place("clip", scaled_squares, 0, limit**2)
    return _compute_matern(base, apply_in_place("sqrt", squares))


def _compute_matern(base: str, radius: Array) -> Array:
    if base == "matern32":
        polynomial = radius + LOG2_E
    else:
        polynomial = radius + 3 * LOG2_E
        polynomial *= radius
        polynomial += 3 * LOG2_E**2
    polynomial /= apply_in_place("exp2", radius)
    return polynomial


@dataclass(frozen=True)
class StationaryKernel:
    """`coefficients` times [z, |z|^2, 1] are the scaled squared distances of centered z."""

    base: str
    center: Array  # (members, features, 1); centering limits the cancellation
    coefficients: Array  # (members, points, features + 2)

    @classmethod
    def from_points(cls, base: str, points: Tensor) -> StationaryKernel:
        center = points.mean(-2, keepdim=True)
        norms = (points - center).square().sum(-1, keepdim=True)
        coefficients = torch.cat([2 * (center - points), torch.ones_like(norms), norms], -1)
        return cls(base, center.mT, coefficients * DISTANCE_FACTORS[base])

    @property
    def unit(self) -> float:
        return UNITS[self.base]

    def expand_features(self, z: Array) -> list[Array]:
        """Do the work that needs no tiling. The result is the argument of a call."""
        xp, z = get_namespace(z), z - self.center
        norms = (z * z).sum(-2, keepdims=True)
        return [xp.concatenate([z, norms, xp.ones_like(norms)], -2)]

    def __call__(self, expanded: list[Array]) -> Array:
        return _compute_profile(self.base, self.coefficients @ expanded[0])


@dataclass(frozen=True)
class TermKernel:
    """A `StructuredKernel`, on features without its amplitudes."""

    joint: StationaryKernel
    is_additive: bool
    points: Array  # (members, terms, points, 1), scaled
    gains: Array  # (members, terms, 1, 1)
    offsets: Array  # of each factor of a product; for a sum, the joint kernel's gain

    @classmethod
    def from_points(cls, kernel: StructuredKernel, points: Tensor) -> TermKernel:
        count, is_additive = kernel.term_count, kernel.structure == "additive"
        z, u, amplitudes = points.tensor_split([-2 * count - 1, -count - 1], 2)
        variances = amplitudes[:, 0, :, None, None].square()
        return cls(
            StationaryKernel.from_points(kernel.base, z),
            is_additive,
            u.mT[..., None].contiguous() * math.sqrt(abs(DISTANCE_FACTORS[kernel.base])),
            variances[:, :-1] * (1 if is_additive else UNITS[kernel.base]),
            variances[:, -1] if is_additive else 1 - variances[:, :-1],
        )

    @property
    def unit(self) -> float:
        return self.joint.unit

    def expand_features(self, z: Array) -> list[Array]:
        count, scale = self.points.shape[1], math.sqrt(abs(DISTANCE_FACTORS[self.joint.base]))
        return [*self.joint.expand_features(z[:, :-count]), z[:, -count:, None] * scale]

    def __call__(self, expanded: list[Array]) -> Array:
        total, u = self.joint(expanded), expanded[1]
        count = step = self.points.shape[1]
        if not is_exporting(u):
            step = max(get_tile_size(u) // math.prod(total.shape), 1)
        if self.is_additive:
            total = _multiply_in_place(total, self.offsets)
        for group in (slice(start, start + step) for start in range(0, count, step)):
            terms = self._compute_terms(u[:, group] - self.points[:, group])
            terms = _multiply_in_place(terms, self.gains[:, group])
            if self.is_additive:
                total += terms[:, 0] if step == 1 else terms.sum(1)
            else:
                terms += self.offsets[:, group]
                total = _multiply_in_place(total, terms[:, 0] if step == 1 else terms.prod(1))
        return total

    def _compute_terms(self, differences: Array) -> Array:
        base = self.joint.base
        if base == "rbf" or is_recording(differences):
            squares = apply_in_place("square", differences)
            squares = apply_in_place("negative", squares) if base == "rbf" else squares
            return _compute_profile(base, squares)
        return _compute_matern(base, apply_in_place("abs", differences))


def _multiply_in_place(array: Array, factor: Array) -> Array:
    return apply_in_place("multiply", array, factor)


@dataclass(frozen=True)
class SpectralKernel:
    """On the features of `SpectralFeatureMap`, since cos(p - q) = cos p cos q + sin p sin q."""

    envelope: StationaryKernel
    waves: Array  # (members, components, points, 2), times the components' variances
    unit: float = 1.0

    @classmethod
    def from_points(cls, points: Tensor) -> SpectralKernel:
        parts = points.unflatten(2, (COMPONENT_COUNT, -1)).transpose(1, 2)
        z, phase, amplitude = parts.tensor_split([-2, -1], 3)
        waves = torch.cat([phase.cos(), phase.sin()], 3) * amplitude.square()
        return cls(StationaryKernel.from_points("rbf", z), waves)

    def expand_features(self, z: Tensor) -> list[Tensor]:
        parts = z.unflatten(1, (COMPONENT_COUNT, -1))
        phase = parts[:, :, -2:-1]
        waves = torch.cat([phase.cos(), phase.sin()], 2)
        return [*self.envelope.expand_features(parts[:, :, :-2]), waves]

    def __call__(self, expanded: list[Tensor]) -> Tensor:
        return (self.envelope(expanded) * (self.waves @ expanded[1])).sum(1)


def prepare_kernel(kernel: Kernel, points: Tensor) -> PreparedKernel:
    if isinstance(kernel, StructuredKernel):
        return TermKernel.from_points(kernel, points)
    if kernel == SPECTRAL:
        return SpectralKernel.from_points(points)
    return StationaryKernel.from_points(str(kernel), points)
