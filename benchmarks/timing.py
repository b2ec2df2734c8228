"""Shared by the benchmarks: one thread, a stopwatch, and a table that pastes into the docs."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits


def use_one_thread() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)


def time_call[T](work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    result = work(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def measure_median_seconds(work: Callable[[], Any], budget: float = 0.5) -> float:
    """The median of at least three calls, after one to warm up."""
    work()
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < budget:
        seconds.append(time_call(work)[1])
    return float(np.median(seconds))


def print_row(*cells: Any) -> None:
    text = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(text), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def make_warped_table(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Six inputs with an oblique step, a crease and an interaction. No default was tuned on it."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 6))
    step = X[:, 0] + 0.5 * X[:, 1] > 0.2
    truth = np.cos(2 * X[:, 2] + 2 * step) + np.abs(X[:, 3]) + 0.5 * X[:, 2] * X[:, 4]
    return X, truth + rng.normal(0, 0.1, rows)
