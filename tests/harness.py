"""Running dklab as a user does: in a directory of its own, through its commands."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from dklab.study.cache import FitCache
from dklab.study.manifests import ManifestStore
from dklab.utils.paths import PROJECT_ROOT

DKLAB = [sys.executable, "-m", "dklab"]
SNAKEMAKE = [sys.executable, "-m", "snakemake"]
SHIPPED_PATHS = (
    *("Snakefile", "workflow", "config", "envs", "profiles"),
    *("pyproject.toml", "README.md", "LICENSE"),
)


def run_command(command, directory, status=0, env=None):
    """Return all that a command printed, having checked its exit status."""
    process = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1500,
    )
    assert process.returncode == status, process.stdout
    assert "Traceback" not in process.stdout
    return process.stdout


def run_dklab(directory, *arguments, **options):
    return run_command([*DKLAB, *map(str, arguments)], directory, **options)


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def write_study(directory, **study):
    text = yaml.safe_dump({"name": "t", **study}, sort_keys=False)
    Path(directory, "study.yaml").write_text(text)


def copy_checkout(directory):
    directory.mkdir(exist_ok=True)
    for name in SHIPPED_PATHS:
        if (source := PROJECT_ROOT / name).is_dir():
            shutil.copytree(source, directory / name)
        else:
            shutil.copy(source, directory)
    return directory


def make_small_table(rows=24, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(size=(rows, 2)).round(4), columns=["a", "b"])
    return table.assign(y=(np.sin(4 * table["a"]) + table["b"] + rng.normal(0, 0.1, rows)).round(4))


def read_metrics(directory, name="t"):
    return pd.read_csv(Path(directory, "results", name, "metrics.csv"))


def assert_same_scores(actual, expected):
    assert len(expected) and (expected["status"] == "ok").all()
    pd.testing.assert_frame_equal(
        *(table.drop(columns="fit_seconds") for table in (actual, expected)), check_exact=True
    )


def list_cached_fits(directory):
    """Each cache entry's modification time, by path."""
    paths = FitCache(Path(directory, "results")).list_files()
    return {path: path.stat().st_mtime_ns for path in paths if path.suffix == ".npz"}


def list_study_fits(directory, name="t"):
    """The cache entry of each of a study's fits, by "job id: label"."""
    results_directory = Path(directory, "results")
    fits = {
        f"{job_id}: {label}": FitCache(results_directory).get_path(key)
        for job_id, manifest in ManifestStore(results_directory / name).load_all().items()
        for label, key in manifest.cache_keys.items()
    }
    assert fits
    return fits


def get_file_mtimes(directory):
    """The modification time of each file, except those of Snakemake and Python."""
    return {
        path: path.stat().st_mtime_ns
        for path in Path(directory).rglob("*")
        if path.is_file() and not {".snakemake", "__pycache__"} & set(path.parts)
    }
