"""The built-in feature map: from a length scale per input, through a linear map, to a deep network.

Its backward pass is written out, because at these sizes autograd costs more than the arithmetic.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dklab.gp.feature_maps.base import FeatureMap, ParameterSpec

__all__ = ["MLPFeatureMap"]

aten = torch.ops.aten
# Each activation, and its backward pass from (gradient, input, output).
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[..., Tensor]]] = {
    "tanh": (torch.tanh, lambda g, a, h: aten.tanh_backward.default(g, h)),
    "square": (torch.square, lambda g, a, h: (g * a).mul_(2)),
    "relu": (torch.relu, lambda g, a, h: aten.threshold_backward.default(g, a, 0)),
    "silu": (functional.silu, lambda g, a, h: aten.silu_backward.default(g, a)),
}

# The saved file's key for each attribute.
STATE_KEYS = {
    "inputs": "inputs",
    "hidden": "hidden",
    "latent": "latent",
    "direct": "include_ard_inputs",
    "noisy": "heteroscedastic",
    "dense": "skip_connections",
    "gain": "gain",
    "sparsity": "sparsity",
    "tail": "tail",
}


@dataclass
class MLPFeatureMap(FeatureMap):
    """Features are a linear read-out of the inputs and hidden units, beside the scaled inputs.

    Attributes
    ----------
    hidden : for each layer, the number of units with each activation
    latent : the size of the read-out
    include_ard_inputs : also pass on each input, divided by a length scale of its own
    skip_connections : read out from every hidden layer, not only the last
    gain : give the last layer's units a log gain, so that they can sharpen quickly
    sparsity : the prior scale of the outer layers' weights, relative to their starting size
    tail : of the weights' prior; see `ParameterSpec`
    """

    inputs: int
    hidden: Sequence[Mapping[str, int]] = ()
    latent: int = 0
    include_ard_inputs: bool = False
    heteroscedastic: bool = False
    skip_connections: bool = False
    gain: bool = False
    sparsity: float = 1.0
    tail: float = 0.0

    def __post_init__(self) -> None:
        widths = [self.inputs, *(sum(layer.values()) for layer in self.hidden)]
        self.parameter_specs = {}
        for index, (before, after) in enumerate(pairwise(widths)):
            size = before**-0.5
            scale = size * (self.sparsity if index == 0 else 1)
            self.parameter_specs[f"w{index}"] = ParameterSpec(
                (before, after), scale, size, tail=self.tail
            )
            self.parameter_specs[f"b{index}"] = ParameterSpec((1, after), 1, 0.3)
        if self.gain:
            self.parameter_specs["gain"] = ParameterSpec((1, widths[-1]), 2, 0.1, limit=10)
        depth = len(self.hidden)
        self._readout_layers = (
            [i for i in range(depth + 1) if self.skip_connections or i in (0, depth)]
            if self.latent
            else []
        )
        for index in self._readout_layers:
            size = (
                sum(widths[i] for i in self._readout_layers[1:]) if index else self.inputs
            ) ** -0.5
            self.parameter_specs[f"out{index}"] = ParameterSpec(
                (widths[index], self.latent + self.heteroscedastic),
                size * self.sparsity,
                size * (1 if index else 0.3),
                tail=self.tail,
            )
        if self.include_ard_inputs:
            start = -0.5 * math.log(self.inputs)
            self.parameter_specs["log_scale"] = ParameterSpec(
                (1, self.inputs), 3, 0.3, -2, start, limit=9
            )

    def to_state_dict(self) -> dict[str, Any]:
        return {"network": {key: getattr(self, name) for key, name in STATE_KEYS.items()}}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> MLPFeatureMap:
        return cls(**{name: state["network"][key] for key, name in STATE_KEYS.items()})

    def __call__(self, theta: Tensor, x: Tensor) -> Tensor:
        return self.forward_with_vjp(theta, x)[0]

    def forward_with_vjp(
        self, theta: Tensor, x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        p, depth = self.unflatten_parameters(theta), len(self.hidden)
        layers, saved_layers = [x.expand(len(theta), -1, -1)], []
        gain = p["gain"].exp() if self.gain else None
        for index, units in enumerate(self.hidden):
            before = torch.baddbmm(p[f"b{index}"], layers[-1], p[f"w{index}"])
            if gain is not None and index == depth - 1:
                before = before * gain
            pieces = [part.contiguous() for part in before.split(list(units.values()), 2)]
            afters = [ACTIVATIONS[name][0](part) for name, part in zip(units, pieces, strict=True)]
            layers.append(_concatenate_features(afters))
            saved_layers.append((before, pieces, afters))
        parts = [layers[0] * p["log_scale"].exp()] if self.include_ard_inputs else []
        if self.latent:
            read_out = torch.bmm(layers[0], p["out0"])
            for index in self._readout_layers[1:]:
                read_out = torch.baddbmm(read_out, layers[index], p[f"out{index}"])
            parts.append(read_out)

        def backward(gradient: Tensor) -> Tensor:
            gradients = {}
            if self.include_ard_inputs:
                gradients["log_scale"] = (gradient[..., : self.inputs] * parts[0]).sum(1)
                gradient = gradient[..., self.inputs :].contiguous()
            for index in self._readout_layers:
                gradients[f"out{index}"] = torch.bmm(layers[index].mT, gradient)
            flow = gradient
            for index in reversed(range(depth)):
                # `flow` becomes the gradient in layer index + 1, and then in what fed it.
                above = p[f"out{depth}" if index == depth - 1 else f"w{index + 1}"]
                flow = torch.bmm(flow, above.mT)
                if self.skip_connections and index < depth - 1:
                    flow.baddbmm_(gradient, p[f"out{index + 1}"].mT)
                units, (before, pieces, afters) = self.hidden[index], saved_layers[index]
                flows = zip(units, flow.split(list(units.values()), 2), pieces, afters, strict=True)
                flow = _concatenate_features(
                    [ACTIVATIONS[name][1](*saved) for name, *saved in flows]
                )
                if gain is not None and index == depth - 1:
                    gradients["gain"] = (flow * before).sum(1)
                    flow = flow.mul_(gain)
                gradients[f"w{index}"] = torch.bmm(layers[index].mT, flow)
                gradients[f"b{index}"] = flow.sum(1)
            return torch.cat([gradients[name].flatten(1) for name in self.parameter_specs], 1)

        return _concatenate_features(parts), backward


def _concatenate_features(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 2)
