"""Each job's record of the files that it wrote and of what they were made from.

Snakemake's own triggers need `.snakemake` and trustworthy dates. A manifest lies with the results
and needs neither. It is also the proof that a file is dklab's to replace.
"""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dklab.study.cache import CacheKey, FitCache
from dklab.utils.atomic_write import write_atomically

__all__ = ["STATE_DIRECTORY_NAME", "Manifest", "ManifestStore", "count_runs", "make_job_id"]

STATE_DIRECTORY_NAME = ".dklab"


@dataclass
class Manifest:
    """Written when a job starts, and again when it ends.

    Attributes
    ----------
    files : the size of each file that the job owns; None if it is unfinished or is a log
    fingerprint : None until the job has finished
    cache_keys : by the fit's label
    failures : labels of the fits that failed
    problem, run_successes : a simulator's problem, and whether each run succeeded, by its point
    """

    files: dict[Path, int | None] = field(default_factory=dict)
    inputs: list[Path] = field(default_factory=list)
    fingerprint: str | None = None
    cache_keys: dict[str, CacheKey] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    has_input_error: bool = False
    problem: str = ""
    run_successes: dict[str, bool] = field(default_factory=dict)

    @property
    def has_failures(self) -> bool:
        return bool(self.failures) or not all(self.run_successes.values())

    def has_outputs(self, fingerprint: str) -> bool:
        """Whether the job finished with this fingerprint, and its files are intact."""
        return self.fingerprint == fingerprint and all(
            size is None or (path.is_file() and path.stat().st_size == size)
            for path, size in self.files.items()
        )

    def is_current(self, fingerprint: str, cache: FitCache) -> bool:
        return (
            self.has_outputs(fingerprint)
            and not self.has_failures
            and all(map(cache.has_entry, self.cache_keys.values()))
        )


def count_runs(manifests: Iterable[Manifest], problem: str) -> tuple[int, int]:
    """Count a problem's distinct failed runs, and all its distinct runs."""
    items = [
        item for each in manifests if each.problem == problem for item in each.run_successes.items()
    ]
    return len({key for key, is_success in items if not is_success}), len(dict(items))


def make_job_id(rule: str, wildcards: Mapping[str, object]) -> str:
    return ".".join([rule, *(str(wildcards[name]) for name in sorted(wildcards))])


class ManifestStore:
    """The manifests of one study.

    Paths are stored relative to its directory, so a copy of that never owns the original's files.
    """

    def __init__(self, study_directory: Path) -> None:
        self.study_directory = study_directory
        self._directory = study_directory / STATE_DIRECTORY_NAME / "jobs"

    def load(self, job_id: str) -> Manifest:
        """Return an empty manifest for a job that never started."""
        try:
            content = json.loads((self._directory / f"{job_id}.json").read_bytes())
        except FileNotFoundError, ValueError:
            return Manifest()
        content["files"] = {
            self._resolve_path(name): size for name, size in content["files"].items()
        }
        content["inputs"] = list(map(self._resolve_path, content["inputs"]))
        content["cache_keys"] = {label: CacheKey(*k) for label, k in content["cache_keys"].items()}
        return Manifest(**content)

    def load_all(self) -> dict[str, Manifest]:
        return {path.stem: self.load(path.stem) for path in self._directory.glob("*.json")}

    def save(self, job_id: str, manifest: Manifest) -> None:
        files = {self._make_relative_path(path): size for path, size in manifest.files.items()}
        inputs = list(map(self._make_relative_path, manifest.inputs))
        content = vars(manifest) | {"files": files, "inputs": inputs}
        write_atomically(self._directory / f"{job_id}.json", json.dumps(content))

    def delete_manifest(self, job_id: str) -> None:
        (self._directory / f"{job_id}.json").unlink(missing_ok=True)

    def delete_files(self, paths: Iterable[Path]) -> None:
        """Delete recorded files inside the study's directory, and directories left empty."""
        for path in paths:
            if path.is_relative_to(self.study_directory) and path.is_file():
                path.unlink()
                for parent in path.parents:
                    if (
                        parent == self.study_directory
                        or parent.is_symlink()
                        or any(parent.iterdir())
                    ):
                        break
                    parent.rmdir()

    def _make_relative_path(self, path: Path) -> str:
        return os.path.relpath(path, self.study_directory)

    def _resolve_path(self, name: str) -> Path:
        return Path(os.path.normpath(self.study_directory / name))
