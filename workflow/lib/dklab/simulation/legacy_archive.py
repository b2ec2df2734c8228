"""A copy, in the run store, of the runs and choices in a version 1 cache (results/cache/entries).

Version 1 stored each result under a digest, with no record of the simulator behind it, so an entry
can be imported only when a study asks for it. The copy lets that happen after the cache is deleted.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dklab.utils.array_json import unpack_arrays
from dklab.utils.atomic_write import write_atomically

__all__ = ["LEGACY_DIRECTORY_NAME", "LegacyArchive", "archive_legacy_cache", "load_legacy_archive"]

LEGACY_DIRECTORY_NAME = "v1"
ARCHIVE_PATH = Path(LEGACY_DIRECTORY_NAME, "archive.json")
STAGES = ("simulate", "choose")
REPORT_VERSIONS = re.compile(r'<h3>Versions</h3>\s*<p class="small">([^<]*)')


@dataclass(frozen=True)
class LegacyArchive:
    """The entries, and all evidence of the library versions that are part of their keys.

    Attributes
    ----------
    entries : by key, each with its file's `modified_at`. A run has `point` and `value`, a round
        of a loop has `points`, and either may have only a `failure`.
    library_digests : by stage, from the studies' plans
    library_versions : the environments that reports and job files list
    """

    entries: dict[str, dict[str, Any]]
    library_digests: dict[str, list[str]]
    library_versions: list[dict[str, str]]


def archive_legacy_cache(store_directory: Path | str) -> None:
    """Archive the version 1 cache beside the store, unless there is none or that is done."""
    path, results_directory = Path(store_directory) / ARCHIVE_PATH, Path(store_directory).parent
    if path.exists() or not (results_directory / "cache/entries/simulate").is_dir():
        return
    entries = {
        key: entry for stage in STAGES for key, entry in _read_entries(results_directory, stage)
    }
    tasks = [
        task
        for plan in _read_json_files(results_directory, "*/.plan.json")
        for task in plan.values()
    ]
    library_digests = {
        stage: sorted({task["libraries"] for task in tasks if task["key"].startswith(stage)})
        for stage in STAGES
    }
    environments = {tuple(versions.items()) for versions in _find_versions(results_directory)}
    archive = LegacyArchive(entries, library_digests, list(map(dict, sorted(environments))))
    write_atomically(path, json.dumps(vars(archive), default=np.ndarray.tolist))


def load_legacy_archive(store_directory: Path) -> LegacyArchive | None:
    archive_legacy_cache(store_directory)
    path = store_directory / ARCHIVE_PATH
    return LegacyArchive(**json.loads(path.read_bytes())) if path.exists() else None


def _read_entries(results_directory: Path, stage: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Include provisional entries: a run chosen after a failed run was stored as one."""
    for path in sorted(results_directory.glob(f"cache/entries/{stage}/*.npz"), reverse=True):
        with suppress(BadZipFile, EOFError, KeyError, ValueError), np.load(path) as arrays:
            entry = unpack_arrays(arrays["json"].tobytes().decode(), arrays)
            key = f"{stage}/{path.name.partition('.')[0]}"
            yield key, entry | {"modified_at": path.stat().st_mtime}


def _read_json_files(directory: Path, pattern: str) -> Iterator[Any]:
    for path in directory.glob(pattern):
        with suppress(ValueError):
            yield json.loads(path.read_bytes())


def _find_versions(results_directory: Path) -> Iterator[dict[str, str]]:
    for job in _read_json_files(results_directory, "cache/jobs/*/*.json"):
        yield dict(item for *_, libraries in job.get("code", []) for item in libraries.items())
    pages = [entry.get("html", b"") for _, entry in _read_entries(results_directory, "report")]
    pages += [path.read_bytes() for path in results_directory.parent.glob("reports/*.html")]
    for page in pages:
        if match := REPORT_VERSIONS.search(page.decode(errors="replace")):
            yield dict(re.findall(r"(\S+) (\S+),", match[1]))
