"""A user's own `torch.nn.Module` as a feature map."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from dklab.gp.feature_maps.base import FeatureMap, ParameterSpec
from dklab.utils.errors import InputError

__all__ = ["ModuleFeatureMap"]


class ModuleFeatureMap(FeatureMap):
    """Works on a copy in evaluation mode, so dropout is off and no row depends on its batch.

    Chains start near the module's own weights, which also center the prior. Frozen parameters
    and buffers stay as they are; for a saved model they are given as `fixed`.
    """

    def __init__(self, module: nn.Module, inputs: int, fixed: dict[str, Any] | None = None) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"feature_map must be a torch.nn.Module, not {type(module).__name__}.")
        self.module, self.inputs = deepcopy(module).cpu().double().eval(), inputs
        self.parameter_specs = {}
        for name, value in self.module.named_parameters():
            if value.requires_grad if fixed is None else name not in fixed:
                start = value.detach()
                size = max(start.square().mean().sqrt().item(), 0.1)
                self.parameter_specs[name] = ParameterSpec(
                    tuple(value.shape), 2 * size, size / 3, start, start, tail=1.4
                )
        state = [*self.module.named_parameters(), *self.module.named_buffers()]
        self.fixed = {
            name: value.detach() for name, value in state if name not in self.parameter_specs
        }
        self.fixed |= {name: torch.as_tensor(value) for name, value in (fixed or {}).items()}
        self._moved: dict[tuple[torch.device, torch.dtype], dict[str, Tensor]] = {}
        self._validate_module()

    def _validate_module(self) -> None:
        x_batch = torch.linspace(-1, 1, 4 * self.inputs, dtype=torch.float64).view(4, -1)
        try:
            together, apart = self.module(x_batch), self.module(x_batch[:2])
        except RuntimeError as error:
            raise InputError(
                f"feature_map does not take rows of {self.inputs} inputs: {error}"
            ) from error
        if together.ndim != 2 or len(together) != 4 or not self.parameter_specs:
            raise InputError(
                "feature_map must have parameters to train, and map (rows, inputs) to (rows, "
                f"features). It mapped {tuple(x_batch.shape)} to {tuple(together.shape)}."
            )
        if not torch.allclose(together[:2], apart):
            raise InputError("feature_map gives a row other features in another batch of rows.")

    def to_state_dict(self) -> dict[str, Any]:
        shapes = {name: list(spec.shape) for name, spec in self.parameter_specs.items()}
        fixed = {name: value.numpy() for name, value in self.fixed.items()}
        return {"module": {"inputs": self.inputs, "shapes": shapes, "fixed": fixed}}

    def __call__(self, theta: Tensor, x: Tensor) -> Tensor:
        if (x.device, x.dtype) not in self._moved:  # a copy to a GPU waits for it
            self._moved[x.device, x.dtype] = {
                name: value.to(x.device, x.dtype if value.is_floating_point() else None)
                for name, value in self.fixed.items()
            }
        fixed = self._moved[x.device, x.dtype]
        parameters = self.unflatten_parameters(theta)
        return torch.stack(
            [
                functional_call(
                    self.module, fixed | {k: v[member] for k, v in parameters.items()}, x_batch
                )
                for member, x_batch in enumerate(x.expand(len(theta), -1, -1))
            ]
        )
