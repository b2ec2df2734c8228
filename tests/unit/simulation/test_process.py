"""Whatever a simulator does to its process costs at most one run."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dklab.simulation.runner import SimulatorRunner
from dklab.utils.errors import InputError
from harness import wait_until
from simulator_harness import (
    STORE_DIRECTORY,
    make_spec,
    read_calls,
    run_values,
    write_file,
    write_simulator,
)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError: division by zero"),
        ("sys.exit(4)", "raised SystemExit: 4"),
        ("ctypes.CDLL(None).exit(0)", "exit status 0"),
        ("ctypes.string_at(0)", "signal 11"),
        ("os.fork() and os.abort(); time.sleep(60)", "signal 6"),
        ("ctypes.PyDLL(None).sleep(60)", "exceeded timeout=1.5 seconds"),
        ("return float('inf')", "returned inf"),
        ("return 'text'", "returned 'text'"),
        ("return None", "returned None"),
        ("input()", "raised EOFError"),
    ],
)
def test_failure_costs_one_run(statement, cause):
    source = f"""
        import ctypes, os, resource, sys, time
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def f(a):
            if a == 2:
                {statement}
            return a
    """
    runs = run_values(write_simulator(source, timeout=1.5), 1, 2, 3)
    assert [run.result for run in runs] == [1, None, 3]
    assert runs[1].point == {"a": 2} and cause in runs[1].error


def test_worker_is_reused_and_isolated():
    runs = run_values(write_simulator("import os\ndef f(a): return os.getpid()"), 1, 2, 3)
    (pid,) = {int(run.result) for run in runs}
    assert pid != os.getpid() and has_exited(pid)


def test_timeout_kills_child_processes():
    source = """
        import subprocess
        def f(a):
            child = subprocess.Popen(["sleep", "60"])
            log_call(child.pid)
            child.wait()
    """
    run_values(write_simulator(source, timeout=1), 1)
    wait_until(lambda: has_exited(read_calls()[0][0]), timeout=20)


def test_killing_job_ends_worker_and_releases_point():
    source = """
        import os, time
        def f(a):
            if not os.path.exists("calls.txt"):
                log_call(os.getpid())
                time.sleep(60)
            return a
    """
    spec = write_simulator(source)
    program = "from simulator_harness import *; run_values(make_spec(), 1)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", program], env=environment) as job:
        wait_until(read_calls, timeout=60)
        job.kill()
    wait_until(lambda: has_exited(read_calls()[0][0]), timeout=20)
    assert run_values(spec, 1)[0].result == 1


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_process_pool_runs_own_function_and_records_its_imports(start_method):
    source = f"""
        from concurrent.futures import ProcessPoolExecutor
        from importlib import import_module
        from multiprocessing import get_context
        def scale(a):
            return a * import_module("plugin").FACTOR
        def f(a):
            with ProcessPoolExecutor(1, get_context({start_method!r})) as pool:
                return sum(pool.map(scale, [a, 1]))
    """
    spec = write_simulator(source, simulator="code/my-model.py:f")
    for factor in (2, 3):
        write_file("code/plugin.py", f"FACTOR = {factor}")
        assert run_values(spec, 4)[0].result == 5 * factor


def test_each_run_starts_in_directory_that_import_selected():
    source = """
        import os
        os.chdir(os.path.dirname(__file__))
        def f(a):
            value = float(open("value.txt").read())
            os.chdir("/")
            return a * value
    """
    write_file("code/value.txt", "7")
    spec = write_simulator(source, simulator="code/sim.py:f")
    assert [run.result for run in run_values(spec, 1, 2)] == [7, 14]


def test_printing_and_unclosed_files_are_preserved(capfd):
    source = """
        file = open("output.txt", "w")
        def f(a):
            print("iteration 1", end="")
            file.write("kept")
            return a
        if __name__ == "__main__":
            raise SystemExit
    """
    assert run_values(write_simulator(source), 1)[0].result == 1
    assert Path("output.txt").read_text() == "kept" and "iteration 1" in capfd.readouterr().out


@pytest.mark.parametrize("filename", ["json.py", "model.v2.py"])
def test_file_with_unimportable_name_runs(filename):
    spec = write_simulator("def f(a): return a", simulator=f"{filename}:f")
    assert run_values(spec, 3)[0].result == 3


def test_array_scalars_become_numbers():
    source = """
        import numpy as np
        def f(a):
            return [np.float32(1), np.array([[2]]), {"f": np.int8(3), "path": np.ones(2)}][int(a)]
    """
    results = [run.result for run in run_values(write_simulator(source), 0, 1, 2)]
    assert results == [1, 2, {"f": 3, "path": [1, 1]}]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "importing sim.py raised ModuleNotFoundError"),
        ("import os; os._exit(3)", "importing sim.py ended its process with exit status 3"),
        ("def ff(a): pass", "Did you mean 'ff'?"),
    ],
)
def test_import_failure_fails_all_runs_after_one_attempt(source, cause):
    write_file("sim.py", f"print([], file=open('calls.txt', 'a'), flush=True)\n{source}")
    assert all(cause in run.error for run in run_values(make_spec(), 1, 2, 3))
    assert len(read_calls()) == 1


def test_edit_after_job_starts_is_refused():
    with SimulatorRunner(write_simulator("def f(a): return 1"), STORE_DIRECTORY) as runner:
        write_simulator("def f(a): return 2")
        with pytest.raises(InputError, match="edited while the study ran"):
            runner.run_points([{"a": 1.0}])
    assert run_values(write_simulator("def f(a): return 1"), 1)[0].result == 1
