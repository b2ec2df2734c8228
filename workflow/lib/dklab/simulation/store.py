"""The run store: simulator runs as the user's data, which dklab only ever adds to.

    <store>/<function>-<UserCode.key>/
        points/<digest of the point>.jsonl   a `Run` a line, oldest first
        dependencies/<id>.json               `Dependencies` that runs refer to
        spaces.jsonl                         the ranges that designs have been run for
        choices/<key>.jsonl                  the points that a round of an active loop chose

Jobs on many hosts can write at once: a file is either replaced atomically or appended to.
"""

import errno
import fcntl
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dklab.simulation.dependencies import Dependencies
from dklab.simulation.digests import hash_file, hash_json
from dklab.simulation.input_space import Input, InputSpace, Point
from dklab.simulation.runs import Run
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.user_code import UserCode
from dklab.utils.atomic_write import write_atomically

__all__ = ["RUNS_DIRECTORY_NAME", "RunStore", "compute_fingerprint"]

RUNS_DIRECTORY_NAME = "_runs"  # a study's name cannot start with an underscore
# 524 is ENOTSUPP, which Linux leaks from some network file systems.
LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)


def compute_fingerprint(spec: SimulatorSpec, store_directory: Path | str) -> str:
    """Return a string that changes when stored runs become outdated. Writes nothing.

    It lists the outdated dependency records and not the current ones, so that running the
    simulator, which adds current records, leaves it as it is.
    """
    store = RunStore(spec, store_directory)
    table_digests = [hash_file(spec.initial_runs)] if spec.initial_runs else []
    return f"{store.code.key}-{hash_json(store.list_outdated_dependencies() + table_digests)}"


class RunStore:
    """The runs of one simulator's code, as it is when this object is created."""

    def __init__(self, spec: SimulatorSpec, store_directory: Path | str) -> None:
        self.code = UserCode.from_spec(spec)
        self._verified_ctimes: dict[Path, int] = {}
        self.root = Path(store_directory).absolute()
        self.directory = self.root / f"{spec.function_name}-{self.code.key}"
        self._is_current_by_id: dict[str, bool] = {}

    def read_point(self, point: Point) -> list[Run]:
        """Read the runs at `point` whose dependencies are unchanged, oldest first."""
        return self._read_current_runs(self._get_point_path(point))

    def read_all_points(self) -> Iterator[list[Run]]:
        return filter(None, map(self._read_current_runs, self.directory.glob("points/*.jsonl")))

    def add_run(self, run: Run) -> None:
        self._check_data_files()
        _append_line(self._get_point_path(run.point), run.to_json_line())

    @contextmanager
    def lock_point(self, point: Point, wait: bool = True) -> Iterator[bool]:
        """Keep other jobs from running `point`. Yield False if one is, and `wait` is False.

        The lock ends with the process. Where the file system has no locks, two jobs may run the
        same point, and both runs are kept.
        """
        # Not the point's own file: closing any descriptor of it may release a lock on NFS.
        path = self._get_point_path(point).with_suffix(".lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            is_available = True
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                is_available = False
            except OSError as error:
                if error.errno not in LOCKS_UNSUPPORTED:
                    raise
            try:
                yield is_available
            finally:
                # A job that waits on the removed file finds the stored run when it wakes.
                if is_available:
                    path.unlink(missing_ok=True)

    def add_dependencies(self, dependencies: Dependencies) -> str:
        """Store what a worker has just loaded, and return its id."""
        dependency_id = hash_json(vars(dependencies))
        if dependency_id not in self._is_current_by_id:
            write_atomically(
                self._get_dependency_path(dependency_id), json.dumps(vars(dependencies), indent=1)
            )
        self._is_current_by_id[dependency_id] = True
        return dependency_id

    def list_outdated_dependencies(self) -> list[str]:
        ids = sorted(path.stem for path in self.directory.glob("dependencies/*.json"))
        return [dependency_id for dependency_id in ids if not self._is_current(dependency_id)]

    def read_spaces(self) -> list[InputSpace]:
        """Read the ranges that designs were run for, oldest first and without constraints."""
        return [
            InputSpace(
                tuple(map(Input.from_state_dict, each["inputs"])),
                sampled_inputs=tuple(map(Input.from_state_dict, each["sampled_inputs"])),
            )
            for each in _read_lines(self.directory / "spaces.jsonl")
        ]

    def add_space(self, space: InputSpace) -> None:
        if all(stored.inputs != space.inputs for stored in self.read_spaces()):
            _append_line(self.directory / "spaces.jsonl", json.dumps(asdict(space)) + "\n")

    def read_choice(self, key: str) -> list[Point]:
        """Read the latest choice under `key` that was made from current runs; [] if none."""
        for choice in reversed(_read_lines(self._get_choice_path(key))):
            if all(map(self._is_current, choice["dependency_ids"])):
                return choice["points"]
        return []

    def has_choice(self, key: str) -> bool:
        return self._get_choice_path(key).exists()

    def add_choice(self, key: str, points: list[Point], dependency_ids: Iterable[str]) -> None:
        choice = {"points": points, "dependency_ids": sorted(set(dependency_ids))}
        _append_line(self._get_choice_path(key), json.dumps(choice) + "\n")

    def _check_data_files(self) -> None:
        """Hash a file again only if its status has changed, since it may be large."""
        for path in self.code.data_files:
            if (ctime := path.stat().st_ctime_ns) != self._verified_ctimes.get(path):
                self.code.check_digest(path, hash_file(path))
                self._verified_ctimes[path] = ctime

    def _get_point_path(self, point: Point) -> Path:
        return self.directory / "points" / f"{hash_json(point)}.jsonl"

    def _get_dependency_path(self, dependency_id: str) -> Path:
        return self.directory / "dependencies" / f"{dependency_id}.json"

    def _get_choice_path(self, key: str) -> Path:
        return self.directory / "choices" / f"{key}.jsonl"

    def _read_current_runs(self, path: Path) -> list[Run]:
        runs = (Run(**fields) for fields in _read_lines(path))
        return [run for run in runs if self._is_current(run.dependency_id)]

    def _is_current(self, dependency_id: str) -> bool:
        if dependency_id not in self._is_current_by_id:
            try:
                fields = json.loads(self._get_dependency_path(dependency_id).read_bytes())
            except FileNotFoundError, ValueError:
                return False
            is_current = Dependencies(**fields).is_current(self.code.directory)
            self._is_current_by_id[dependency_id] = is_current
        return self._is_current_by_id[dependency_id]


def _read_lines(path: Path) -> list[dict[str, Any]]:
    """Read JSON lines, without any that a crash or a full disk truncated."""
    records = []
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                records.append(json.loads(line))
    return records


def _append_line(path: Path, line: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        is_truncated = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * is_truncated + line.encode())
