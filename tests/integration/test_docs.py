"""The manual's examples run, and its links resolve."""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dklab.utils.paths import PROJECT_ROOT
from harness import run_command

PAGES = [
    PROJECT_ROOT / "README.md",
    PROJECT_ROOT / "config" / "README.md",
    *sorted(PROJECT_ROOT.glob("docs/*.md")),
]


def extract_code(page, language):
    blocks = re.findall(rf"(?s)```{language}\n(.*?)```", (PROJECT_ROOT / page).read_text())
    assert blocks
    return "\n".join(blocks)


def run_shell_blocks(page, directory):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return run_command(["bash", "-ec", extract_code(page, "sh")], directory, env=path)


@pytest.mark.slow
def test_tutorial_runs(tmp_path):
    output = run_shell_blocks("docs/tutorial.md", tmp_path)
    assert "dklab predict results/farms/models/farms.safetensors" in output
    assert output.splitlines()[-6] == "area,rain,mean,std,acquisition"
    predicted = pd.read_csv(tmp_path / "predicted.csv")
    assert len(predicted) == 5 and (predicted["lower"] < predicted["upper"]).all()


@pytest.mark.slow
def test_savings_tutorial_runs(tmp_path):
    shutil.copytree(PROJECT_ROOT / "examples" / "income_fluctuation", tmp_path, dirs_exist_ok=True)
    study = (tmp_path / "study.yaml").read_text()
    (tmp_path / "study.yaml").write_text(study.replace("[gp, deep_kernel]", "[gp]"))  # for speed
    study_lines = map(str.strip, study.splitlines())
    assert {*map(str.strip, extract_code("docs/savings.md", "yaml").splitlines())} <= {*study_lines}
    output = run_shell_blocks("docs/savings.md", tmp_path)
    assert output.count("of 96 runs of solve failed") == 1 and "Failed:" not in output
    assert len(list(tmp_path.glob("results/savings/models/*.safetensors"))) == 3

    solve = runpy.run_path(str(tmp_path / "model.py"))["solve"]
    first, second = pd.read_csv(tmp_path / "households.csv").to_dict("records")
    responses = pd.read_csv(tmp_path / "responses.csv")
    assert responses["outside"].tolist() == [False] * 40 + [True] * 40
    np.testing.assert_allclose(responses["mean"][:40], solve(**first)["response"], atol=0.02)
    with pytest.raises(RuntimeError, match="top of the asset grid"):
        solve(**second)
    lower, upper = pd.read_csv(tmp_path / "posterior.csv")["beta"].quantile([0.05, 0.95])
    assert lower < first["beta"] < upper < lower + 0.04
    suggestions = pd.read_csv(tmp_path / "next.csv")[list(first)].to_dict("records")
    assert len(suggestions) == 3 and all(solve(**each)["mean_assets"] > 1 for each in suggestions)


@pytest.mark.slow
def test_calibration_example_runs_and_reruns_only_for_new_data(tmp_path):
    shutil.copytree(PROJECT_ROOT / "examples" / "brock_mirman", tmp_path, dirs_exist_ok=True)
    observed = run_command([sys.executable, "make_observed.py"], tmp_path)
    assert observed == (tmp_path / "observed.csv").read_text()
    output = run_shell_blocks("docs/calibration.md", tmp_path)
    assert "Calibration of moments: The data give beta = 0.959" in output
    samples = pd.read_csv(tmp_path / "results/growth/calibration/moments/posterior.csv")
    assert (np.abs(samples.mean() - [0.96, 0.85]) < samples.std()).all()
    pd.testing.assert_frame_equal(samples, pd.read_csv(tmp_path / "posterior.csv"))
    run_command([sys.executable, "-c", extract_code("docs/calibration.md", "python")], tmp_path)

    (tmp_path / "observed.csv").write_text("target,value,std\nmean_capital,0.5,0.01\n")
    output = run_command([sys.executable, "-m", "dklab", "run", "study.yaml"], tmp_path)
    assert set(re.findall(r"\(Rule: (\w+)\)", output)) == {"calibrate", "render_report", "study"}
    assert "No input can match the data" in (tmp_path / "reports" / "growth.html").read_text()


@pytest.mark.slow
def test_python_examples_run(tmp_path):
    program = "\n".join(
        extract_code(page, "python")
        for page in ("docs/api.md", "docs/export.md", "docs/architecture.md")
    )
    assert "'plain'" in run_command(
        [sys.executable, "-c", program + "PROBLEM.make_dataset(0)"], tmp_path
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT_ROOT)))
def test_links_resolve(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [title.lower().replace(" ", "-") for title in titles]
