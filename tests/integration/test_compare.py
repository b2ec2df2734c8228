"""From an awkward file to a report, a saved model and predictions."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from browser import get_figure_text, open_page
from dklab import GPRegressor, load
from dklab.problems import hidden_regime
from harness import DKLAB, make_small_table, read_metrics, run_command, run_dklab

SCRIPT, DOLLARS, TARGET = "<script>alert(1)</script>", r"=cost $\frac$", "y {0} $^$"
MODEL = "results/my-data/models/my-data.safetensors"


@pytest.fixture(scope="module")
def table():
    data = hidden_regime.PROBLEM.make_dataset(1)
    kinds = np.random.default_rng(0).choice(["=1+1", "plain"], len(data.y))
    table = pd.DataFrame({"id": range(len(data.y)), SCRIPT: data.X[:, 0], DOLLARS: data.X[:, 1]})
    table = table.assign(kind=kinds, **{TARGET: data.y + (kinds == "plain")}).round(5)
    table.loc[4, "kind"] = None
    return table


@pytest.fixture(scope="module")
def directory(tmp_path_factory, table):
    directory = tmp_path_factory.mktemp("compare")
    path = directory / "my data.csv"
    table[:200].to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig")
    before, title = path.read_bytes(), ("--title", SCRIPT)
    output = run_dklab(
        directory, "compare", path.name, "--target", TARGET, "--mode=smoke", "--seeds=1", *title
    )
    assert "Column 'id' was left out" in output and f"dklab predict {MODEL}" in output
    assert path.read_bytes() == before
    return directory


def test_tables_list_every_fit_and_verdict(directory):
    fits = read_metrics(directory, "my-data")
    full = fits[fits["size"] == 180]
    assert full.groupby("model").size().to_dict() == dict.fromkeys(
        ["gp", "projection_gp", "boosting", "deep_kernel"], 10
    )
    verdicts = pd.read_csv(directory / "results/my-data/verdicts.csv")
    assert verdicts["size"].tolist() == [180, 90, 45, 22]
    assert verdicts["verdict"][0] == "helps"
    pooled = (full["rmse"] ** 2).groupby(full["model"]).mean() ** 0.5  # the folds are equal in size
    assert verdicts["rmse_ratio"][0] == pytest.approx(pooled["deep_kernel"] / pooled["gp"])


@pytest.mark.parametrize("width", [1100, 375])
def test_report_keeps_text_as_text(directory, width):
    with open_page(directory / "reports" / "my-data.html", width) as page:
        assert page.inner_text(".verdict").startswith("A deep kernel helps on my-data")
        assert page.text_content(".command").startswith(f"dklab predict {MODEL}")
        assert page.locator("script").count() == 0
        assert all(name in get_figure_text(page) for name in (SCRIPT[:20], DOLLARS, TARGET))
        names = page.locator("figure").evaluate_all("all => all.map(each => each.dataset.name)")
        assert " ".join(names[:5]) == "importance main-effects ranking cost learning-curves"
        assert " ".join(names[5:]) == "calibration residuals features collapse outside"
        assert page.title() == page.inner_text("h1") == SCRIPT
        assert page.inner_text(".overview .badge") == "helps"
        residuals = page.locator("[data-name=residuals]")
        assert not residuals.evaluate("each => each.checkVisibility()")
        page.emulate_media(media="print")
        assert residuals.evaluate("each => each.checkVisibility()")


def test_predict_command_matches_python_api(directory, table):
    new = table[200:].drop(columns=TARGET).iloc[:, ::-1].reset_index(drop=True)
    new.loc[0, SCRIPT], new.loc[1, "kind"], new.loc[2, DOLLARS] = 40, "new", np.nan
    new.assign(mean="mine").to_csv(directory / "new.tsv", sep="\t", decimal=",", index=False)
    new.to_parquet(directory / "new.parquet")
    printed = subprocess.check_output([*DKLAB, "predict", MODEL, "new.parquet"], cwd=directory)
    actual = pd.read_csv(io.BytesIO(printed))
    assert actual.columns.tolist() == [
        "kind",
        f"'{DOLLARS}",
        SCRIPT,
        "id",
        "mean",
        "std",
        "lower",
        "upper",
        "outside",
    ]
    assert "'=1+1" in set(actual["kind"])
    assert actual["outside"][:4].tolist() == [True, True, True, False]
    inside = table[TARGET][200:].reset_index(drop=True).between(actual["lower"], actual["upper"])
    assert inside.mean() > 0.9

    model = load(directory / MODEL)
    np.testing.assert_allclose(model.predict(new, return_std=True), actual[["mean", "std"]].T)
    assert model.gradient(new).shape == (len(new), 3)

    run_dklab(directory, "predict", MODEL, "new.tsv", "--output", "out.csv")
    again = pd.read_csv(directory / "out.csv")
    assert (again["mean"] == "mine").all()
    np.testing.assert_allclose(again[[SCRIPT, "predicted_std"]], actual[[SCRIPT, "std"]])


def test_model_saved_in_python_predicts_in_chunks(base, tmp_path):
    X = pd.DataFrame(base[0], columns=list("abc"))
    model = GPRegressor().fit(X, base[1])
    model.save(tmp_path / "m.safetensors")
    many = pd.concat([X] * 2500)
    many[["c", "b", "a"]].to_csv(tmp_path / "many.csv", index=False)
    run_dklab(tmp_path, "predict", "m.safetensors", "many.csv", "--output", "out.csv")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out.csv")["mean"], model.predict(many), atol=1e-9
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "none.csv", "--target", "y"], "no file none.csv"),
        (["compare", "my data.csv", "--target", "knd"], "Did you mean 'kind'"),
        (["compare", "my data.csv", "--target", TARGET, "--mode", "smok"], "Did you mean 'smoke'"),
        (
            ["compare", "my data.csv", "--target", TARGET, "--ignor", "id"],
            "Did you mean '--ignore'",
        ),
        (["compare", "my data.csv", "--target", TARGET, "--fold", "id"], "--group"),
        (["compare", "my data.csv", "--target", TARGET, "--group", "kind"], "Row 6"),
        (["predict", "my data.csv", "my data.csv"], "not a dklab model"),
        (["predict", MODEL, "my data.csv", "--output", "./my data.csv"], "would overwrite"),
        (["predict", MODEL, "results/my-data/verdicts.csv"], "lacks an input"),
        (["run", "none.yaml"], "no study file"),
        (["run", "--config", "seed=3"], "Did you mean 'seeds'"),
        (["run", "-j", "2", "--resources", "gpu=99"], "99"),
    ],
    ids=range(12),
)
def test_bad_input_gets_one_message(directory, arguments, message):
    output = run_dklab(directory, *arguments, status=2)
    preamble = "Using ", "Assuming ", "Building "  # Snakemake's
    (line,) = [line for line in output.splitlines() if not line.startswith(preamble)]
    assert line.startswith("dklab: ") and message in line


@pytest.mark.parametrize("option", ["--group", "--time"])
def test_split_options_reach_the_folds(tmp_path, option):
    table = make_small_table(40).assign(
        site=np.tile([7, 3, 5, 9, 1], 8), kind=np.repeat([2, 0, 1, 0], 10)
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    options = "--categorical", "kind", "--models", "boosting", "--folds", 2, "--seeds", 1
    target = "all_models" if option == "--group" else "all_metrics"
    run_dklab(tmp_path, "compare", "t.csv", target, "--target", "y", option, "site", *options)
    predictions = pd.read_parquet(tmp_path / "results/t/t/predictions.parquet")
    sites = (
        predictions["observed"]
        .map(table.set_index("y")["site"])
        .groupby(predictions["fold"])
        .agg(set)
    )
    train_counts = pd.read_csv(tmp_path / "results/t/t/metrics.csv")["n_train"].tolist()
    if option == "--time":
        assert max(sites[0]) < min(sites[1])
        assert train_counts == [(table["site"] < min(tested)).sum() for tested in sites]
    else:
        assert not sites[0] & sites[1] and train_counts == [
            40 - 8 * len(tested) for tested in sites
        ]
        columns = load(tmp_path / "results/t/models/t.safetensors").columns
        assert [column["kind"] for column in columns] == ["number", "number", "category"]


def test_help_and_job_graph_import_nothing_heavy(tmp_path):
    program = (
        "import atexit, sys, dklab.cli.main; assert 'numpy' not in sys.modules\n"
        "heavy = {'torch', 'sklearn', 'scipy', 'matplotlib'}\n"
        "atexit.register(lambda: print('imported:', heavy & set(sys.modules)))\n"
        "dklab.cli.main.main(['run', '--dag'])"
    )
    output = run_command([sys.executable, "-c", program], tmp_path)
    assert "fit_gp_head" in output and "imported: set()" in output
