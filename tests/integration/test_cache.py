"""A study recomputes exactly what changed, and its scores are those of a run from nothing."""

import os
import shutil
from fnmatch import fnmatch

import pandas as pd
import pytest

from harness import (
    SNAKEMAKE,
    assert_same_scores,
    copy_checkout,
    get_file_mtimes,
    list_cached_fits,
    list_study_fits,
    make_small_table,
    read_metrics,
    run_command,
    run_dklab,
    write_study,
)

SIMULATOR = """from helper import SLOPE

def f(a, b):
    with open("calls.txt", "a") as file:
        print(a, b, file=file)
    with open("offset.txt") as file:
        return SLOPE * a + b * b + float(file.read())
"""
OWN_MODEL = """from sklearn.linear_model import Ridge

def Model():
    return Ridge(alpha=1.0)
"""


class Project:
    """A copy of the checkout, with a study of a formula, a table and a simulator."""

    def __init__(self, directory):
        self.directory = directory
        self.env = {"PYTHONPATH": ""}
        self.table = {"name": "table", "table": "t.csv", "target": "y", "sizes": []}
        self.simulator = {
            "simulator": "sim.py:f",
            "inputs": {"a": [0, 1], "b": [0, 1]},
            "sizes": [20],
            "depends": ["offset.txt"],
            "seconds": 0.01,
        }
        self.study = {
            "problems": ["pure_noise", self.table, self.simulator],
            "models": [{"name": "ridge", "class": "sklearn.linear_model:BayesianRidge"}],
            "seeds": 1,
            "folds": 2,
        }

    def run(self, *options, target="all_metrics", cores=2):
        write_study(self.directory, **self.study)
        command = [*SNAKEMAKE, target, f"--cores={cores}", *options, "--configfile", "study.yaml"]
        return run_command(command, self.directory, env=self.env)

    def edit_file(self, name, old, new):
        """Also set the file's date back, so that only its content shows the edit."""
        path = self.directory / name
        status, text = path.stat(), path.read_text()
        assert old in text
        path.write_text(text.replace(old, new, 1))
        os.utime(path, (status.st_atime, status.st_mtime - 1000))

    def count_runs(self):
        return len((self.directory / "calls.txt").read_text().splitlines())

    def assert_refits(self, *patterns, options=(), target="all_metrics"):
        """Run the study, and check that exactly the fits that match `patterns` were computed."""
        before = list_cached_fits(self.directory)
        output = self.run(*options, target=target)
        fits = list_study_fits(self.directory).items()
        expected = [{path for label, path in fits if fnmatch(label, each)} for each in patterns]
        assert all(expected)
        changed = {path for path, _ in list_cached_fits(self.directory).items() - before.items()}
        assert changed == set().union(*expected)
        return output

    def assert_scores_match_fresh_run(self):
        actual = read_metrics(self.directory)
        shutil.rmtree(self.directory / "results")
        self.run(cores=1)
        assert_same_scores(actual, read_metrics(self.directory))


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    directory = copy_checkout(tmp_path_factory.mktemp("finished"))
    make_small_table().to_csv(directory / "t.csv", index=False)
    (directory / "sim.py").write_text(SIMULATOR)
    (directory / "helper.py").write_text("SLOPE = 2\n")
    (directory / "offset.txt").write_text("0")
    Project(directory).run()
    return directory


@pytest.fixture
def project(finished_directory, tmp_path):
    return Project(shutil.copytree(finished_directory, tmp_path / "moved, with a space"))


def test_second_run_does_nothing(project):
    shutil.rmtree(project.directory / ".snakemake")
    (project.directory / "t.csv").touch()
    output = project.run()
    assert "0 to fit or simulate, 25 cached" in output and "Nothing to be done" in output


def test_new_seed_fits_only_that_seed(project):
    project.study["seeds"] = 2
    before = get_file_mtimes(project.directory / "results")
    output = project.run("--dry-run")
    assert "5 to fit or simulate, 25 cached.\n  new: 5 × ridge" in output
    assert "params have changed" in output
    assert before and get_file_mtimes(project.directory / "results") == before
    project.assert_refits("*seed 1,*")
    assert project.count_runs() == 20
    project.assert_scores_match_fresh_run()


def test_edited_cell_is_noticed_without_dates_or_metadata(project):
    old_metrics = read_metrics(project.directory)
    project.edit_file("t.csv", "0.637", "0.9")
    shutil.rmtree(project.directory / ".snakemake")
    assert "data changed: 2 × ridge" in project.assert_refits("*.table.*")
    is_changed = read_metrics(project.directory)["rmse"] != old_metrics["rmse"]
    assert is_changed.tolist() == (old_metrics["problem"] == "table").tolist()


def test_same_data_from_other_file_or_code_refits_nothing(project):
    expected = read_metrics(project.directory)
    table = pd.read_csv(project.directory / "t.csv")
    table.to_csv(project.directory / "u.tsv", sep="\t", index=False)
    project.table["table"] = "u.tsv"
    project.edit_file("workflow/lib/dklab/problems/pure_noise.py", '"""', '"""Edited. ')
    project.assert_refits()
    assert read_metrics(project.directory).equals(expected)


def test_edited_dependency_repeats_runs(project):
    project.edit_file("offset.txt", "0", "100")
    project.assert_refits("*.f.*", target="all")
    assert project.count_runs() == 40
    assert pd.read_csv(project.directory / "results/t/f/runs.csv")["f"].min() > 100

    # The report exists now, so check here that its code is tracked, and that no fit depends on it.
    library = "workflow/lib/dklab"
    project.edit_file(
        f"{library}/reporting/figures/ranking.py", "Accuracy against cost", "Edited figure"
    )
    project.edit_file("workflow/report/page.html.j2", "</body>", "Edited template</body>")
    project.assert_refits(target="all")
    report_path = project.directory / "reports" / "t.html"
    page = report_path.read_text()
    assert "Edited figure" in page and "Edited template" in page

    report_path.write_text(page[:100])
    project.assert_refits(target="all")
    assert report_path.read_text() == page


def test_library_version_refits_its_models(project):
    expected = read_metrics(project.directory)
    metadata_directory = project.directory / "site" / "scikit_learn-99.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: scikit-learn\nVersion: 99\n")
    project.env = {"PYTHONPATH": str(metadata_directory.parent)}
    assert "libraries changed: 5 × ridge" in project.assert_refits("*ridge*")
    assert_same_scores(read_metrics(project.directory), expected)


def test_deleted_and_truncated_entries_are_refitted(project):
    expected = read_metrics(project.directory)
    labels = (
        "fit_baseline.smoke.ridge.pure_noise.0: ridge, seed 0, fold 0",
        "fit_baseline.smoke.ridge.table.0: ridge, seed 0, fold 1",
    )
    deleted, truncated = map(list_study_fits(project.directory).__getitem__, labels)
    deleted.unlink()
    truncated.write_bytes(truncated.read_bytes()[:-30])
    assert "missing from the cache: 2 × ridge" in project.assert_refits(*labels)
    assert_same_scores(read_metrics(project.directory), expected)


def test_forcerun_recomputes_and_keeps_earlier_runs(project):
    expected = read_metrics(project.directory)
    options = "--forcerun", "simulate", "fit_baseline", "tabulate_runs", "all_runs"
    assert "forced: 5 × ridge, 20 × simulator" in project.assert_refits("*", options=options)
    assert (
        project.count_runs() == len(pd.read_csv(project.directory / "results/t/f/runs.csv")) == 40
    )
    assert_same_scores(read_metrics(project.directory), expected)
    assert "Nothing to be done" in project.run()


@pytest.mark.slow
def test_new_problem_model_and_mode(project):
    project.study["problems"] = [project.table, "hidden_regime"]
    project.study["models"] += ["teacher_gp", "learned_feature_gp", "deep_kernel"]
    project.assert_refits("*.hidden_regime.*", "*: deep_kernel*")
    project.study["modes"] = ["smoke", "teaching"]
    project.assert_refits("fit_deep_kernel.teaching*", "train*.teaching*", "*head.teaching*")
    metrics = read_metrics(project.directory)
    assert len(metrics) == 2 * (2 * 2 + 4)
    assert metrics[metrics["model"] == "ridge"]["fit_seconds"].nunique() == 3


@pytest.mark.slow
def test_restored_setting_refits_nothing_and_clean_frees_the_rest(project):
    expected = read_metrics(project.directory)
    project.table["folds"] = 3
    project.assert_refits("*.table.*")
    del project.table["folds"]
    project.assert_refits()
    assert read_metrics(project.directory).equals(expected)

    assert "in 3 files" in run_dklab(project.directory, "clean", "-n")
    assert "in 3 files" in run_dklab(project.directory, "clean")
    assert list_cached_fits(project.directory).keys() == {
        *list_study_fits(project.directory).values()
    }
    assert "Nothing to be done" in project.run()


@pytest.mark.slow
def test_edited_model_code_refits_that_model(project):
    (project.directory / "own.py").write_text(OWN_MODEL)
    project.study["models"] += ["rbf_gp", {"name": "own", "class": "own.py:Model"}]
    project.study["problems"] = ["pure_noise"]
    project.assert_refits("*rbf_gp*", "*own*")
    project.edit_file("own.py", "1.0", "9.0")
    assert "code changed: 1 × own" in project.assert_refits("*own*")
    project.edit_file("workflow/lib/dklab/reproductions/notebook_gp.py", "= 0.05", "= 0.07")
    project.assert_refits("*rbf_gp*")
    project.edit_file("workflow/lib/dklab/estimators/prediction.py", "1e-8, 3.0", "1e-8, 4.0")
    project.assert_refits("*pure_noise*")
    project.assert_scores_match_fresh_run()


@pytest.mark.slow
def test_larger_design_keeps_runs_and_edited_helper_repeats_them(project):
    project.simulator["sizes"] = [22]
    project.assert_refits("*.f.*")
    assert project.count_runs() == 22
    project.edit_file("helper.py", "2", "3")
    project.assert_refits("*.f.*")
    assert project.count_runs() == 44
