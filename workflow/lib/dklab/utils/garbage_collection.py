"""Python's garbage collector, set for a process that dklab owns."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["defer_garbage_collection"]


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Wrap a process's last piece of work. By default, a quarter of a short one's time goes on
    searching torch's objects for cycles, while they are imported and again at exit."""
    gc.set_threshold(10_000)
    yield
    # Exporting imports triton, whose bindings report every frozen object as a leak at exit.
    if "triton" not in sys.modules:
        gc.freeze()
