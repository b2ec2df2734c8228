"""A mixture component in a saved file."""

from collections.abc import Mapping
from typing import Any

import torch

from dklab.estimators.component import DataTransform, MixtureComponent
from dklab.gp.ensemble import Ensemble
from dklab.gp.feature_maps.base import FeatureMap
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.feature_maps.module import ModuleFeatureMap
from dklab.gp.feature_maps.spectral import SpectralFeatureMap
from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.gp.model import GPModel
from dklab.gp.posterior import GPPosterior
from dklab.gp.structured_kernels import get_base_kernel
from dklab.preprocessing.warps import Warp
from dklab.utils.errors import InputError

__all__ = ["restore_component", "serialize_component"]


def serialize_component(component: MixtureComponent) -> dict[str, Any]:
    ensemble, transform = component.ensemble, component.transform
    tensors = {
        "theta": ensemble.theta,
        "known_noise": ensemble.fixed_noise_variance,
        "centres": ensemble.posterior.inducing_points,
        "signal": ensemble.posterior.signal,
        "diagonal": ensemble.posterior.diagonal,
        "weights": ensemble.posterior.weights,
        "inner": ensemble.posterior.precision_cholesky,
    }
    return {
        "mixing": {
            "weight": component.weight,
            "scale": component.scale,
            "folds_space": component.adds_extrapolation_variance,
        },
        "kernel": get_base_kernel(ensemble.gp_model.kernel),
        "noise_floor": ensemble.gp_model.noise_floor,
        "feature_map": ensemble.gp_model.feature_map.to_state_dict(),
        "tensors": {key: None if v is None else v.cpu().numpy() for key, v in tensors.items()},
        "transform": {
            "input_warp": transform.input_warp and transform.input_warp.to_state_dict(),
            "target_warp": transform.target_warp and transform.target_warp.to_state_dict(),
            "input_columns": transform.input_columns,
            "log_smearing": transform.log_smearing,
        },
    }


def restore_component(
    state: Mapping[str, Any], device: torch.device, module: torch.nn.Module | None
) -> MixtureComponent:
    tensors: dict[str, Any] = {
        key: None if array is None else torch.tensor(array, device=device)
        for key, array in state["tensors"].items()
    }
    feature_map, kernel = _restore_feature_map(state["feature_map"], module), state["kernel"]
    if isinstance(feature_map, StructuredFeatureMap):
        kernel = feature_map.make_kernel(kernel)
    posterior = GPPosterior(
        kernel, *(tensors[key] for key in ("centres", "signal", "diagonal", "weights", "inner"))
    )
    gp_model = GPModel(kernel, feature_map, state["noise_floor"])
    transform, mixing = state["transform"], state["mixing"]
    input_warp, target_warp = (
        transform[key] and Warp.from_state_dict(transform[key], device)
        for key in ("input_warp", "target_warp")
    )
    return MixtureComponent(
        Ensemble(gp_model, tensors["theta"], posterior, tensors["known_noise"]),
        DataTransform(
            input_warp, target_warp, transform["input_columns"], transform["log_smearing"]
        ),
        mixing["weight"],
        mixing["scale"],
        mixing["folds_space"],
    )


def _restore_feature_map(state: Mapping[str, Any], module: torch.nn.Module | None) -> FeatureMap:
    if "structure" in state:
        return StructuredFeatureMap.from_state_dict(state)
    if "network" in state:
        return MLPFeatureMap.from_state_dict(state)
    if "spectral" in state:
        return SpectralFeatureMap(
            _restore_feature_map(state["spectral"], module), state["features"]
        )
    if module is None:
        raise InputError(
            "This model was fitted with your own torch.nn.Module. The file holds its weights but "
            "not its code, so pass it again: dklab.load(path, feature_map=module)."
        )
    feature_map = ModuleFeatureMap(module, state["module"]["inputs"], state["module"]["fixed"])
    shapes, expected = feature_map.to_state_dict()["module"]["shapes"], state["module"]["shapes"]
    if list(shapes.items()) != list(expected.items()):
        raise InputError(f"feature_map has the parameters {shapes}, but the file has {expected}.")
    return feature_map
