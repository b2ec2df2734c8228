"""Feature maps with fixed parameters, from (inputs, rows) to (members, outputs, rows)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dklab.gp.feature_maps.base import FeatureMap
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.utils.arrays import Array, get_namespace

__all__ = ["OpaqueMap", "PreparedMap", "prepare_feature_map"]

type PreparedMap = ScaledInputs | Network | OpaqueMap


def _compute_tanh(values: Array) -> Array:
    if isinstance(values, Tensor) and values.dtype == torch.float32:
        return (values * 2).sigmoid_().mul_(2).sub_(1)  # a third of the time
    return get_namespace(values).tanh(values)


def _compute_silu(values: Array) -> Array:
    if isinstance(values, Tensor):
        return torch.nn.functional.silu(values)
    return values * (0.5 + 0.5 * _compute_tanh(0.5 * values))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": _compute_tanh,
    "square": lambda values: values * values,
    "relu": lambda values: values.clip(0),
    "silu": _compute_silu,
}


@dataclass(frozen=True)
class ScaledInputs:
    """A `StructuredFeatureMap`, without the amplitudes."""

    columns: Array
    scales: Array  # (members, columns, 1)

    def __call__(self, x: Array) -> Array:
        return x[self.columns] * self.scales


@dataclass(frozen=True)
class Layer:
    weights: Array  # (members, units, inputs)
    biases: Array
    unit_counts: dict[str, int]  # for each activation
    readout: Array | None

    def __call__(self, values: Array) -> Array:
        values, parts, start = self.weights @ values, [], 0
        values += self.biases
        for name, count in self.unit_counts.items():
            parts.append(ACTIVATIONS[name](values[:, start : start + count]))
            start += count
        return parts[0] if len(parts) == 1 else get_namespace(values).concatenate(parts, 1)


@dataclass(frozen=True)
class Network:
    """An `MLPFeatureMap`."""

    layers: list[Layer]
    input_readout: Array | None
    input_scales: Array | None

    @classmethod
    def from_parameters(cls, feature_map: MLPFeatureMap, theta: Tensor) -> Network:
        p = {k: v.mT.contiguous() for k, v in feature_map.unflatten_parameters(theta).items()}
        layers = []
        for index, units in enumerate(feature_map.hidden):
            has_gain = feature_map.gain and index == len(feature_map.hidden) - 1
            weights, biases = (
                p[f"{k}{index}"] * (p["gain"].exp() if has_gain else 1) for k in "wb"
            )
            layers.append(Layer(weights, biases, dict(units), p.get(f"out{index + 1}")))
        return cls(layers, p.get("out0"), p["log_scale"].exp() if "log_scale" in p else None)

    def __call__(self, x: Array) -> Array:
        if self.input_readout is None:
            return x * self.input_scales
        outputs, values = self.input_readout @ x, x
        for layer in self.layers:
            values = layer(values)
            if layer.readout is not None:
                outputs += layer.readout @ values
        if self.input_scales is None:
            return outputs
        return get_namespace(x).concatenate([x * self.input_scales, outputs], 1)


@dataclass(frozen=True)
class OpaqueMap:
    """Any other map, such as a user's module. It takes only tensors."""

    compute_outputs: Callable[[Tensor, Tensor], Tensor]
    theta: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return self.compute_outputs(self.theta, x.mT).mT


def prepare_feature_map(feature_map: FeatureMap, theta: Tensor) -> PreparedMap:
    if isinstance(feature_map, MLPFeatureMap):
        return Network.from_parameters(feature_map, theta)
    if isinstance(feature_map, StructuredFeatureMap):
        return ScaledInputs(*feature_map.select_scaled_columns(theta))
    return OpaqueMap(feature_map, theta)
