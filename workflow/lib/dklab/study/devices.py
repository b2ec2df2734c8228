"""Assigning a GPU to each local job. To Snakemake, `gpu=N` is only a counter."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

from dklab.study.fingerprints import compute_digest
from dklab.study.lock import try_acquire_lock
from dklab.utils.errors import InputError

__all__ = ["claim_gpu"]


@contextmanager
def claim_gpu(gpu_count: int, lock_directory: Path) -> Iterator[None]:
    """Hide all devices but a free one from this process, which must not have used CUDA yet."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count))))
    if not visible.strip():
        raise InputError("The study asks for a GPU, but CUDA_VISIBLE_DEVICES is empty.")
    for device in cycle(visible.split(",")[:gpu_count]):
        name = f"gpu-{compute_digest(socket.gethostname(), device)}.lock"
        if (lock := try_acquire_lock(lock_directory / name)).is_locked:
            os.environ["CUDA_VISIBLE_DEVICES"] = device
            try:
                yield
            finally:
                lock.release()
            return
        time.sleep(0.1)
