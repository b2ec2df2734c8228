"""The user's code as far as it is known without running it: the first part of a run's key."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dklab.simulation.digests import hash_file, hash_json
from dklab.simulation.spec import SimulatorSpec
from dklab.utils.errors import InputError
from dklab.utils.imports import parse_imports

__all__ = ["UserCode", "find_imports"]


@dataclass(frozen=True)
class UserCode:
    """A simulator's file, the local modules in its import statements, and its `depends` files.

    Attributes
    ----------
    key : a digest of their contents, which survives moving the project
    directory : the directory of the simulator's file, with symbolic links resolved
    file_digests : by absolute path
    data_files : those that any run may read anew, whereas a worker imports a module once
    package_names : the top-level packages in their other import statements
    """

    key: str
    directory: Path
    file_digests: dict[Path, str]
    data_files: frozenset[Path]
    package_names: frozenset[str]

    @classmethod
    def from_spec(cls, spec: SimulatorSpec) -> Self:
        path = spec.path.resolve()
        depends = {os.path.normpath(name): name.absolute() for name in spec.depends}
        files, package_names = find_imports([path, *depends.values()])
        digests = {file: hash_file(file) for file in files}
        modules = files - {path, *depends.values()}
        content = {
            "function": spec.command or spec.function_name,
            "file": digests[path],
            "modules": {os.path.relpath(file, path.parent): digests[file] for file in modules},
            "depends": {name: digests[file] for name, file in depends.items()},
        }
        data_files = frozenset(files if spec.command else depends.values())
        return cls(hash_json(content), path.parent, digests, data_files, frozenset(package_names))

    def check_digest(self, path: Path, digest: str) -> None:
        """A run of other code than `key` describes must not be stored under it."""
        if digest != self.file_digests[path]:
            raise InputError(f"{path} was edited while the study ran. Run the study again.")


def find_imports(roots: Sequence[Path]) -> tuple[set[Path], set[str]]:
    """Find the files that `roots` import from the first root's directory, transitively.

    Returns those files with the roots, and the names of the other non-standard packages imported.
    The keys of stored runs depend on the result, so it must not change for the same files.
    """
    files: set[Path] = set()
    package_names: set[str] = set()
    queue = list(roots)
    while queue:
        if (path := queue.pop()) in files:
            continue
        files.add(path)
        for level, parts in parse_imports(path):
            base = path.parents[min(level, len(path.parents)) - 1] if level else roots[0].parent
            stems = [base.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
            local_files = [
                file
                for stem in stems
                for file in (Path(f"{stem}.py"), stem / "__init__.py")
                if file.is_file()
            ]
            queue += local_files
            if not local_files and not level:
                package_names.add(parts[0])
    return files, package_names - sys.stdlib_module_names
