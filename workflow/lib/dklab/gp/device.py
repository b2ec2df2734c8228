"""Checking that a device is usable before work is sent to it."""

import torch

from dklab.utils.errors import InputError

__all__ = ["find_device", "require_gpus"]


def require_gpus(count: int) -> None:
    """Check the number of GPUs. This creates no CUDA context, which would occupy one."""
    # `device_count` asks NVML, which also lists GPUs whose driver is too old for this build.
    usable_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if usable_count < count:
        raise InputError(
            f"GPUs asked for: {count}; CUDA GPUs that torch {torch.__version__} can use: "
            f"{usable_count}. Use the CPU, or a CUDA build of torch that supports the GPU's driver."
        )


def find_device(name: str | torch.device) -> torch.device:
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {name!r}.")
    if kind == "cuda":
        require_gpus(int(index or 0) + 1)
        try:
            torch.ones(1, device=name)  # a build may have no kernels for the GPU's architecture
        except torch.AcceleratorError as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"torch {torch.__version__} cannot compute on device={str(name)!r}: {reason}."
            ) from error
    return torch.device(name)
