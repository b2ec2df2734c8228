"""Upgrading a project that version 1 left (tests/data/runs/v1) repeats no successful run."""

import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import yaml

from dklab.simulation import legacy_keys
from dklab.simulation.legacy_archive import archive_legacy_cache
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.tables import gather_dataset, write_runs_csv
from simulator_harness import (
    STORE_DIRECTORY,
    read_calls,
    run_design,
    run_simulator_loop,
    write_file,
)

ARCHIVE_PATH = Path(__file__).parents[2] / "data/runs/v1/project.tar.xz"
PLAN_PATH, REPORT_DIRECTORY = Path("results/old/.plan.json"), Path("results/cache/entries/report")


class LegacyProject:
    def __init__(self):
        with tarfile.open(ARCHIVE_PATH) as archive:
            archive.extractall()
        study = yaml.safe_load(Path("study.yaml").read_text())
        self.spec, self.active = SimulatorSpec.from_config(study["problems"][0]), study["active"]
        self.legacy_calls = read_calls()
        Path("calls.txt").unlink()

    def run_study(self, **settings):
        run_design(self.spec)
        return run_simulator_loop(self.spec, self.active | settings, seed=3)

    def count_new_runs(self):
        """Count calls outside the range in which the simulator fails, which are retried."""
        return sum(not 16.5 < a < 17.3 for a, _ in read_calls())

    def read_runs_csv(self):
        write_runs_csv(self.spec, STORE_DIRECTORY, "runs.csv")
        return pd.read_csv("runs.csv")


@pytest.fixture
def project():
    return LegacyProject()


def edit_file(name, old, new, delay_seconds=0):
    path = Path(name)
    modified_at = path.stat().st_mtime + delay_seconds
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, (modified_at, modified_at))


def read_cache():
    return {path: path.read_bytes() for path in Path("results/cache").rglob("*.npz")}


def test_upgrade_reuses_designed_test_and_chosen_runs(project):
    cache = read_cache()
    results = project.run_study()
    assert project.count_new_runs() == 0 and read_cache() == cache
    table = project.read_runs_csv()
    assert sorted(table[["a", "b"]].to_numpy().tolist()) == sorted(project.legacy_calls)
    successes = table[table["status"] == "ok"]
    expected = (successes["a"] - 13) ** 2 / 25 + successes["b"] ** 2 + 1
    assert successes["bowl"].tolist() == pytest.approx(expected.tolist())
    legacy_rounds = pd.read_csv("results/old/active.csv")
    assert [result.best for result in results] == pytest.approx(legacy_rounds["best"].tolist())


@pytest.mark.parametrize("evidence", ["plan", "report", "page", "job", "installed", "locked"])
def test_each_source_of_library_versions_suffices(project, evidence, monkeypatch):
    legacy_versions = dict.fromkeys(["filelock", "numpy", "scipy", "torch"], "90.0")
    legacy_versions = legacy_keys.LOCKED_VERSIONS | legacy_versions
    if evidence != "plan":
        PLAN_PATH.write_text("{}")
    if evidence != "report":
        shutil.rmtree(REPORT_DIRECTORY)
    if evidence != "page":
        shutil.rmtree("reports")
    if evidence == "job":
        job = {"code": [[["choose.py"], "0" * 24, legacy_versions]]}
        write_file("results/cache/jobs/choose/0.json", json.dumps(job))
    if evidence == "installed":
        monkeypatch.setattr(legacy_keys, "get_library_version", legacy_versions.get)
    if evidence == "locked":
        monkeypatch.setattr(legacy_keys, "LOCKED_VERSIONS", legacy_versions)
    project.run_study()
    assert project.count_new_runs() == 0


def test_archived_cache_can_be_deleted_before_first_run(project):
    archive_legacy_cache(STORE_DIRECTORY)
    shutil.rmtree("results/cache")
    shutil.rmtree("results/old")
    shutil.rmtree("reports")
    project.run_study()
    assert project.count_new_runs() == 0


def test_longer_loop_keeps_legacy_choices(project):
    project.run_study(runs=11)
    new_sobol_count, new_chosen_count = 2 * (11 - 9), 11 - 9
    new_calls = [call for call in read_calls() if call not in project.legacy_calls]
    assert len(new_calls) == new_sobol_count + new_chosen_count


def test_other_target_reuses_runs(project):
    spec = replace(project.spec, target="other")
    dataset = gather_dataset(spec, run_design(spec))
    assert dataset.y.tolist() == dataset.X[:, 0].tolist() and project.count_new_runs() == 0


def test_concurrent_jobs_import_each_run_once(project):
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_design, [project.spec] * 3))
    assert project.count_new_runs() == 0 and len(project.read_runs_csv()) == 21


@pytest.mark.parametrize(
    ("name", "old", "new", "delay_seconds"),
    [
        ("model.py", "+ plugin", "- plugin", 0),
        ("helper.py", "13", "14", 0),
        ("parameters.yaml", "25", "26", 0),
        ("plugin.py", "1", "2", 3600),  # version 1 did not track it, so only its date tells
    ],
)
def test_runs_of_edited_code_are_not_imported(project, name, old, new, delay_seconds):
    edit_file(name, old, new, delay_seconds)
    run_design(project.spec)
    assert len(read_calls()) == 21


def test_reverting_edit_restores_legacy_runs(project):
    edit_file("helper.py", "13", "14")
    run_design(project.spec)
    Path("calls.txt").unlink()
    edit_file("helper.py", "14", "13")
    project.run_study()
    assert project.count_new_runs() == 0


def test_edit_after_import_outdates_runs_not_yet_imported(project):
    run_design(project.spec)
    edit_file("plugin.py", "1", "100")
    assert all(result.best > 100 for result in project.run_study())


def test_copy_with_new_dates_keeps_runs(project):
    for path in Path().glob("*.*"):
        os.utime(path, (0, PLAN_PATH.stat().st_mtime + 3600))
    project.run_study()
    assert project.count_new_runs() == 0


def test_damaged_entry_costs_one_run(project):
    path = next(Path("results/cache/entries/simulate").glob("?" * 24 + ".npz"))
    path.write_bytes(path.read_bytes()[:50])
    project.run_study()
    assert project.count_new_runs() == 1
