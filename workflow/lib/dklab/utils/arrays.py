"""Code that runs on NumPy arrays and torch tensors alike."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

__all__ = [
    "Array",
    "apply_in_place",
    "copy_sign",
    "get_namespace",
    "is_exporting",
    "is_recording",
    "map_arrays",
]

type Array = Any  # a NumPy array or a tensor
NUMPY_TYPES = (np.ndarray, np.generic, float)
_import_once = cache(import_module)  # a look-up costs as much as a small operation


def get_namespace(array: Array) -> Any:
    """Return the module numpy or torch. A NumPy array never makes it import torch."""
    return np if isinstance(array, NUMPY_TYPES) else _import_once("torch")


def is_recording(array: Array) -> bool:
    """Whether autograd may record operations on `array`."""
    return not isinstance(array, NUMPY_TYPES) and get_namespace(array).is_grad_enabled()


def is_exporting(array: Array) -> bool:
    """Whether `array` is symbolic, so that no branch may depend on its values or its row count."""
    return not isinstance(array, NUMPY_TYPES) and get_namespace(array).compiler.is_exporting()


def apply_in_place(name: str, array: Array, *arguments: Any) -> Array:
    """Apply an elementwise function, overwriting `array` unless autograd may need it."""
    if isinstance(array, np.ndarray):
        return getattr(np, name)(array, *arguments, out=array)
    return getattr(array, name if is_recording(array) else f"{name}_")(*arguments)


def copy_sign(magnitudes: Array, signs: Array) -> Array:
    """ONNX has no copysign."""
    return get_namespace(signs).where(signs < 0, -magnitudes, magnitudes)


def map_arrays[T](value: T, convert: Callable[[Array], Array]) -> T:
    """Copy nested dataclasses and lists, with `convert` applied to each array in them."""
    if hasattr(value, "shape") and not np.isscalar(value):
        return convert(value)
    if isinstance(value, list):
        return type(value)(map_arrays(element, convert) for element in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        return replace(value, **{name: map_arrays(getattr(value, name), convert) for name in names})
    return value
