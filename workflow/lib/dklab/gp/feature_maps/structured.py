"""The baseline's feature map: scaled inputs, beside the parameters of a `StructuredKernel`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dklab.gp.feature_maps.base import FeatureMap, ParameterSpec
from dklab.gp.kernels import Kernel
from dklab.gp.structured_kernels import StructuredKernel

__all__ = ["StructuredFeatureMap"]

MAX_LOG_SCALE = 9.0


@dataclass
class StructuredFeatureMap(FeatureMap):
    """Maps x to z, or for a structure other than "ard" to [z, u, s, s0].

    z and u are the inputs of the joint kernel and of the terms, each times an inverse length scale.

    Attributes
    ----------
    scale_groups : for each input, the index of its length scale in the joint kernel, or -1 to
        leave it out
    term_inputs : the inputs that have a one-dimensional term
    """

    scale_groups: Sequence[int]
    structure: str = "ard"
    term_inputs: Sequence[int] = ()

    def __post_init__(self) -> None:
        groups, term_count = torch.tensor(self.scale_groups), len(self.term_inputs)
        joint_inputs = torch.where(groups >= 0)[0]
        joint_groups = groups[joint_inputs]
        self._columns = torch.cat([joint_inputs, torch.tensor(self.term_inputs).long()])
        group_count = int(groups.max()) + 1
        self._scale_indices = torch.cat([joint_groups, group_count + torch.arange(term_count)])
        start = -0.5 * math.log(len(groups))
        self.parameter_specs = {
            "log_scale": ParameterSpec((group_count,), 3, 0.3, -2, start, limit=MAX_LOG_SCALE)
        }
        if term_count:
            self.parameter_specs |= {
                "term_log_scale": ParameterSpec((term_count,), 0.7, 0.3, -0.5, -0.5, limit=6),
                "term_logit": ParameterSpec((term_count,), 2, 0.3, -1, -1, limit=20),
            }

    def to_state_dict(self) -> dict[str, Any]:
        return {
            "structure": self.structure,
            "scale_groups": list(self.scale_groups),
            "term_inputs": list(self.term_inputs),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> StructuredFeatureMap:
        return cls(state["scale_groups"], state["structure"], state["term_inputs"])

    def make_kernel(self, base: str) -> Kernel:
        if self.structure == "ard":
            return base
        return StructuredKernel(base, self.structure, len(self.term_inputs))

    def __call__(self, theta: Tensor, x: Tensor) -> Tensor:
        return self.forward_with_vjp(theta, x)[0]

    def forward_with_vjp(
        self, theta: Tensor, x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        term_count, width = len(self.term_inputs), len(self._columns)
        scaled = x[..., self._columns.to(x.device)] * self._compute_scales(theta)
        outputs, variances = scaled, self.compute_variances(theta)
        if term_count:
            amplitudes = variances.sqrt()[:, None]
            outputs = torch.cat([scaled, amplitudes.expand(-1, scaled.shape[1], -1)], 2)

        def vjp(gradient: Tensor) -> Tensor:
            d_theta = torch.zeros_like(theta).index_add_(
                1, self._scale_indices.to(x.device), (gradient[..., :width] * scaled).sum(1)
            )
            if term_count:
                d_log = (gradient[..., width:] * amplitudes).sum(1) / 2
                is_additive = self.structure == "additive"
                total = d_log.sum(1, keepdim=True) if is_additive else d_log
                d_theta[:, -term_count:] = (d_log - variances * total)[:, :-1]
            return d_theta

        return outputs, vjp

    def select_scaled_columns(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the input of each feature in [z, u], and its scale (members, features, 1)."""
        return self._columns.to(theta.device), self._compute_scales(theta).mT

    def compute_input_gradient(self, theta: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        """Carry a gradient in the outputs back to x of shape (members, rows, inputs)."""
        d_columns = gradient[..., : len(self._columns)] * self._compute_scales(theta)
        return torch.zeros_like(x).index_add_(2, self._columns.to(x.device), d_columns)

    def compute_variances(self, theta: Tensor) -> Tensor:
        """Return the squares of [s, s0], of shape (members, terms + 1)."""
        logits = torch.nn.functional.pad(theta[:, theta.shape[1] - len(self.term_inputs) :], (0, 1))
        return logits.softmax(1) if self.structure == "additive" else logits.sigmoid()

    def compute_group_scales(self, theta: Tensor) -> Tensor:
        """Return each inverse length scale times the amplitude of its kernel, joint ones first."""
        term_count, amplitudes = len(self.term_inputs), self.compute_variances(theta).sqrt()
        group_count = theta.shape[1] - 2 * term_count
        joint = (
            amplitudes[:, -1:] if self.structure == "additive" else torch.ones_like(theta[:, :1])
        )
        factors = torch.cat([joint.expand(-1, group_count), amplitudes[:, :-1]], 1)
        return theta[:, : group_count + term_count].exp() * factors

    def compute_input_scales(self, theta: Tensor) -> Tensor:
        """Return each input's inverse length scale in the whole kernel: (members, inputs)."""
        squares = self.compute_group_scales(theta)[:, self._scale_indices.to(theta.device)].square()
        totals = theta.new_zeros(len(theta), len(self.scale_groups))
        return totals.index_add_(1, self._columns.to(theta.device), squares).sqrt()

    def _compute_scales(self, theta: Tensor) -> Tensor:
        return theta[:, None, self._scale_indices.to(theta.device)].exp()
