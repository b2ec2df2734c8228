"""A module from X to a mean and an sd, as one ONNX file that keeps float64 precision."""

import json
import logging
import math
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dklab.data.dataset import Column
from dklab.utils.atomic_write import write_atomically
from dklab.utils.errors import InputError

__all__ = ["check_onnx_export", "write_onnx"]

OPSET_VERSION = 18
MAX_BYTE_COUNT = 2_000_000_000  # protobuf's limit is 2 GiB
INPUT_CONVENTION = (
    "X has shape (rows, inputs) and type float64, with columns in the order of feature_names. "
    "A category is its index in the column's levels, or -1 if new; a date is days since "
    "1970-01-01; a missing value is NaN. The outputs mean and std (of a new observation) are in "
    "the target's units. They are NaN for a row with a missing value or a new category that "
    "training gave no meaning."
)
SERIES_LIMIT = 1e-4  # below it, three terms of a series are more precise than the closed form
QUADRATURE_STEP, QUADRATURE_NODE_COUNT = 0.5, 13


def _compute_expm1(x: Tensor) -> Tensor:
    return torch.where(x.abs() < SERIES_LIMIT, x * (1 + x * (0.5 + x / 6)), x.exp() - 1)


def _compute_log1p(x: Tensor) -> Tensor:
    return torch.where(x.abs() < SERIES_LIMIT, x * (1 + x * (x / 3 - 0.5)), (1 + x).log())


def _compute_ndtr(z: Tensor) -> Tensor:
    """The midpoint rule on an integral for erfc, with its pole's correction (Matta and Reichel,
    1971). Its error is below rounding."""
    x, step = z * math.sqrt(0.5), QUADRATURE_STEP
    nodes = [((index + 0.5) * step) ** 2 for index in range(QUADRATURE_NODE_COUNT)]
    weights, squares = z.new_tensor([math.exp(-node) * step / math.pi for node in nodes]), x * x
    total = (weights / (squares[..., None] + z.new_tensor(nodes))).sum(-1)
    return 1 / (1 + (x * (-2 * math.pi / step)).exp()) - x * (-squares).exp() * total


# What the exporter would translate imprecisely or slowly, or onnxruntime lacks in float64.
REPLACEMENTS: dict[str, Callable[[Tensor], Tensor]] = {
    "exp2": lambda x: (x * math.log(2)).exp(),
    "expm1": _compute_expm1,
    "log1p": _compute_log1p,
    "special_ndtr": _compute_ndtr,
}
ELEMENTWISE_FUNCTIONS = {"add", "sub", "rsub", "mul", "div", "rdiv", "clip", "where"}


class PortableFunctions(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if name in REPLACEMENTS:
            with self:
                return REPLACEMENTS[name](*args)
        if name.strip("_") in ELEMENTWISE_FUNCTIONS:
            # The exporter stores a Python number as float32, but a tensor as it is.
            tensors = [value for value in args if isinstance(value, Tensor)]
            if like := [tensor for tensor in tensors if tensor.dtype == torch.float64]:
                args = [_convert_number(value, like[0]) for value in args]
                kwargs = {
                    key: value if key == "alpha" else _convert_number(value, like[0])
                    for key, value in kwargs.items()
                }
        return func(*args, **kwargs)


def _convert_number(value: Any, like: Tensor) -> Any:
    return like.new_tensor(value) if isinstance(value, int | float) else value


class PortableModule(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, X: Tensor) -> Any:
        with PortableFunctions(), torch.enable_grad():  # so that nothing works in place
            return self.module(X)


def check_onnx_export(path: Path) -> None:
    """Fail before any work is done."""
    if not find_spec("onnxscript"):
        raise InputError(
            "Exporting needs the onnx extra. In dklab's directory, run: pip install '.[onnx]'"
        )
    is_other_file = path.is_file() and path.resolve().suffix.lower() != ".onnx"
    if path.is_dir() or (is_other_file and path.stat().st_size):
        raise InputError(f"{path} exists and is not an .onnx file, so it was not overwritten.")


def write_onnx(
    module: nn.Module, path: Path, columns: Sequence[Column], distillation: str | None = None
) -> None:
    if (size := sum(buffer.nbytes for buffer in module.buffers())) > MAX_BYTE_COUNT:
        raise InputError(f"The model has {size / 1e9:.1f} GB, and ONNX holds 2 GB. Distill it.")
    program = _trace_module(PortableModule(module).cpu().eval(), len(columns))
    optimizer = import_module("onnxscript.optimizer")
    # Its other passes treat constants such as 1e-9 as zero.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold stack traces with the paths of this installation
    program.model.metadata_props.update(
        feature_names=json.dumps([column["name"] for column in columns]),
        columns=json.dumps(list(columns)),
        convention=INPUT_CONVENTION,
        distillation=distillation or "none",
    )
    write_atomically(path, program.model_proto.SerializeToString())


def _trace_module(module: nn.Module, input_count: int) -> Any:
    example = torch.zeros(7, input_count, dtype=torch.float64)
    module(example)  # a user's module caches its tensors on first use, and they must be real ones
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it warns that torchvision is not installed
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return torch.onnx.export(
                module,
                (example,),
                input_names=["X"],
                output_names=["mean", "std"],
                dynamic_shapes=({0: "rows"},),
                opset_version=OPSET_VERSION,
                optimize=False,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
