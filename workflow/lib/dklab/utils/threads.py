"""Limiting NumPy's and SciPy's threads, which compete with torch's."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

__all__ = ["limit_blas_threads"]

_get_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Each pool spins for a while after its work. Where small NumPy and torch calls alternate, the
    two then contend for the cores, and a fit can take thirty times as long."""
    return _get_thread_pools().limit(limits=1, user_api="blas")
