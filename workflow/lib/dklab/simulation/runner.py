"""Getting a simulator's runs: from the store where they exist, and otherwise by running it."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Lock
from typing import Any, Self

from dklab.simulation.dependencies import Dependencies
from dklab.simulation.designs import Design
from dklab.simulation.input_space import Point, format_point
from dklab.simulation.legacy_import import LegacyImporter
from dklab.simulation.process import WorkerProcess
from dklab.simulation.runs import Run
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.store import RunStore
from dklab.utils.errors import InputError
lazy from dklab.simulation.initial_runs import read_initial_runs

__all__ = ["SimulatorRunner"]


class SimulatorRunner:
    """A context manager that starts worker processes when first needed, and reuses them.

    Parameters
    ----------
    fingerprint : what `compute_fingerprint` returned when the job was planned, to verify
    started_at : when the study started; a failed or forced run since then is not repeated
    thread_count : of the job, which the workers divide; by default, what one run asks for
    """

    def __init__(
        self,
        spec: SimulatorSpec,
        store_directory: Path | str,
        fingerprint: str | None = None,
        started_at: float | None = None,
        thread_count: int | None = None,
    ) -> None:
        self.spec, self.store = spec, RunStore(spec, store_directory)
        if fingerprint is not None and not fingerprint.startswith(self.store.code.key):
            raise InputError(
                f"{spec.path} or a file that it depends on was edited while the study ran. "
                "Run the study again."
            )
        self._started_at = started_at or time.time()
        self._thread_count = thread_count or spec.thread_count
        self._idle_workers: list[WorkerProcess] = []
        self._workers, self._store_lock = ExitStack(), Lock()
        self.legacy_importer = LegacyImporter(spec, self.store, self._load_dependencies)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.close()

    @cached_property
    def initial_runs(self) -> list[Run]:
        return read_initial_runs(self.spec)[0] if self.spec.initial_runs else []

    def run_design(self, design: Design, indices: Iterable[int], force: bool = False) -> list[Run]:
        self.legacy_importer.import_design(design)
        self.store.add_space(self.spec.space)
        return self.run_points(design.make_points(self.spec.space, indices), force)

    def read_design(self, design: Design, indices: Iterable[int]) -> list[Run] | None:
        """Return what `run_design` would if every run is stored, else None. Writes nothing."""
        runs = []
        for point in design.make_points(self.spec.space, indices):
            if (run := self._find_run(point, force=False)) is None:
                return None
            runs.append(replace(run, point=point))
        return runs

    def run_points(self, points: Sequence[Point], force: bool = False) -> list[Run]:
        """Return a run for each point. A failure is a run with an `error`, and is not raised.

        A stored failure is retried, once in this runner's lifetime. With `force`, so is a stored
        success, which stays in the store.
        """
        runs = [self._find_run(point, force) for point in points]
        with ExitStack() as stack:
            map_points: Any = map
            if (worker_count := self._thread_count // self.spec.thread_count) > 1:
                pool = ThreadPoolExecutor(worker_count)
                stack.callback(pool.shutdown, wait=False, cancel_futures=True)
                map_points = pool.map
            for wait in (False, True):  # leave the points that other jobs are running until last
                indices = [index for index, run in enumerate(runs) if run is None]
                run_point = partial(self._lock_and_run_point, force=force, wait=wait)
                new_runs = map_points(run_point, [points[index] for index in indices])
                for index, run in zip(indices, new_runs, strict=True):
                    runs[index] = run
        return [replace(run, point=point) for run, point in zip(runs, points, strict=True) if run]

    @cached_property
    def _initial_successes(self) -> dict[frozenset[Any], Run]:
        return {frozenset(run.point.items()): run for run in self.initial_runs if not run.error}

    def _lock_and_run_point(self, point: Point, force: bool, wait: bool) -> Run | None:
        with self.store.lock_point(point, wait) as is_locked:
            if not is_locked:
                return None
            return self._find_run(point, force) or self._run_point(point, force)

    def _find_run(self, point: Point, force: bool) -> Run | None:
        if not force and (initial_run := self._initial_successes.get(frozenset(point.items()))):
            return initial_run
        runs = [run.check_target(self.spec.target) for run in self.store.read_point(point)]
        if force:
            runs = [run for run in runs if run.supersedes and run.finished_at >= self._started_at]
        # A retry for another target must not replace the value that this target already has.
        if successes := [run for run in runs if run.error is None]:
            return next((run for run in reversed(successes) if run.supersedes), successes[0])
        return runs[-1] if runs and runs[-1].finished_at >= self._started_at else None

    def _run_point(self, point: Point, force: bool) -> Run:
        with self._acquire_worker() as worker:
            if worker.import_error:
                return Run(point, None, worker.import_error)
            start = time.perf_counter()
            reply = worker.call_function(point)
            seconds = time.perf_counter() - start
            with self._store_lock:
                run = Run(
                    point,
                    reply.get("result"),
                    reply.get("error"),
                    seconds,
                    finished_at=time.time(),
                    dependency_id=self.store.add_dependencies(worker.get_dependencies()),
                    supersedes=force,
                )
                self.store.add_run(run)
        if (run := run.check_target(self.spec.target)).error:
            print(f"{self.spec.function_name}({format_point(point)}) {run.error}", file=sys.stderr)
        return run

    def _load_dependencies(self) -> Dependencies | None:
        """Import the simulator without calling it. None if the import fails."""
        with self._acquire_worker() as worker:
            return None if worker.import_error else worker.get_dependencies()

    @contextmanager
    def _acquire_worker(self) -> Iterator[WorkerProcess]:
        with self._store_lock:
            worker = self._idle_workers.pop() if self._idle_workers else None
        if worker and not worker.import_error and not worker.is_alive:
            worker.close()
            worker = None
        if worker is None:
            thread_count = min(self._thread_count, self.spec.thread_count)
            worker = WorkerProcess(self.spec, self.store.code, thread_count)
            self._workers.callback(worker.close)
        yield worker
        self._idle_workers.append(worker)
