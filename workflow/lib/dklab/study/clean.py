"""Freeing the cached fits that no study uses. Simulator runs are never touched."""

from pathlib import Path

from dklab.study.cache import FitCache
from dklab.study.lock import acquire_results_lock
from dklab.study.manifests import STATE_DIRECTORY_NAME, ManifestStore

__all__ = ["delete_unused_fits"]

# Entries of dklab 0.1 that nothing reads any more. Its other stages hold or describe runs.
LEGACY_FIT_STAGES = (
    *("table", "teacher", "feature_net", "gp_head"),
    *("baseline", "deep_kernel", "keep", "figures"),
)


def delete_unused_fits(results_directory: Path, dry_run: bool = False) -> tuple[int, int]:
    """Return the number of unused files, and their size in bytes."""
    cache = FitCache(results_directory)
    if not cache.directory.parent.is_dir():
        return 0, 0
    acquire_results_lock(results_directory)
    used_paths = {
        cache.get_path(key)
        for state_directory in results_directory.glob(f"*/{STATE_DIRECTORY_NAME}")
        for manifest in ManifestStore(state_directory.parent).load_all().values()
        for key in manifest.cache_keys.values()
    }
    unused_paths = [path for path in cache.list_files() if path not in used_paths]
    for stage in LEGACY_FIT_STAGES:
        unused_paths += cache.directory.parent.glob(f"entries/{stage}/{'[0-9a-f]' * 24}.*npz")
    byte_count = sum(path.stat().st_size for path in unused_paths)
    if not dry_run:
        for path in unused_paths:
            path.unlink()
    return len(unused_paths), byte_count
