"""Studies with several targets, and studies that choose their own runs."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from dklab import load
from harness import DKLAB, make_small_table, run_dklab, write_study


def test_each_target_gets_verdict_and_is_excluded_from_inputs(tmp_path):
    make_small_table().assign(z=lambda t: t["a"] * t["b"]).to_csv(tmp_path / "t.csv", index=False)
    options = "--mode", "smoke", "--folds", 2, "--seeds", 1, "--models", "gp", "deep_kernel"
    run_dklab(tmp_path, "compare", "t.csv", "--target", "y", "--target", "z", *options)
    assert pd.read_csv(tmp_path / "results/t/verdicts.csv")["problem"].tolist() == ["t-y", "t-z"]
    assert load(tmp_path / "results/t/models/t-z.safetensors").feature_names_in_ == ["a", "b"]


@pytest.mark.slow
def test_extending_active_study_repeats_no_run(tmp_path):
    (tmp_path / "sim.py").write_text(
        "def f(a, b):\n"
        "    print(a, b, file=open('calls.txt', 'a'))\n"
        "    return {'bowl': (a - 13) ** 2 / 25 + b * b, 'other': a}\n"
    )
    ranges = {"a": [10, 20], "b": [-1, 1]}
    simulator = {
        "simulator": "sim.py:f",
        "inputs": ranges,
        "sizes": [20],
        "target": "bowl",
        "folds": 2,
    }
    loop = {"start": 12, "batch": 2, "runs": 14, "test": 5, "goal": "minimize"}
    write_study(tmp_path, problems=[simulator], models=["gp"], seeds=1, active=loop)
    run_dklab(tmp_path, "run", "study.yaml")
    write_study(tmp_path, problems=[simulator], models=["gp"], seeds=1, active=loop | {"runs": 16})
    run_dklab(tmp_path, "run", "study.yaml")
    assert len((tmp_path / "calls.txt").read_text().splitlines()) == 32 + 5 + 4
    best = pd.read_csv(tmp_path / "results/t/active.csv").set_index(["design", "runs"])["best"]
    assert best["chosen", 16] < best["sobol", 32]
    page = (tmp_path / "reports/t.html").read_text()
    assert "Choosing the runs" in page and f"found is {best['chosen', 16]:.6g}, at a=" in page
    observed_targets = load(tmp_path / "results/t/models/f.safetensors").history.targets
    assert len(observed_targets) == 32 + 5 + 4

    command = [*DKLAB, "suggest", "results/t/models/f.safetensors", "--count", "4", "--maximize"]
    points = pd.read_csv(io.BytesIO(subprocess.check_output(command, cwd=tmp_path)))
    assert points.shape == (4, 5) and points["a"].max() == 20 and points["b"].abs().max() <= 1


@pytest.mark.slow
def test_upgraded_project_retries_only_its_failed_runs(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "data/runs/v1/project.tar.xz") as archive:
        archive.extractall(tmp_path)
    legacy_calls = (tmp_path / "calls.txt").read_text().splitlines()
    (tmp_path / "calls.txt").unlink()
    run_dklab(tmp_path, "clean")
    assert "no convergence" in run_dklab(tmp_path, "run", "study.yaml", status=1)
    runs = pd.read_csv(tmp_path / "results/old/solve/runs.csv")
    calls = [json.loads(line) for line in (tmp_path / "calls.txt").read_text().splitlines()]
    assert sorted(calls) == sorted(runs.query("status == 'failed'")[["a", "b"]].to_numpy().tolist())
    assert len(runs) == len(legacy_calls) and all(16.5 < a < 17.3 for a, _ in calls)
