"""A progress bar for slow loops, shown only on a terminal."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

__all__ = ["show_progress"]


def show_progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    return tqdm(items, label, total, leave=False, delay=0.5)
