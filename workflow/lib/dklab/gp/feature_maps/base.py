"""The interface of a feature map. All its members' parameters are one (members, size) tensor."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

__all__ = ["FeatureMap", "ParameterSpec", "Prior", "build_prior"]


class ParameterSpec(NamedTuple):
    """A named part of the parameters: its prior, and the normal distribution that starts it.

    With a `tail`, the prior's density is (1 + u^2)^(-tail / 2) in u = (value - center) / scale:
    most weights stay near zero, and a few grow large enough for a sharp boundary. Without one it
    is normal.
    """

    shape: tuple[int, ...]
    scale: float
    start_std: float
    center: float | Tensor = 0.0
    start: float | Tensor = 0.0
    tail: float = 0.0
    limit: float = 1e4  # on the absolute value; keeps a diverging chain finite


class Prior(NamedTuple):
    """The fields of the parameter specs, each as a vector over all parameters."""

    scale: Tensor
    start_std: Tensor
    center: Tensor
    start: Tensor
    tail: Tensor
    limit: Tensor

    def sample_initial_values(self, members: int, generator: torch.Generator) -> Tensor:
        noise = self.start.new_empty(members, len(self.start)).normal_(generator=generator)
        return self.start + self.start_std * noise

    def make_gradient_function(self) -> Callable[[Tensor], Tensor]:
        """The function from parameters to the gradient of the negative log prior."""
        heavy = (self.tail > 0).to(self.scale.dtype)
        strength, variance = torch.where(self.tail > 0, self.tail, 1), self.scale.square()

        def compute_gradient(theta: Tensor) -> Tensor:
            gap = theta - self.center
            return (gap * strength).div_(torch.addcmul(variance, gap * heavy, gap))

        return compute_gradient


def build_prior(parameter_specs: Mapping[str, ParameterSpec], like: Tensor) -> Prior:
    def concatenate_field(name: str) -> Tensor:
        parts = [
            torch.as_tensor(getattr(b, name)).to(like).expand(b.shape)
            for b in parameter_specs.values()
        ]
        return torch.cat([part.flatten() for part in parts])

    return Prior(*map(concatenate_field, Prior._fields))


class FeatureMap:
    """Maps rows (members or 1, rows, inputs) to outputs (members, rows, features).

    If `heteroscedastic`, the last output is no feature: it shifts each row's log noise variance.
    """

    parameter_specs: dict[str, ParameterSpec]
    heteroscedastic: bool = False

    def __call__(self, theta: Tensor, x: Tensor) -> Tensor:
        raise NotImplementedError

    def to_state_dict(self) -> dict[str, Any]:
        """Plain data from which the map can be built again."""
        raise NotImplementedError

    def forward_with_vjp(
        self, theta: Tensor, x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The outputs, and the function that carries a gradient in them back to `theta`."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = theta.clone().requires_grad_()
            outputs = self(leaf, x.clone())
        return outputs.detach(), lambda gradient: torch.autograd.grad(outputs, leaf, gradient)[0]

    def unflatten_parameters(self, theta: Tensor) -> dict[str, Tensor]:
        parts = theta.split([math.prod(spec.shape) for spec in self.parameter_specs.values()], 1)
        return {
            name: part.view(len(theta), *spec.shape)
            for (name, spec), part in zip(self.parameter_specs.items(), parts, strict=True)
        }
