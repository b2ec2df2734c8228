"""The workflow as a Snakemake user meets it, in a directory that also holds the user's files."""

import json
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

from dklab import load
from dklab.utils.paths import PROJECT_ROOT
from harness import (
    SNAKEMAKE,
    assert_same_scores,
    get_file_mtimes,
    list_cached_fits,
    make_small_table,
    read_metrics,
    run_command,
    run_dklab,
    write_study,
)

RIDGE = {"name": "ridge", "class": "sklearn.linear_model:BayesianRidge"}
TABLE = {"table": "t.csv", "target": "y", "sizes": []}
STUDY = {"problems": [TABLE], "models": ["gp", RIDGE], "seeds": 1, "folds": 2}
RUN = "run", "study.yaml"
MODEL = "results/t/models/t.safetensors"
USER_FILES = (
    *("results/logs/mine.log", "results/t/logs/mine.log", "results/t/figures/mine.svg"),
    *("results/t/t/cv/gp/smoke/mine.csv", "results/t/models/mine.safetensors"),
    *("results/cache/fits/mine.npz", "reports/mine.html", "results/t/figures/t-cost-1.svg"),
)


def write_files(directory, names, content="mine"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def assert_user_files_intact(directory):
    assert [(directory / name).read_text() for name in USER_FILES] == ["mine"] * len(USER_FILES)


def list_summary_rules(directory):
    lines = run_dklab(directory, *RUN, "--summary").splitlines()
    return {cells[0]: cells[2] for line in lines if len(cells := line.split("\t")) == 6}


def print_rule_graph(directory):
    """Snakemake prints edges in no fixed order."""
    return "\n".join(sorted(run_dklab(directory, *RUN, "--rulegraph").splitlines()))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A study run in stages, with what each stage printed or left."""
    directory = tmp_path_factory.mktemp("finished")
    make_small_table().to_csv(directory / "t.csv", index=False)
    write_study(directory, **STUDY)
    write_files(directory, USER_FILES)
    before = get_file_mtimes(directory)
    stages = SimpleNamespace(directory=directory)
    stages.rule_graph, stages.rules = print_rule_graph(directory), list_summary_rules(directory)
    assert get_file_mtimes(directory) == before
    run_dklab(directory, *RUN, "--until", "fit_baseline")
    stages.files_after_fits = get_file_mtimes(directory)
    run_dklab(directory, *RUN, MODEL)
    stages.files_after_model = get_file_mtimes(directory)
    stages.output = run_dklab(directory, *RUN)
    return stages


@pytest.fixture
def directory(finished, tmp_path):
    return shutil.copytree(finished.directory, tmp_path / "copy")


def test_views_show_whole_study_before_and_after_run(finished):
    directory = finished.directory
    before = get_file_mtimes(directory)
    assert list_summary_rules(directory) == finished.rules
    assert print_rule_graph(directory) == finished.rule_graph
    assert finished.rules["results/t/t/cv/ridge/smoke/0.npz"] == "fit_baseline"
    assert finished.rules[MODEL] == "save_model"
    for rule in ("data", "fit_baseline", "aggregate_metrics", "fit_on_all_rows", "render_report"):
        assert f'label = "{rule}"' in finished.rule_graph
    output = run_dklab(directory, *RUN, "-n")
    assert "Nothing to be done" in output and output.count("Report: reports/t.html") == 1
    assert get_file_mtimes(directory) == before


def test_until_and_file_targets_stop_early(finished):
    directory = finished.directory
    scores_path = directory / "results/t/t/cv/gp/smoke/0.csv"
    assert scores_path in finished.files_after_fits
    assert pd.read_csv(scores_path)["fold"].tolist() == [0, 1]
    assert directory / MODEL in finished.files_after_model.keys() - finished.files_after_fits.keys()
    assert directory / "reports/t.html" not in finished.files_after_model


def test_out_of_fold_predictions_give_the_scores(finished):
    predictions = pd.read_parquet(finished.directory / "results/t/t/predictions.parquet")
    assert predictions.groupby("model")["row"].nunique().to_dict() == {"gp": 24, "ridge": 24}
    squared_errors = (predictions["mean"] - predictions["observed"]) ** 2
    rmse = squared_errors.groupby([predictions["model"], predictions["fold"]]).mean() ** 0.5
    expected = read_metrics(finished.directory).set_index(["model", "fold"])["rmse"]
    assert rmse.to_dict() == pytest.approx(expected.to_dict())


def test_only_recommended_model_is_refitted(finished):
    assert len(list_cached_fits(finished.directory)) == 2 * 2 + 1 + 1  # and its sensitivity
    assert type(load(finished.directory / MODEL).estimator).__name__ == "GPRegressor"


def test_run_keeps_user_files(finished):
    assert_user_files_intact(finished.directory)
    assert "t-cost-1.svg was not replaced" in finished.output


def test_forceall_with_user_profile_recomputes_everything(directory):
    write_files(directory, ["profiles/default/config.yaml"], "printshellcmds: false")
    expected, before = read_metrics(directory), list_cached_fits(directory)
    assert "Report: reports/t.html" in run_dklab(directory, *RUN, "--forceall")
    after = list_cached_fits(directory)
    assert after.keys() == before.keys() and not after.items() & before.items()
    assert_same_scores(read_metrics(directory), expected)
    assert_user_files_intact(directory)
    assert "Nothing to be done" in run_dklab(directory, *RUN)


def test_rerun_without_model_deletes_old_model_and_nothing_else(directory):
    make_small_table(seed=1).to_csv(directory / "t.csv", index=False)
    write_study(directory, **STUDY | {"models": [RIDGE]})
    assert (directory / "results/t/figures/t-importance-1.svg").exists()
    run_dklab(directory, *RUN)
    for name in (MODEL, "results/t/t/cv/gp/smoke/0.csv", "results/t/figures/t-importance-1.svg"):
        assert not (directory / name).exists()
    run_dklab(directory, "clean")
    assert len(list_cached_fits(directory)) == 2
    assert_user_files_intact(directory)


@pytest.mark.parametrize(
    ("name", "options"),
    [("reports/t.html", ["--delete-all-output"]), ("results/t/logs/t/data.log", [])],
)
def test_user_file_at_output_path_is_refused(tmp_path, name, options):
    make_small_table().to_csv(tmp_path / "t.csv", index=False)
    write_study(tmp_path, **STUDY | {"models": ["gp"]})
    write_files(tmp_path, [name])
    output = run_dklab(tmp_path, *RUN, *options, status=2)
    assert f"{name} exists, and dklab did not write it" in output
    assert (tmp_path / name).read_text() == "mine"


def test_results_of_version_0_1_are_taken_over(finished, tmp_path):
    for name in ("t.csv", "study.yaml"):
        shutil.copy(finished.directory / name, tmp_path)
    published = [
        MODEL,
        "results/t/metrics.csv",
        "results/t/active.csv",
        "results/t/figures/old.svg",
    ]
    entry = "results/cache/entries/{}/" + "a" * 24 + ".npz"
    write_files(tmp_path, [*published, entry.format("simulate"), entry.format("keep")], "old")
    head = '<link rel="icon" href="data:,">\n<title>t: does a deep kernel help?</title>'
    write_files(tmp_path, ["reports/t.html"], head)
    manifest = {"files": [[name, 3] for name in [*published, "reports/t.html", "t.csv"]]}
    write_files(tmp_path, ["results/t/.published.json"], json.dumps(manifest))
    write_files(tmp_path, USER_FILES)

    run_dklab(tmp_path, *RUN)
    assert_same_scores(read_metrics(tmp_path), read_metrics(finished.directory))
    assert [(tmp_path / name).exists() for name in published] == [True, True, False, False]
    assert load(tmp_path / MODEL).feature_names_in_ == ["a", "b"]
    run_dklab(tmp_path, "clean")
    assert (tmp_path / entry.format("simulate")).exists() and (tmp_path / "t.csv").exists()
    assert not (tmp_path / entry.format("keep")).exists()
    assert_user_files_intact(tmp_path)


def test_module_is_used_twice_with_prefix_and_generated_table(finished, tmp_path):
    """The parent's GPUs are its own, and its rule writes the table of the second study."""
    shutil.copy(finished.directory / "t.csv", tmp_path)
    snakefile = str(PROJECT_ROOT / "workflow" / "Snakefile")
    generated = TABLE | {"table": "made/t.csv"}
    (tmp_path / "Snakefile").write_text(f"""
module first:
    snakefile: {snakefile!r}
    config: {STUDY | {"name": "t"}!r}
use rule * from first as first_*

module second:
    snakefile: {snakefile!r}
    config: {STUDY | {"name": "t", "problems": [generated]}!r}
    prefix: "other"
use rule * from second as second_*

rule make_table:
    input: "t.csv"
    output: "made/t.csv"
    shell: "cp {{input}} {{output}}"

rule mine:
    default_target: True
    input: "results/t/metrics.csv", rules.second_all_metrics.input, rules.second_all_models.input
""")
    command = [*SNAKEMAKE, "--cores", "2", "--resources", "gpu=1"]
    run_command(command, tmp_path)
    for directory in (tmp_path, tmp_path / "other"):
        assert_same_scores(read_metrics(directory), read_metrics(finished.directory))
    assert (tmp_path / "other" / MODEL).exists() and not (tmp_path / MODEL).exists()
    assert "Nothing to be done" in run_command(command, tmp_path)


@pytest.mark.slow
def test_snakemake_report_has_tables_and_figures(directory):
    run_dklab(directory, *RUN, "--report", "report.zip")
    shutil.unpack_archive(directory / "report.zip", directory / "unpacked")
    names = {path.name for path in (directory / "unpacked").rglob("*")}
    assert {"t.html", "metrics.csv", "verdicts.csv", "t-importance-1.svg"} <= names
