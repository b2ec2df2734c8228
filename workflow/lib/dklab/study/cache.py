"""The content-addressed cache of single fits, shared by all studies of a results directory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import is_zipfile

from dklab.study.fingerprints import compute_digest
from dklab.utils.records import DamagedRecordError, load_record, save_record

__all__ = ["CacheKey", "FitCache"]


class CacheKey(NamedTuple):
    """Digests of all that a fit depends on, kept apart so that a refit can be explained."""

    settings: str
    code: str
    libraries: str
    data: str


class FitCache:
    """One file for each successful fit. Failures are never stored."""

    def __init__(self, results_directory: Path) -> None:
        self.directory = results_directory / "cache" / "fits"

    def get_path(self, key: CacheKey) -> Path:
        return self.directory / f"{compute_digest(key)}.npz"

    def has_entry(self, key: CacheKey) -> bool:
        return is_zipfile(self.get_path(key))  # a truncated archive lacks its final index

    def load(self, key: CacheKey, min_mtime_ns: int = 0) -> Any:
        """Return None for an entry that is missing, damaged or older than `min_mtime_ns`."""
        path = self.get_path(key)
        try:
            return load_record(path, object) if path.stat().st_mtime_ns >= min_mtime_ns else None
        except FileNotFoundError, DamagedRecordError:
            return None

    def save(self, key: CacheKey, record: object) -> None:
        save_record(record, self.get_path(key))

    def list_files(self) -> Iterator[Path]:
        """Yield the entries, and the temporary files of killed jobs."""
        yield from self.directory.glob("[0-9a-f]" * 24 + ".npz")
        yield from self.directory.glob("." + "[0-9a-f]" * 32 + ".partial")
