"""A fitted model as one safetensors file. Loading reads numbers and JSON, and runs no code."""

import hashlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from dklab.serialization.migrations import migrate_model
from dklab.utils.array_json import pack_arrays, unpack_arrays
from dklab.utils.atomic_write import write_atomically
from dklab.utils.errors import InputError

__all__ = ["FORMAT_VERSION", "Savable", "deserialize_model", "load", "serialize_model", "to_bytes"]

FORMAT_VERSION = 2
JSON_TENSOR = "json"  # the header of a safetensors file is limited to 100 MB
# A file can name these classes and no others.
CLASSES = {
    "BoostingRegressor": "estimators.boosting",
    "DeepKernelRegressor": "estimators.deep_kernel.regressor",
    "GPRegressor": "estimators.gp",
    "LowRankRegressor": "estimators.low_rank",
    "ProjectionGPRegressor": "estimators.projection_gp",
    "TableModel": "surrogates.table_model",
}


class Savable:
    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `dklab.load` reads."""
        write_atomically(Path(path), to_bytes(self))

    def to_state_dict(self) -> dict[str, Any]:
        """All that prediction needs, as plain data and arrays."""
        raise NotImplementedError

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], **context: Any) -> Any:
        raise NotImplementedError


def serialize_model(model: Savable) -> dict[str, Any]:
    kind = next(cls.__name__ for cls in type(model).__mro__ if cls.__name__ in CLASSES)
    return {"class": kind, "state": model.to_state_dict()}


def deserialize_model(description: Mapping[str, Any], **context: Any) -> Any:
    kind = description["class"]
    cls = resolve_name(f"dklab.{CLASSES[kind]}:{kind}")
    return cls.from_state_dict(description["state"], **context)


def to_bytes(model: Savable) -> bytes:
    text, arrays = pack_arrays(serialize_model(model))
    metadata = {
        "format": "dklab",
        "format_version": str(FORMAT_VERSION),
        "sha256": _compute_checksum(text, arrays),
    }
    return safetensors.numpy.save(
        arrays | {JSON_TENSOR: np.frombuffer(text.encode(), np.uint8)}, metadata
    )


def load(path: str | PathLike[str], *, device: str = "cpu", feature_map: Any = None) -> Any:
    """Read a saved model.

    Parameters
    ----------
    device : where it will predict, whatever it was fitted on
    feature_map : torch.nn.Module, for a model that was fitted with one
        A file holds a module's weights but not its code, so pass one of the same shape.
    """
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "dklab":
                raise InputError(f"{path} is a safetensors file, but not a dklab model.")
            version = metadata.get("format_version", "")
            if version.isdecimal() and int(version) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, which is newer than the version "
                    f"{FORMAT_VERSION} that this dklab reads. Upgrade dklab."
                )
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a dklab model ({error}).") from error
    # Format 1 has the JSON in its header.
    text = arrays.pop(JSON_TENSOR, np.zeros(0)).tobytes().decode(errors="replace") or metadata.get(
        "model", ""
    )
    if (
        not version.isdecimal()
        or int(version) < 1
        or metadata.get("sha256") != _compute_checksum(text, arrays)
    ):
        raise InputError(f"{path} is damaged: its content does not match its checksum.")
    model = unpack_arrays(text, arrays)
    migrate_model(model, int(version))
    return deserialize_model(model, device=device, feature_map=feature_map)


def _compute_checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    checksum = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        checksum.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        checksum.update(arrays[name].tobytes())
    return checksum.hexdigest()
