"""Importing the runs and choices of a version 1 cache into the run store, once."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from dklab.simulation.active_config import TEST_DESIGN, ActiveConfig
from dklab.simulation.dependencies import Dependencies
from dklab.simulation.designs import Design
from dklab.simulation.digests import hash_json
from dklab.simulation.input_space import Point
from dklab.simulation.legacy_archive import (
    LEGACY_DIRECTORY_NAME,
    LegacyArchive,
    load_legacy_archive,
)
from dklab.simulation.legacy_keys import LegacyKeys
from dklab.simulation.runs import Run
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.store import RunStore
from dklab.utils.atomic_write import write_atomically

__all__ = ["LegacyImporter"]

MAX_INDEX_GAP = 1000  # an interrupted study leaves gaps in a design
COPY_TOLERANCE_SECONDS = 2  # between the dates of files that were copied together

type Entry = dict[str, Any]


class LegacyImporter:
    """Imports what one simulator's study asks for. Jobs may do so concurrently.

    Parameters
    ----------
    load_dependencies : imports the simulator without calling it; returns None if that fails
    """

    def __init__(
        self,
        spec: SimulatorSpec,
        store: RunStore,
        load_dependencies: Callable[[], Dependencies | None],
    ) -> None:
        self._spec, self._store, self._load_dependencies = spec, store, load_dependencies
        self._directory = store.root / LEGACY_DIRECTORY_NAME

    def import_design(self, design: Design) -> None:
        """Import all runs of `design`, whatever its size was."""
        marker = self._get_marker_path(vars(design))
        if not marker.exists() and self._archive.entries:
            entries = [
                entry
                for libraries in self._keys.run_libraries
                for entry in self._find_design_entries(design, libraries)
            ]
            if self._import_runs(entries):
                write_atomically(marker, "")

    def has_design(self, design: Design) -> bool:
        return bool(self._archive.entries) and any(
            any(self._find_design_entries(design, libraries))
            for libraries in self._keys.run_libraries
        )

    def import_loop(
        self,
        config: ActiveConfig,
        seed: int,
        model_options: Mapping[str, Any],
        make_choice_key: Callable[[list[Point]], str],
    ) -> None:
        """Import a loop's designed and chosen runs, and each round's choice.

        `make_choice_key` gives the store's key for the choice that follows some points.
        """
        for design, _ in config.list_designs(seed):
            self.import_design(design)
        marker = self._get_marker_path([vars(config), seed, model_options, self._spec.target])
        if marker.exists() or not self._archive.entries:
            return
        if not self._import_runs(list(self._find_chosen_entries(seed))):
            return
        choices = [
            choice
            for libraries in self._keys.run_libraries
            for choice in self._find_loop_rounds(config, seed, model_options, libraries)
        ]
        # A round may be stored for several library versions, or as a shorter final round too.
        choices.sort(key=lambda item: (len(item[1]["points"]), item[1]["modified_at"]))
        for earlier_points, entry in reversed(choices):
            key = make_choice_key(earlier_points)
            if self._is_valid(entry) and not self._store.has_choice(key):
                points = list(map(self._to_point, entry["points"]))
                self._store.add_choice(key, points, [self._baseline["dependency_id"]])
        write_atomically(marker, "")

    @cached_property
    def _archive(self) -> LegacyArchive:
        has_typed_inputs = any(each.is_log or each.is_integer for each in self._spec.space.inputs)
        is_new = self._spec.command or has_typed_inputs
        archive = None if is_new else load_legacy_archive(self._store.root)
        return archive or LegacyArchive({}, {}, [])

    @cached_property
    def _keys(self) -> LegacyKeys:
        return LegacyKeys(self._spec, self._archive)

    @cached_property
    def _baseline(self) -> dict[str, Any]:
        """The state of the code at the first import, to which all imported runs are attributed.

        Version 1's keys miss some of what a simulator loads. Without this record, an edit to that
        would import the same runs again, as current. Empty if the simulator cannot be imported.
        """
        name = hash_json([self._spec.function_name, self._keys.sources])
        path = self._directory / "baselines" / f"{name}.json"
        if path.exists():
            return json.loads(path.read_bytes())
        if (dependencies := self._load_dependencies()) is None:
            return {}
        baseline = {
            "code_key": self._store.code.key,
            "dependency_id": self._store.add_dependencies(dependencies),
            "edited_at": self._find_unkeyed_edit_time(dependencies),
        }
        write_atomically(path, json.dumps(baseline))
        return baseline

    def _find_unkeyed_edit_time(self, dependencies: Dependencies) -> float:
        """Return when a file that the keys miss was last edited; only its date can tell.

        A copy gives all files new dates, so one that is no newer than the files whose content is
        verified does not count.
        """
        keyed_files = {path.resolve() for path in self._keys.files}
        loaded_files = [*self._store.code.file_digests, *map(Path, dependencies.files)]
        unkeyed_files = {path.resolve() for path in loaded_files} - keyed_files
        edited_at = max((path.stat().st_mtime for path in unkeyed_files), default=0)
        edited_at -= COPY_TOLERANCE_SECONDS
        return edited_at if all(edited_at > path.stat().st_mtime for path in keyed_files) else 0

    def _is_valid(self, entry: Entry) -> bool:
        return (
            self._baseline.get("code_key") == self._store.code.key
            and entry["modified_at"] >= self._baseline["edited_at"]
        )

    def _get_marker_path(self, request: Any) -> Path:
        space = self._spec.space
        name = hash_json([self._store.code.key, space.names, space.bounds, request])
        return self._directory / "imported" / name

    def _to_point(self, values: Iterable[float]) -> Point:
        return dict(zip(self._spec.space.names, values, strict=True))

    def _import_runs(self, entries: Iterable[Entry]) -> bool:
        """Return False if the import must wait until the simulator can be imported."""
        successes = [entry for entry in entries if "value" in entry]
        if successes and not self._baseline:
            return False
        for entry in sorted(filter(self._is_valid, successes), key=lambda e: e["modified_at"]):
            run = Run(
                self._to_point(entry["point"]),
                entry["value"],
                finished_at=entry["modified_at"],
                dependency_id=self._baseline["dependency_id"],
                supersedes=True,  # a point may have a run for each of several library versions
            )
            with self._store.lock_point(run.point):
                stored_runs = [r for r in self._store.read_point(run.point) if not r.error]
                if all(stored.finished_at < run.finished_at for stored in stored_runs):
                    self._store.add_run(run)
        return True

    def _make_design_key(self, design: Design, index: int, libraries: str) -> str:
        return self._keys.make_run_key(libraries, design=design.kind, seed=design.seed, index=index)

    def _find_design_entries(self, design: Design, libraries: str) -> Iterator[Entry]:
        index, end = 0, MAX_INDEX_GAP
        while index < end:
            if entry := self._archive.entries.get(self._make_design_key(design, index, libraries)):
                end = index + MAX_INDEX_GAP
                yield entry
            index += 1

    def _find_chosen_entries(self, seed: int) -> Iterator[Entry]:
        """Find the runs that any round chose, whatever the settings of its loop were."""
        entries = self._archive.entries
        for chooser_key, chooser in entries.items():
            indices = range(len(chooser.get("points", [])))
            for index, libraries in product(indices, self._keys.run_libraries):
                key = self._keys.make_run_key(libraries, chooser_key, seed=seed, index=index)
                if key in entries:
                    yield entries[key]

    def _find_loop_rounds(
        self, config: ActiveConfig, seed: int, model_options: Mapping[str, Any], libraries: str
    ) -> Iterator[tuple[list[Point], Entry]]:
        """Yield each stored round with the points before it, by following the chain of keys."""
        keys, entries = self._keys, self._archive.entries
        design, start_indices = Design("sobol", seed), range(config.list_run_counts()[0])
        start_keys = [self._make_design_key(design, index, libraries) for index in start_indices]
        test_keys = [self._make_design_key(TEST_DESIGN, i, libraries) for i in range(config.test)]
        stack = [(design.make_points(self._spec.space, start_indices), start_keys)]
        while stack:
            points, run_keys = stack.pop()
            upstream_digest = keys.hash_upstream(run_keys, test_keys)
            for choice_libraries, device, count in product(
                keys.choice_libraries, ("cpu", "cuda"), range(1, config.batch + 1)
            ):
                options = {**model_options, "device": device}
                settings = {"seed": seed, "goal": config.goal, "count": count, "options": options}
                key = keys.make_choice_key(choice_libraries, upstream_digest, **settings)
                if "points" in (entry := entries.get(key, {})):
                    yield points, entry
                    new_points = list(map(self._to_point, entry["points"]))
                    new_keys = [
                        keys.make_run_key(libraries, key, seed=seed, index=index)
                        for index in range(count)
                    ]
                    stack.append((points + new_points, run_keys + new_keys))
