"""The cache keys of version 1, recomputed for a simulator as it is now.

A key digests a task's settings, code, library versions and upstream keys. The code is known, so a
key matches only if the user's files are unchanged. The versions are not, so candidates are tried.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from dklab.simulation.dependencies import get_library_version
from dklab.simulation.digests import hash_file, hash_json
from dklab.simulation.legacy_archive import LegacyArchive
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.user_code import find_imports

__all__ = ["LegacyKeys"]

# Digests of version 1's own sources: two stages, and what `import dklab` added to a simulator.
SIMULATE_SOURCES = "4e87d0c634f0949a0d436783"
CHOOSE_SOURCES = "e9ffa3574f53c4e855277b9d"
PACKAGE_SOURCE = "84e6407437ffaa6f487edefa"
CHOOSING_MODEL = "dklab.models.deep_kernel:DeepKernelRegressor"
# The libraries of the choose stage, as version 1 locked them.
LOCKED_VERSIONS = {
    "filelock": "4.7.0",
    "numpy": "2.6.0",
    "safetensors": "0.8.0",
    "scikit-learn": "1.10.0",
    "scipy": "1.18.1",
    "threadpoolctl": "3.8.0",
    "torch": "2.16.0",
    "tqdm": "4.70.2",
}
SIMULATE_LIBRARIES = ("filelock", "numpy", "scipy")
DISTRIBUTIONS_BY_PACKAGE = {
    "dklab": (),
    "gpytorch": ("gpytorch", "linear_operator", "torch"),
    "pandas": ("pandas", "numpy"),
    "scipy": ("scipy", "numpy"),
    "seaborn": ("seaborn", "matplotlib"),
    "sklearn": ("scikit-learn", "scipy", "numpy"),
}


class LegacyKeys:
    """Makes keys for one simulator.

    Attributes
    ----------
    files, sources : the user's files that the keys cover, and their digest
    run_libraries, choice_libraries : candidates for the `libraries` part of each kind of key
    """

    def __init__(self, spec: SimulatorSpec, archive: LegacyArchive) -> None:
        self._spec = spec
        self._ranges = [
            [name, *bounds]
            for name, bounds in zip(spec.space.names, spec.space.bounds, strict=True)
        ]
        self.files, package_names = find_imports([spec.path, *spec.depends])
        digests = [*map(hash_file, self.files), *[PACKAGE_SOURCE] * ("dklab" in package_names)]
        self.sources = hash_json(sorted(digests))

        user_libraries = {
            name
            for package in package_names
            for name in DISTRIBUTIONS_BY_PACKAGE.get(package, (package,))
        }
        installed = {
            name: get_library_version(name) for name in [*user_libraries, *LOCKED_VERSIONS]
        }
        environments: list[Mapping[str, str | None]] = [installed, installed | LOCKED_VERSIONS]
        environments += archive.library_versions

        def list_candidates(stage: str, *groups: Any) -> list[str]:
            candidates = {
                hash_json([{n: versions[n] for n in names if versions.get(n)} for names in groups])
                for versions in environments
            }
            return sorted(candidates.union(archive.library_digests[stage]))

        self.run_libraries = list_candidates("simulate", SIMULATE_LIBRARIES, user_libraries)
        self.choice_libraries = list_candidates("choose", LOCKED_VERSIONS)

    def make_run_key(self, libraries: str, chooser_key: str | None = None, **settings: Any) -> str:
        """`settings` are `seed`, `index` and, unless a round chose the point, `design`."""
        settings |= {"function": self._spec.function_name, "ranges": self._ranges}
        upstream = {"chooser": chooser_key} if chooser_key else {}
        code = [SIMULATE_SOURCES, self.sources]
        return _make_key("simulate", settings, code, libraries, hash_json(upstream))

    def make_choice_key(self, libraries: str, upstream_digest: str, **settings: Any) -> str:
        """`settings` are `seed`, `goal`, `count` and the model's `options`."""
        settings |= {"address": CHOOSING_MODEL, "ranges": self._ranges, "target": self._spec.target}
        return _make_key("choose", settings, [CHOOSE_SOURCES], libraries, upstream_digest)

    @staticmethod
    def hash_upstream(run_keys: Sequence[str], test_keys: Sequence[str]) -> str:
        roles = {f"run/{index}": key for index, key in enumerate(run_keys)}
        return hash_json(roles | {f"test/{index}": key for index, key in enumerate(test_keys)})


def _make_key(
    stage: str, settings: Mapping[str, Any], code: list[str], libraries: str, upstream_digest: str
) -> str:
    parts = {
        "settings": hash_json(settings),
        "code": hash_json(code),
        "libraries": libraries,
        "data": upstream_digest,
    }
    return f"{stage}/{hash_json(parts)}"
