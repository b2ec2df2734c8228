"""File locks that a crash does not leave behind."""

import atexit
import errno
import sys
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

__all__ = ["acquire_results_lock", "try_acquire_lock"]

# What network file systems answer when they have no flock; 524 is the kernel's ENOTSUPP.
NO_FLOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)


def try_acquire_lock(path: Path) -> BaseFileLock:
    """Return the lock without blocking; its `is_locked` tells whether it was acquired."""
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False, thread_local=False)
    try:
        try:
            lock.acquire(blocking=False)
        except OSError as error:
            if error.errno not in NO_FLOCK_ERRORS:
                raise
            # The file is the lock. That of a dead process on the same host is taken over.
            lock = SoftFileLock(path.with_name(f"{path.name}.owner"), thread_local=False)
            lock.acquire(blocking=False)
    except Timeout:
        pass
    return lock


def acquire_results_lock(results_directory: Path) -> None:
    """Allow one run at a time in a results directory, until this process exits."""
    _acquire_until_exit(results_directory.resolve() / ".lock")


@cache
def _acquire_until_exit(path: Path) -> None:
    lock = try_acquire_lock(path)
    if not lock.is_locked:
        message = f"Waiting for another dklab run that is using {path.parent}."
        if isinstance(lock, SoftFileLock):
            message += f" If there is none on any host, delete {lock.lock_file}."
        print(message, file=sys.stderr)
        lock.acquire()
    atexit.register(lock.release)
