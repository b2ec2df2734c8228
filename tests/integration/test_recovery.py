"""A study survives failures, interruptions and other runs."""

import os
import pty
import signal
import subprocess
import sys
import termios

import pytest

from dklab import load
from harness import (
    DKLAB,
    assert_same_scores,
    list_cached_fits,
    make_small_table,
    read_metrics,
    run_dklab,
    wait_until,
    write_study,
)

# A fit waits while the cache has as many entries as the file "hold" says. With the file "full",
# the disk fills up after two fits.
GATED_MODEL = """import glob, os, resource, time
from sklearn.linear_model import BayesianRidge

def count_fits():
    return len(glob.glob("results/cache/fits/*.npz"))

class Model(BayesianRidge):
    def fit(self, X, y):
        if os.path.exists("full") and count_fits() == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
        while os.path.exists("hold") and count_fits() >= int(open("hold").read() or 0):
            open("waiting", "w").close()
            time.sleep(0.02)
        return super().fit(X, y)
"""
STUDY = {
    "problems": ["pure_noise"],
    "models": [{"name": "own", "class": "own.py:Model"}],
    "seeds": 4,
}
RUN = ["run", "study.yaml", "--cores", "1"]
RUN_METRICS = ["run", "study.yaml", "all_metrics", "--cores", "1"]


def start_dklab(directory, arguments=RUN_METRICS):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*DKLAB, *arguments], cwd=directory, start_new_session=True, **pipes)


def start_and_hold(directory, fit_count, arguments=RUN_METRICS):
    """Start the study, and return when it has `fit_count` fits and is inside the next."""
    (directory / "waiting").unlink(missing_ok=True)
    (directory / "hold").write_text(str(fit_count))
    process = start_dklab(directory, arguments)
    wait_until(lambda: (directory / "waiting").exists() or process.poll() is not None)
    assert process.poll() is None, process.communicate()[0]
    return process


def write_gated_study(directory):
    write_study(directory, **STUDY)
    (directory / "own.py").write_text(GATED_MODEL)
    return directory


@pytest.fixture(scope="module")
def expected_metrics(tmp_path_factory):
    directory = write_gated_study(tmp_path_factory.mktemp("uninterrupted"))
    run_dklab(directory, *RUN_METRICS)
    return read_metrics(directory)


@pytest.fixture
def directory(tmp_path):
    return write_gated_study(tmp_path)


def test_interrupted_and_killed_runs_resume(directory, expected_metrics):
    kept = {}
    # The last signal reaches Snakemake alone, and its job must end too, or the pipe stays open.
    stops = [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGKILL)]
    for fit_count, (send_signal, signal_number) in enumerate(stops, 1):
        process = start_and_hold(directory, fit_count)
        send_signal(process.pid, signal_number)
        assert "Traceback" not in process.communicate(timeout=60)[0]
        assert process.returncode != 0
        assert kept.items() < list_cached_fits(directory).items()
        kept = list_cached_fits(directory)
    (directory / "hold").unlink()
    assert "Freed 0.0 MB in 0 files" in run_dklab(directory, "clean")
    assert "1 to fit or simulate, 3 cached" in run_dklab(directory, *RUN_METRICS)
    assert kept.items() < list_cached_fits(directory).items()
    assert_same_scores(read_metrics(directory), expected_metrics)


def test_full_disk_loses_no_fit(directory, expected_metrics):
    """A limit on the size of files fails a write half way, as a full disk does."""
    (directory / "full").touch()
    assert "File too large" in run_dklab(directory, *RUN_METRICS, status=1)
    kept = list_cached_fits(directory)
    (directory / "full").unlink()
    assert "2 to fit or simulate, 2 cached" in run_dklab(directory, *RUN_METRICS)
    assert kept and kept.items() <= list_cached_fits(directory).items()
    assert_same_scores(read_metrics(directory), expected_metrics)


def test_second_run_says_why_it_waits(directory, expected_metrics):
    first = start_and_hold(directory, 1)
    second = start_dklab(directory)
    assert any("Waiting for another dklab run" in line for line in second.stdout)
    (directory / "hold").write_text("9")
    first.communicate(timeout=120)
    assert "Nothing to be done" in second.stdout.read()
    assert first.returncode == second.wait() == 0
    assert_same_scores(read_metrics(directory), expected_metrics)


def test_failing_fit_is_reported_and_stops_no_other(tmp_path):
    """Every run of the simulator fails, so it has no model to save."""
    make_small_table().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "sim.py").write_text("def f(a):\n    return 1 / 0\n")
    simulator = {"simulator": "sim.py:f", "inputs": {"a": [0, 1]}, "sizes": [20], "seconds": 0.01}
    write_study(
        tmp_path,
        problems=[{"table": "t.csv", "target": "y"}, simulator],
        models=["gp", "deep_kernel"],
        modes=["smoke"],
        seeds=1,
        folds=2,
        model_settings={"deep_kernel": {"sampling": False, "learning_rate": 1000}},
    )
    output = run_dklab(tmp_path, *RUN, status=1)
    assert "learning_rate" in output and "No model was saved for f" in output
    statuses = read_metrics(tmp_path).groupby(["problem", "model"])["status"].agg(set)
    assert statuses["t", "gp"] == {"ok"} and "failed" in statuses["t", "deep_kernel"]
    page = (tmp_path / "reports" / "t.html").read_text()
    assert "no verdict" in page and "learning_rate" in page and "ZeroDivisionError" in page
    model = load(tmp_path / "results/t/models/t.safetensors")
    assert type(model.estimator).__name__ == "GPRegressor"
    assert "failed last time" in run_dklab(tmp_path, *RUN, "-n")


@pytest.mark.slow
def test_failing_simulator_runs_are_named_and_retried(tmp_path):
    (tmp_path / "sim.py").write_text(
        "import os\n"
        "never_closed = open('calls.txt', 'a')\n"
        "def f(a):\n"
        "    print(a, file=never_closed)\n"
        "    if os.path.exists('fixed') or 1 / 32 < a < 31 / 32:\n"
        "        return {'y': a * a, 'z': a}\n"
        "    return 1 / 0 if a < 0.5 else float('nan')\n"
    )
    simulator = {"simulator": "sim.py:f", "inputs": {"a": [0, 1]}, "sizes": [32], "seconds": 0.01}
    problems = [simulator | {"target": ["y", "z"]}]
    write_study(tmp_path, problems=problems, models=["rbf_gp"], seeds=1, folds=2)

    def count_runs():
        return len((tmp_path / "calls.txt").read_text().split())

    output = run_dklab(tmp_path, *RUN, status=1)
    assert "a=0.0" in output and "ZeroDivisionError" in output and "returned nan" in output
    assert read_metrics(tmp_path)["n_train"].tolist() == [15] * 4
    fits = list_cached_fits(tmp_path)
    assert "failed last time: 2 × simulator" in run_dklab(tmp_path, *RUN_METRICS, status=1)
    assert count_runs() == 34 and list_cached_fits(tmp_path) == fits
    (tmp_path / "fixed").touch()
    run_dklab(tmp_path, *RUN_METRICS)
    assert count_runs() == 36 and read_metrics(tmp_path)["n_train"].tolist() == [16] * 4


@pytest.mark.slow
def test_other_targets_and_files_keep_a_model_each(tmp_path):
    for seed, name in enumerate(["east", "west"]):
        (tmp_path / name).mkdir()
        make_small_table(seed=seed).to_csv(tmp_path / name / "data.csv", index=False)
    options = ["--models", "boosting", "--folds", "2", "--seeds", "1"]
    processes = [
        start_dklab(tmp_path, ["compare", "east/data.csv", "--target", target, *options])
        for target in "ya"
    ]
    for process in processes:
        output = process.communicate(timeout=1500)[0]
        assert process.returncode == 0, output
    paths = [tmp_path / f"results/{name}/models/data.safetensors" for name in ("data", "data-2")]
    assert sorted(load(path).feature_names_in_ for path in paths) == [["a", "b"], ["b", "y"]]

    compare = "compare", "west/data.csv", "--target", "y", *options
    assert "another file" in run_dklab(tmp_path, *compare, "--name", "data", status=2)
    (tmp_path / "reports/data-3.html").write_text("mine")
    assert "Study data-4:" in run_dklab(tmp_path, *compare, "-n")


@pytest.mark.slow
def test_simulators_keep_their_own_helpers_and_may_change_directory(tmp_path):
    problems = []
    for name, slope in {"up": 5, "down": -5}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"SLOPE = {slope}")
        program = "import os, helper\ndef f(a):\n    os.chdir('/')\n    return helper.SLOPE * a"
        (tmp_path / name / "sim.py").write_text(program)
        simulator = {"simulator": f"{name}/sim.py:f", "inputs": {"a": [0, 1]}, "sizes": [20]}
        problems.append(simulator | {"name": name, "seconds": 0.01})
    write_study(tmp_path, problems=problems, models=["gp"], seeds=1, folds=2)
    run_dklab(tmp_path, "run", "study.yaml", "all_models")
    models = (load(tmp_path / f"results/t/models/{name}.safetensors") for name in ("up", "down"))
    assert [model.gradient([[0.5]]).item() for model in models] == pytest.approx([5, -5], abs=0.01)


def test_fit_shows_progress_on_terminal_and_stops_cleanly():
    program = """
import numpy as np, dklab, sklearn.exceptions
model, X = dklab.DeepKernelRegressor("thorough"), np.random.rand(300, 2)
try:
    model.fit(X, X[:, 0])
except KeyboardInterrupt:
    try:
        model.predict(X)
    except sklearn.exceptions.NotFittedError:
        print("not fitted")
"""
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    process = subprocess.Popen(
        [sys.executable, "-c", program], stderr=terminal, stdout=subprocess.PIPE
    )
    os.close(terminal)
    shown = b""
    while b"sharp:" not in shown:
        shown += os.read(controller, 1000)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20)[0] == b"not fitted\n"
    os.close(controller)
