"""Shards, resources and the explanation, computed without running a job."""

import os
import time

import pytest

from dklab.study.config_parser import parse_config
from dklab.study.datasets import DatasetSummary
from dklab.study.explanation import describe_plan, get_dataset_summary
from dklab.study.job_fingerprints import compute_data_fingerprint
from dklab.study.plan import ExecutionSettings, StudyPlan, TableState
from dklab.study.resources import estimate_active_loop, estimate_fits
from dklab.utils.errors import InputError
from harness import make_small_table


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_small_table(40).to_csv("t.csv", index=False)


def test_thousands_of_fits_are_tens_of_jobs_and_only_gp_models_use_gpu():
    config = parse_config({"problems": ["hidden_regime"], "seeds": 500})
    plan = StudyPlan(config, execution=ExecutionSettings(device="cuda"))
    problem = plan.problems["hidden_regime"]
    shards = problem.list_shards()
    labels = [
        fit.label for shard in shards for fit in problem.list_fits(shard, DatasetSummary("", 1))
    ]
    assert len(shards) < 100 and len(labels) == len(set(labels)) == 6 * 500
    gpu_models = {shard.model for shard in shards if estimate_fits(plan, **vars(shard)).uses_gpu}
    assert gpu_models == {"gp", "deep_kernel"}


@pytest.mark.parametrize("fold_count", [2, 7, 50])
def test_shards_cover_each_fit_once_whatever_the_data_allow(fold_count):
    table = {"table": "t.csv", "target": "y", "seeds": [3, 4, 9]}
    plan = StudyPlan(
        parse_config({"problems": [table], "modes": ["smoke", "published", "teaching"]})
    )
    plan.tables[plan.config.problems[0].path] = TableState(100_000)
    problem = plan.problems["t"]
    summary = DatasetSummary("", 100, fold_count, fold_count, curve_sizes=[20])
    fits = [fit for shard in problem.list_shards() for fit in problem.list_fits(shard, summary)]
    assert min(problem.shard_counts.values()) > 1
    # Four models in the first mode, and the deep kernel again at the effort that the others share.
    expected_count = fold_count * (5 * 3 + 3)
    assert len(fits) == len({(fit.label, fit.mode) for fit in fits}) == expected_count


@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [({}, 5), ({"folds": 10}, 10), ({"sizes": [170]}, 10), ({"group": "g"}, 10)],
)
def test_learning_curve_has_fewer_folds_only_if_its_sizes_allow(tmp_path, settings, expected_count):
    rows = (f"{index % 20},{index * 7 % 31},{index**2 % 53}" for index in range(200))
    (path := tmp_path / "t.csv").write_text("\n".join(["g,x,y", *rows]))
    plan = StudyPlan(parse_config({"problems": [{"table": str(path), "target": "y", **settings}]}))
    problem = plan.problems["t"]
    summary = get_dataset_summary(plan, problem)
    splits = {fit.split for s in problem.list_shards() for fit in problem.list_fits(s, summary)}
    assert {split.fold for split in splits if not split.size} == set(range(10))
    assert {(split.fold, split.fold_count) for split in splits if split.size} == {
        (fold, expected_count) for fold in range(expected_count)
    }


def test_large_table_is_not_read_before_its_job(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(30_000_000)
    plan = StudyPlan(parse_config({"problems": [{"table": "t.csv", "target": "y"}]}))
    assert "t: not counted" in describe_plan(plan)


def test_digest_of_large_table_is_reused_until_file_changes(tmp_path):
    path = tmp_path / "t.csv"
    with path.open("wb") as file:
        file.truncate(60_000_000)
    previous = TableState.from_path(path)
    previous.digest = "known"
    assert TableState.from_path(path, previous).digest == "known"
    status = path.stat()
    time.sleep(0.02)
    with path.open("r+b") as file:
        file.write(b"x")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert TableState.from_path(path, previous).digest is None


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (
            {"problems": ["kink"], "seeds": 1000, "active": {"runs": 2000, "batch": 1}},
            "the limit is",
        ),
        ({"problems": ["kink"], "models": ["teacher_gp"]}, "no teacher feature"),
        ({"problems": [{"table": "t.csv", "target": "z"}]}, "'z'"),
        ({"models": [{"name": "m", "class": "sklearn.svm:SVRR"}], "problems": ["kink"]}, "SVRR"),
        (
            {"models": [{"name": "m", "class": "none.py:M"}], "problems": ["kink"]},
            "no file none.py",
        ),
    ],
)
def test_invalid_study_is_refused_before_any_job(study, message):
    with pytest.raises(InputError, match=message):
        describe_plan(StudyPlan(parse_config(study)))


def test_simulator_dataset_is_rebuilt_when_a_curve_size_changes(tmp_path):
    (tmp_path / "model.py").write_text("def solve(a):\n    return a\n")
    problem = {"simulator": f"{tmp_path}/model.py:solve", "inputs": {"a": [0, 1]}}
    plans = [
        StudyPlan(parse_config({"problems": [problem | {"sizes": [size, 64]}]}))
        for size in (16, 32, 16)
    ]
    first, changed, same = (compute_data_fingerprint(plan, *plan.problems) for plan in plans)
    assert changed != first == same


def test_calibration_loop_asks_time_for_each_target_and_its_test_runs(tmp_path):
    (tmp_path / "model.py").write_text("def solve(a):\n    return a\n")

    def estimate_seconds(goal, target_count, **active):
        simulator = {"simulator": "model.py:solve", "inputs": {"a": [0, 1]}, "sizes": [32]}
        simulator |= {"target": list("wxyz"[:target_count]), "observed": "o.csv", "seconds": 60}
        plan = StudyPlan(parse_config({"problems": [simulator], "active": {"goal": goal} | active}))
        return estimate_active_loop(plan, next(iter(plan.problems)), 0).seconds

    assert estimate_seconds("error", 4) == estimate_seconds("error", 2)
    assert estimate_seconds("calibrate", 4) > estimate_seconds("calibrate", 2)
    # Other goals draw their test runs from a design, which the rule `simulate` runs.
    for goal, expected_seconds in (("error", 0), ("calibrate", 50 * 60)):
        more, fewer = (estimate_seconds(goal, 2, test=count) for count in (70, 20))
        assert more - fewer == pytest.approx(expected_seconds)
