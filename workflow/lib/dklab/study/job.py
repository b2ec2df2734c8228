"""What a rule's script runs in: its files, its manifest, its log and the fit cache."""

import argparse
import os
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from dklab.evaluation.records import FitFailure
from dklab.simulation.digests import hash_json
from dklab.simulation.runs import Run
from dklab.study.cache import CacheKey
from dklab.study.config import SimulatorConfig
from dklab.study.datasets import DatasetSummary
from dklab.study.devices import claim_gpu
from dklab.study.manifests import make_job_id
from dklab.study.ownership import OwnedFiles
from dklab.study.plan import StudyPlan
from dklab.study.problem_plan import ProblemPlan, Shard
from dklab.utils.atomic_write import write_atomically
from dklab.utils.errors import InputError
from dklab.utils.records import load_record
lazy from dklab.simulation.runner import SimulatorRunner
lazy from dklab.simulation.tables import list_errors

__all__ = ["Job", "JobFailure", "load_outcome", "run_job"]

PROGRESS_INTERVAL = 10  # seconds
# torch has no exception class for a failed allocation on the CPU.
OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


class JobFailure(Exception):
    """An output cannot be written because of a failed fit, which the report describes."""


class Job:
    """One job of a rule, as described by the command line that `Session.make_command` builds."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.wildcards = dict(arguments.wildcard)
        self.outputs = {name: Path(path) for name, path in arguments.output}
        self.inputs: dict[str, list[Path]] = defaultdict(list)
        for name, path in arguments.input:
            self.inputs[name].append(Path(path))
        self.plan = load_record(self.get_input("plan"), StudyPlan)
        self.id = make_job_id(arguments.base_rule, self.wildcards)
        self.manifest = self.plan.manifests.load(self.id)
        self._written_paths = list(self.outputs.values())

    def get_input(self, name: str) -> Path:
        (path,) = self.inputs[name]
        return path

    @property
    def problem(self) -> ProblemPlan:
        return self.plan.problems[self.wildcards["problem"]]

    @property
    def shard(self) -> Shard:
        problem, model, mode = (self.wildcards[name] for name in ("problem", "model", "mode"))
        return Shard(problem, model, mode, int(self.wildcards["shard"]))

    @cached_property
    def dataset_summary(self) -> DatasetSummary:
        return DatasetSummary.load(self.get_input("dataset_summary"))

    @cached_property
    def is_forced(self) -> bool:
        """Whether the user asked Snakemake to recompute this job."""
        execution = self.plan.execution
        names = {self._arguments.rule, *map(str, self.outputs.values())}
        return execution.force_all or not names.isdisjoint(execution.forced_targets)

    def check_code(self, import_paths: Iterable[str]) -> None:
        for import_path in import_paths:
            self.plan.get_code(import_path).check_unchanged()

    def open_simulator(self) -> SimulatorRunner:
        config = self.problem.config
        assert isinstance(config, SimulatorConfig)
        digest = self.plan.get_simulator_digest(config)
        started_at = self.get_input("plan").stat().st_mtime
        spec, thread_count = self.plan.get_simulator(config), self._arguments.threads
        return SimulatorRunner(spec, self.plan.runs_directory, digest, started_at, thread_count)

    def record_runs(self, runs: Sequence[Run]) -> None:
        """Record which runs failed, for the exit status and so that they are retried."""
        self.manifest.problem = self.problem.name
        errors = list_errors(runs, self.problem.simulator.target)
        self.manifest.run_successes = {
            hash_json(run.point): error is None for run, error in zip(runs, errors, strict=True)
        }

    def claim_device(self) -> AbstractContextManager[None]:
        """On a cluster the scheduler assigns the GPU."""
        if not (self._arguments.gpus and self.plan.execution.is_local):
            return nullcontext()
        return claim_gpu(self.plan.execution.gpu_count, self.plan.cache.directory.parent)

    def record_cache_keys(self, keys: Mapping[str, CacheKey]) -> None:
        """Record cache keys before fitting, so `dklab clean` spares an interrupted job's fits."""
        self.manifest.cache_keys = dict(keys)
        self._save_manifest()

    def load_or_compute[T](self, label: str, key: CacheKey, compute: Callable[[], T]) -> T:
        """Return the cached record, or compute and cache it."""
        self.manifest.cache_keys[label] = key
        # A forced job accepts only entries of this invocation, such as an earlier attempt's.
        min_mtime_ns = self.get_input("plan").stat().st_mtime_ns + 1 if self.is_forced else 0
        if (record := self.plan.cache.load(key, min_mtime_ns)) is None:
            record = compute()
            if not isinstance(record, FitFailure):
                self.plan.cache.save(key, record)
        return record

    def run_fit[T](self, label: str, compute: Callable[[], T | FitFailure]) -> T | FitFailure:
        """Memoize a fit whose key is recorded. An exception becomes a `FitFailure`."""

        def compute_or_fail() -> T | FitFailure:
            try:
                return compute()
            except (Exception, SystemExit) as error:
                can_retry = self._arguments.attempt <= self.plan.execution.retry_count
                if can_retry and is_out_of_memory(error):
                    raise  # the next attempt asks for more
                print(f"{label}\n{traceback.format_exc()}", file=sys.stderr)
                return FitFailure(_describe_error(error))

        outcome = self.load_or_compute(label, self.manifest.cache_keys[label], compute_or_fail)
        if isinstance(outcome, FitFailure):
            self.manifest.failures.append(label)
        return outcome

    def report_progress[T](self, items: Sequence[T]) -> Iterator[T]:
        reported_at = time.monotonic()
        for index, item in enumerate(items):
            if time.monotonic() - reported_at > PROGRESS_INTERVAL:
                names = ", ".join(self.wildcards.values())
                print(f"  {index} of {len(items)} done ({names})", flush=True)
                reported_at = time.monotonic()
            yield item

    def write_undeclared_files(self, contents: Mapping[Path, bytes]) -> None:
        """Write files whose names are unknown before the job runs. A user's file is left alone."""
        owned_files = OwnedFiles(self.plan)
        paths = [path for path in contents if owned_files.can_write(path)]
        for path in sorted(contents.keys() - set(paths)):
            print(f"{path} was not replaced, because dklab did not write it.", flush=True)
        self.manifest.files |= dict.fromkeys(paths)
        self._save_manifest()
        for path in paths:
            write_atomically(path, contents[path])
        self._written_paths += paths

    def record_start(self) -> None:
        """Record the outputs and the log as dklab's, before any of them is written."""
        self.manifest.files |= dict.fromkeys([*self.outputs.values(), self._arguments.log])
        self.manifest.inputs = [path for paths in self.inputs.values() for path in paths]
        self.manifest.fingerprint, self.manifest.failures = None, []
        self.manifest.has_input_error, self.manifest.run_successes = False, {}
        self._save_manifest()

    def record_success(self) -> None:
        files = {path: path.stat().st_size for path in self._written_paths}
        self.plan.manifests.delete_files(self.manifest.files.keys() - {*files, self._arguments.log})
        self.manifest.files = {**files, self._arguments.log: None}
        self.manifest.fingerprint = self._arguments.fingerprint
        self._save_manifest()

    def record_failure(self, error: Exception) -> None:
        """Give up the claim to outputs that were never written."""
        self.manifest.files = {path: None for path in self.manifest.files if path.exists()}
        self.manifest.has_input_error = isinstance(error, InputError)
        self._save_manifest()

    def _save_manifest(self) -> None:
        self.plan.manifests.save(self.id, self.manifest)


def load_outcome(paths: Iterable[Path]) -> Any:
    """Return the one record in an optional input whose file holds a list, or None."""
    return next((record for path in paths for record in load_record(path, list)), None)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and any(phrase in str(error).lower() for phrase in OUT_OF_MEMORY_PHRASES)
    )


def _describe_error(error: BaseException) -> str:
    is_explained = isinstance(error, InputError | JobFailure)
    return str(error) if is_explained else f"{type(error).__name__}: {error}"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in ("--base-rule", "--rule", "--fingerprint"):
        parser.add_argument(name, required=True)
    parser.add_argument("--log", type=Path, required=True)
    for name in ("--attempt", "--gpus", "--threads"):
        parser.add_argument(name, type=int, required=True)
    for name in ("--wildcard", "--input", "--output"):
        parser.add_argument(name, nargs="+", type=lambda text: text.split("=", 1), default=[])
    return parser.parse_args()


def run_job(main: Callable[[Job], None]) -> None:
    """Run a script's `main`. Standard error goes to the rule's log, and the cause of a failure
    to the terminal as well."""
    arguments = _parse_arguments()
    try:
        job = Job(arguments)
        job.record_start()
        with arguments.log.open("wb") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
        job.check_code([sys.argv[0]])
        try:
            with job.claim_device():
                main(job)
        except Exception as error:
            job.record_failure(error)
            raise
        job.record_success()
    except Exception as error:
        print(f"dklab: {_describe_error(error)}", flush=True)
        raise
