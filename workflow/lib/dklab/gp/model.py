"""A feature map under a base kernel, as a function of one flat tensor of parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dklab.gp.feature_maps.base import FeatureMap, ParameterSpec, Prior, build_prior
from dklab.gp.kernels import Kernel
from dklab.gp.marginal_likelihood import compute_negative_log_marginal_likelihood

__all__ = ["DEFAULT_JITTER", "GPModel", "LossAndGradient", "TrainingData"]

# The smallest noise variance, relative to the signal's, that a Cholesky factorization tolerates.
NOISE_FLOOR = {torch.float32: 2e-5, torch.float64: 1e-14}
DEFAULT_JITTER = 1e-11
VARIANCE_SPECS = {
    "log_signal": ParameterSpec((1,), 3, 0.1, limit=12),
    "log_noise": ParameterSpec((1,), 4, 0.1, -4, -3, limit=34),
}
MAX_LOG_NOISE_SHIFT = 8.0


class TrainingData(NamedTuple):
    """Standardized inputs (..., rows, inputs) and targets (..., rows).

    Attributes
    ----------
    noise : each row's known noise variance, which replaces the learned one
    noise_scale : each row's factor on the learned noise variance
    """

    x: Tensor
    y: Tensor
    noise: Tensor | None = None
    noise_scale: Tensor | None = None

    def take_rows(self, indices: Tensor | slice) -> TrainingData:
        return self._map_fields(lambda field: field[indices])

    def take_first(self, row_count: int) -> TrainingData:
        return self.take_rows(slice(row_count))

    def to_dtype(self, dtype: torch.dtype) -> TrainingData:
        return self._map_fields(lambda field: field.to(dtype))

    def _map_fields(self, function: Callable[[Tensor], Tensor]) -> TrainingData:
        return TrainingData._make(None if field is None else function(field) for field in self)


class LossAndGradient(NamedTuple):
    """Each member's negative log marginal likelihood and its gradients, valid where `ok`."""

    loss: Tensor
    d_theta: Tensor
    ok: Tensor
    d_outputs: Tensor  # of the feature map
    d_y: Tensor


@dataclass(frozen=True)
class GPModel:
    """Each member's parameters are its log signal and log noise variances, then the map's."""

    kernel: Kernel
    feature_map: FeatureMap
    noise_floor: float = DEFAULT_JITTER  # relative to the signal, on top of NOISE_FLOOR

    def build_prior(self, like: Tensor) -> Prior:
        return build_prior(VARIANCE_SPECS | self.feature_map.parameter_specs, like)

    def compute_features(self, theta: Tensor, data: TrainingData) -> tuple[Tensor, Tensor, Tensor]:
        """Return each member's features (rows, features), signal (1,) and noise (rows or 1,)."""
        return self._split_outputs(theta, self.feature_map(theta[:, 2:], data.x), data)[:3]

    def compute_loss_and_gradient(
        self, theta: Tensor, data: TrainingData, probes: Tensor | None = None
    ) -> LossAndGradient:
        """See `compute_negative_log_marginal_likelihood` for `probes`."""
        outputs, vjp = self.feature_map.forward_with_vjp(theta[:, 2:], data.x)
        z, signal, noise, learned, shift = self._split_outputs(theta, outputs, data)
        result = compute_negative_log_marginal_likelihood(
            self.kernel, z, signal, noise, data.y, probes
        )
        d_learned, d_outputs = result.d_noise * learned, result.d_features
        d_floor = result.d_noise.sum(1, keepdim=True).mul_(signal).mul_(self._get_floor(theta))
        if shift is not None:
            d_shift = d_learned * (1 - shift.square())
            d_outputs = torch.cat([d_outputs, d_shift[..., None]], 2)
        parts = [d_floor.add_(result.d_log_signal), d_learned.sum(1, keepdim=True), vjp(d_outputs)]
        return LossAndGradient(result.loss, torch.cat(parts, 1), result.ok, d_outputs, result.d_y)

    def _get_floor(self, theta: Tensor) -> float:
        return self.noise_floor + NOISE_FLOOR[theta.dtype]

    def _split_outputs(
        self, theta: Tensor, outputs: Tensor, data: TrainingData
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        signal, learned = theta[:, :2].exp().split(1, 1)
        shift = None
        if self.feature_map.heteroscedastic:
            outputs, shift = outputs[..., :-1], (outputs[..., -1] / MAX_LOG_NOISE_SHIFT).tanh()
            learned = learned * (shift * MAX_LOG_NOISE_SHIFT).exp()
        if data.noise_scale is not None:
            learned = learned * data.noise_scale
        if data.noise is not None:
            learned = torch.zeros_like(learned)
        noise = learned if data.noise is None else data.noise
        return outputs, signal, noise.add(signal, alpha=self._get_floor(theta)), learned, shift
