"""Storing, reusing and tabulating runs."""

import errno
import fcntl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from dklab.simulation.designs import Design
from dklab.simulation.runner import SimulatorRunner
from dklab.simulation.runs import read_runs, write_runs
from dklab.simulation.tables import collect_runs, gather_dataset, list_errors, write_runs_csv
from dklab.utils.errors import InputError
from simulator_harness import (
    STORE_DIRECTORY,
    make_spec,
    read_calls,
    run_design,
    run_values,
    write_simulator,
)

RANDOM_SIMULATOR = "import random\ndef f(a): return log_call(a) or random.random()"


def read_runs_csv(spec, study_runs=()):
    write_runs_csv(spec, STORE_DIRECTORY, "runs.csv", study_runs)
    return pd.read_csv("runs.csv")


@pytest.mark.parametrize("kind", ["sobol", "halton", "random"])
def test_design_point_is_independent_of_shard(kind):
    space = make_spec(inputs={"a": [-3, 7], "b": [0.1, 0.3]}).space
    points = Design(kind, 2).make_points(space, range(70))
    for indices in ([0], [5, 1], range(30, 34)):
        assert Design(kind, 2).make_points(space, indices) == [points[index] for index in indices]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": {"a": [1, 1]}}, "range of input 'a'"),
        ({"inputs": {"a": [0, float("inf")]}}, "range of input 'a'"),
        ({"sizes": [5, 19]}, "is 19; it must be 20 or more"),
    ],
)
def test_invalid_spec_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_spec(**settings)


def test_larger_size_runs_only_new_points():
    runs = run_design(write_simulator(RANDOM_SIMULATOR))
    assert run_design(make_spec(sizes=[23]))[:20] == runs
    assert len(read_calls()) == 23
    write_runs("first.jsonl", runs[:7])
    write_runs("second.jsonl", runs[7:])
    assert read_runs(["first.jsonl", "second.jsonl"]) == runs


def test_force_replaces_run_in_dataset_and_keeps_both():
    spec = write_simulator(RANDOM_SIMULATOR)
    (first,), (second,) = run_values(spec, 1), run_values(spec, 1, force=True)
    assert first.result != second.result and run_values(spec, 1) == [second]
    assert read_runs_csv(spec)["f"].tolist() == [first.result, second.result]


def test_repeated_failure_is_retried_and_leaves_dataset_unchanged():
    source = """
        import os, random
        def f(a):
            log_call(a)
            if a > 31 / 32 and not os.path.exists("fixed"):
                raise ValueError(random.random())
            return random.random()
    """
    spec = write_simulator(source, sizes=[32])
    first, second = (gather_dataset(spec, run_design(spec)) for _ in range(2))
    np.testing.assert_equal(vars(first), vars(second))
    assert first.X.shape == (31, 1) and len(read_calls()) == 33
    assert read_runs_csv(spec)["status"].value_counts().to_dict() == {"ok": 31, "failed": 1}
    Path("fixed").touch()
    assert len(gather_dataset(spec, run_design(spec)).y) == 32 and len(read_calls()) == 34
    assert read_runs_csv(spec)["status"].tolist() == ["ok"] * 32


def test_nan_fails_only_its_own_target():
    source = """
        import random
        def f(a):
            log_call(a)
            return {"y": random.random(), "z": float("nan"), "message": "converged"}
    """
    y_spec, z_spec = write_simulator(source, target="y"), make_spec(target="z")
    (y_run,) = run_values(y_spec, 1)
    assert y_run.error is None
    assert list_errors(run_values(z_spec, 1), "z") == ["returned nan for 'z', not a finite number"]
    assert len(read_calls()) == 2
    assert run_values(y_spec, 1)[0].get_value("y") == y_run.get_value("y")


def test_unknown_target_is_refused_without_repeating_runs():
    spec = write_simulator("def f(a): return log_call(a) or {'y': a}")
    for _ in range(2):
        with pytest.raises(InputError, match=r"returns \['y'\]"):
            gather_dataset(spec, run_design(spec))
    assert len(read_calls()) == 20


def test_too_many_failures_are_refused_with_first_cause():
    spec = write_simulator("def f(a): return 1 / 0")
    with pytest.raises(InputError, match=r"20 of 20 runs failed.*a=0\..*ZeroDivisionError"):
        gather_dataset(spec, run_design(spec))
    assert list(read_runs_csv(spec)) == ["a", "f", "status", "error", "seconds"]


def test_csv_keeps_study_order_colliding_names_and_text():
    source = "def f(error): return {'f': error, 'error': 2, 'status': '=1+1', 'path': (1, 2)}"
    spec = write_simulator(source, inputs={"error": [0, 1]})
    runs = run_design(spec)[::-1]
    table = read_runs_csv(spec, runs)
    assert table["input_error"].tolist() == table["f"].tolist() == [r.point["error"] for r in runs]
    assert table.loc[0, "output_error":"status"].tolist() == [2, "'=1+1", "[1.0, 2.0]", "ok"]
    assert table["error"].isna().all() and (table["seconds"] > 0).all()


def test_concurrent_jobs_run_each_point_once():
    spec = write_simulator("import time\ndef f(a): return log_call(a) or time.sleep(0.02) or a")
    with ThreadPoolExecutor() as pool:
        first, second, third = pool.map(run_design, [spec] * 3)
    assert first == second == third and len(read_calls()) == 20


def test_store_works_without_file_locks(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    spec = write_simulator(RANDOM_SIMULATOR)
    assert run_values(spec, 1) == run_values(spec, 1)


def test_truncated_record_is_repeated_once():
    spec = write_simulator(RANDOM_SIMULATOR)
    run_values(spec, 1)
    (path,) = STORE_DIRECTORY.glob("*/points/*")
    path.write_bytes(path.read_bytes()[:-9])
    assert run_values(spec, 1) == run_values(spec, 1) and len(read_calls()) == 2


def test_narrowing_keeps_qualifying_runs_and_leaves_earlier_ranges_alone():
    inputs = {"a": [0, 1], "b": {"values": ["x", "y", "z"]}}
    source = "def f(a, b): return log_call(a) or a"
    wide_runs = run_design(write_simulator(source, inputs=inputs, sizes=[32]))
    runs = wide_runs
    for settings, is_kept in [
        ({"inputs": inputs | {"a": [0.2, 0.9]}}, lambda a, b: 0.2 <= a <= 0.9),
        (
            {"inputs": {"a": [0.2, 0.8], "b": {"values": ["z", "x"]}}},
            lambda a, b: a <= 0.8 and b != "y",
        ),
    ]:
        kept_runs, call_count = [run for run in runs if is_kept(**run.point)], len(read_calls())
        runs = run_design(make_spec(**settings, sizes=[32]))
        assert runs[: len(kept_runs)] == kept_runs and all(is_kept(**run.point) for run in runs)
        assert len(read_calls()) - call_count == 32 - len(kept_runs) < 20
        assert run_design(make_spec(**settings, sizes=[32])) == runs
    assert run_design(make_spec(inputs=inputs, sizes=[32])) == wide_runs


def test_narrow_design_that_ran_first_keeps_its_points():
    runs = run_design(write_simulator(RANDOM_SIMULATOR, inputs={"a": [0, 0.5]}))
    run_design(make_spec())
    assert run_design(make_spec(inputs={"a": [0, 0.5]})) == runs


def test_earlier_runs_csv_replaces_runs_and_names_rows():
    source = "def f(a, n): return log_call(a) or n / (a < 0.9)"
    inputs = {"a": {"range": [0.01, 1], "scale": "log"}, "n": {"range": [1, 9], "type": "integer"}}
    spec = write_simulator(source, inputs=inputs, sizes=[50])
    failure_count = (read_runs_csv(spec, run_design(spec))["status"] == "failed").sum()
    Path("runs.csv").rename("earlier.csv")
    with Path("earlier.csv").open("a") as file:
        file.write("0.5,2,77,ok,,\n0.5,2,78,ok,,\n5,2,1,ok,,\n0.5,2.5,1,ok,,\n")

    spec = write_simulator(
        source + " # edited", inputs=inputs, sizes=[53], initial_runs="earlier.csv"
    )
    runs = run_design(spec)
    assert failure_count and len(read_calls()) == 50 + 3 + failure_count
    data, table = gather_dataset(spec, runs), read_runs_csv(spec, collect_runs(spec, runs))
    assert len(table) == 55 and data.y[-2:].tolist() == [77, 78] and "2 more" in data.notes[0]
    assert table["f"][data.row_numbers - 1].tolist() == data.y.tolist()


def test_initial_runs_without_input_are_refused():
    Path("earlier.csv").write_text("b,f\n1,2\n")
    with pytest.raises(InputError, match=r"initial_runs='earlier.csv'.*lacks an input"):
        run_design(write_simulator(RANDOM_SIMULATOR, initial_runs="earlier.csv"))


def test_job_threads_run_points_concurrently():
    source = """
        import os, pathlib, time
        def f(a):
            pathlib.Path(f"{a}.started").touch()
            while len(list(pathlib.Path().glob("*.started"))) < 3:
                time.sleep(0.01)
            return a + int(os.environ["OMP_NUM_THREADS"])
    """
    spec = write_simulator(source, threads=2, timeout=60)
    with SimulatorRunner(spec, STORE_DIRECTORY, thread_count=6) as runner:
        runs = runner.run_points([{"a": float(a)} for a in range(5)])
    assert [run.result for run in runs] == [2, 3, 4, 5, 6]
