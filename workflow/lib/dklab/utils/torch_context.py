"""Shielding dklab's computations from the caller's torch settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from dklab.utils.threads import limit_blas_threads

__all__ = ["isolate_computation"]


@contextmanager
def isolate_computation() -> Iterator[None]:
    """Turn off autograd, autocast and inference mode, whose tensors cannot enter a gradient."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(limit_blas_threads())
        yield
