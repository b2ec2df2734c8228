"""What a run loaded beyond its `UserCode`: the second part of a run's key."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Self

from dklab.simulation.digests import hash_file, hash_json

__all__ = ["Dependencies", "get_library_version"]

_map_packages_to_distributions = cache(metadata.packages_distributions)  # takes up to a second


@dataclass(frozen=True)
class Dependencies:
    """Files and installed libraries, as they were when a run loaded them.

    Attributes
    ----------
    directory : the simulator's directory at that time
    files : content digests, by absolute path
    libraries : versions, by distribution name
    """

    directory: str
    files: dict[str, str]
    libraries: dict[str, str]

    @classmethod
    def from_loaded(
        cls, directory: Path, files: Mapping[str, str], package_names: Iterable[str]
    ) -> Self:
        names = {
            name
            for package_name in set(package_names) - {"dklab"}
            for name in _map_packages_to_distributions().get(package_name, [])
        }
        libraries = {name: version for name in names if (version := _get_library_id(name))}
        return cls(str(directory), dict(files), libraries)

    def is_current(self, directory: Path) -> bool:
        """Whether all is unchanged, for a simulator that is now in `directory`."""
        for name, digest in self.files.items():
            path = self._locate_file(Path(name), directory)
            if not path.is_file() or hash_file(path) != digest:
                return False
        return all(_get_library_id(name) == version for name, version in self.libraries.items())

    def _locate_file(self, path: Path, directory: Path) -> Path:
        """After a project has moved, a file outside its directory may have moved with it."""
        if directory == Path(self.directory):
            return path
        moved_path = Path(os.path.normpath(directory / os.path.relpath(path, self.directory)))
        return moved_path if path.is_relative_to(self.directory) or moved_path.exists() else path


def get_library_version(name: str) -> str | None:
    """Return a version without its build label, since a login node's build may lack CUDA."""
    try:
        return metadata.version(name).partition("+")[0]
    except metadata.PackageNotFoundError:
        return None


def _get_library_id(name: str) -> str | None:
    """A library installed from a directory or a repository can change and keep its version."""
    version = get_library_version(name)
    if version is None or not (distribution := metadata.distribution(name)).origin:
        return version
    record = (distribution.read_text("RECORD") or "").splitlines()
    sources = [line for line in record if ".py," in line and not line.startswith(("..", "__"))]
    return f"{version} {hash_json(sorted(sources))}"
