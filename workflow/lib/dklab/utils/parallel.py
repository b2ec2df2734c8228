"""An ordered map over several cores, in bounded memory."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import pyarrow as pa
import torch

from dklab.utils.threads import limit_blas_threads

__all__ = ["get_thread_count", "map_in_threads", "share_malloc_arena"]

MAX_THREAD_COUNT = 8  # more would wait for the interpreter lock, and each holds a task's memory
M_ARENA_MAX = -8  # see mallopt(3)


def get_thread_count() -> int:
    return min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)


def share_malloc_arena() -> None:
    """For a process that dklab owns. glibc would keep up to 60 MB of freed memory per thread,
    and pyarrow's own allocator as much again."""
    pa.set_memory_pool(pa.system_memory_pool())
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Each call runs on one core. The first runs alone, so that it can fill shared caches."""
    items, pending = iter(items), deque[Future[R]]()
    yield from map(function, islice(items, 1))
    thread_count, torch_thread_count = get_thread_count(), torch.get_num_threads()
    # OpenMP's setting belongs to a thread, so each worker makes its own.
    pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    with limit_blas_threads():
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(torch_thread_count)
