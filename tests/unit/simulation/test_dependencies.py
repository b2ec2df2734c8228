"""A run is repeated when something that it loaded changes, and only then."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from dklab.simulation.runner import SimulatorRunner
from dklab.simulation.store import compute_fingerprint
from dklab.utils.errors import InputError
from dklab.utils.paths import LIBRARY_ROOT
from simulator_harness import (
    STORE_DIRECTORY,
    make_spec,
    read_calls,
    run_values,
    write_file,
    write_simulator,
)


def assert_edit_repeats_run(spec, set_value):
    """`set_value(n)` changes a dependency so that the simulator returns n."""
    fingerprints = []
    for value, expected_call_count in [(1, 1), (2, 2), (3, 3), (1, 3)]:
        set_value(value)
        fingerprints.append(compute_fingerprint(spec, STORE_DIRECTORY))
        assert run_values(spec, 0)[0].result == value
        assert len(read_calls()) == expected_call_count
        assert compute_fingerprint(spec, STORE_DIRECTORY) == fingerprints[-1]
    assert len(set(fingerprints[:3])) == len(set(fingerprints[1:])) == 3


def write_value_simulator(statement, **settings):
    source = f"""
        import ctypes, importlib, runpy, subprocess, sys
        def f(a):
            log_call(a)
            namespace = dict(globals())
            exec({statement!r}, namespace)
            return namespace["VALUE"]
    """
    return write_simulator(source, **settings)


def set_library_version(monkeypatch, name, version):
    path = Path(f"site-{version}/{name}-{version}.dist-info/METADATA")
    write_file(path, f"Name: {name}\nVersion: {version}\n")
    monkeypatch.syspath_prepend(path.absolute().parents[1])


@pytest.mark.parametrize(
    ("statement", "filename"),
    [
        ("VALUE = importlib.import_module('plugin').VALUE", "plugin.py"),
        ("from package import *; VALUE = part.VALUE", "package/part.py"),
        ("sys.path.insert(0, 'lib'); from plugin import VALUE", "lib/plugin.py"),
        ("from editable import VALUE", "../elsewhere/editable/__init__.py"),
        ("VALUE = runpy.run_path('lib/script.py')['VALUE']", "lib/script.py"),
    ],
)
def test_edit_to_dynamically_loaded_module_repeats_run(statement, filename, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    monkeypatch.setenv("PYTHONPATH", str(Path("../elsewhere").resolve()))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    write_file("package/__init__.py", "__all__ = ['part']")

    def set_value(value):
        write_file(filename, f"VALUE = {value}")
        os.utime(filename, (0, 0))  # with an equal size and date, Python would trust a .pyc

    assert_edit_repeats_run(write_value_simulator(statement), set_value)


def test_edit_to_neighbor_of_symlink_target_repeats_run():
    source = "from helper import VALUE\ndef f(a): return log_call(a) or VALUE"
    write_simulator(source, simulator="real/sim.py:f")
    Path("sim.py").symlink_to("real/sim.py")
    assert_edit_repeats_run(make_spec(), lambda n: write_file("real/helper.py", f"VALUE = {n}"))


@pytest.mark.parametrize(
    ("statement", "filename", "options"),
    [
        ("import solver; VALUE = solver.VALUE", "solver.so", ["-shared", "-DEXTENSION"]),
        ("VALUE = ctypes.CDLL('./libsolver.so').main()", "libsolver.so", ["-shared"]),
        ("VALUE = subprocess.call(['./solver'])", "solver", []),
    ],
)
def test_recompiled_native_code_repeats_run(statement, filename, options):
    source = """
        #ifdef EXTENSION
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "solver"};
        PyMODINIT_FUNC PyInit_solver(void) {
            PyObject *module = PyModule_Create(&definition);
            PyModule_AddIntConstant(module, "VALUE", NUMBER);
            return module;
        }
        #endif
        int main(void) { return NUMBER; }
    """
    write_file("solver.c", source)
    command = ["cc", "-fPIC", f"-I{sysconfig.get_path('include')}", *options, "-o", filename]
    assert_edit_repeats_run(
        write_value_simulator(statement),
        lambda value: subprocess.check_call([*command, f"-DNUMBER={value}", "solver.c"]),
    )


def test_swapping_depends_files_repeats_run():
    source = "def f(a): return float(open('x/data.txt').read())"
    spec = write_simulator(source, depends=["x/data.txt", "y/data.txt"])
    for first, second in ["12", "21"]:
        write_file("x/data.txt", first)
        write_file("y/data.txt", second)
        assert run_values(spec, 0)[0].result == int(first)


def test_run_that_read_edited_depends_file_is_not_stored():
    spec = write_simulator("def f(a): return float(open('data.txt').read())", depends=["data.txt"])
    write_file("data.txt", "1")
    with SimulatorRunner(spec, STORE_DIRECTORY) as runner:
        write_file("data.txt", "2")
        with pytest.raises(InputError, match=r"data\.txt was edited while the study ran"):
            runner.run_points([{"a": 0.0}])
    write_file("data.txt", "1")
    assert run_values(spec, 0)[0].result == 1


def test_only_versions_of_loaded_libraries_repeat_run(monkeypatch):
    spec = write_value_simulator("import dklab, yaml; VALUE = 1")
    run_values(spec, 0)
    for name in ("filelock", "numpy", "scipy", "torch", "dklab"):
        set_library_version(monkeypatch, name, "99")
    run_values(spec, 0)
    assert len(read_calls()) == 1
    set_library_version(monkeypatch, "PyYAML", "99")
    run_values(spec, 0)
    assert len(read_calls()) == 2


def test_edit_to_dklab_repeats_no_run():
    spec = write_value_simulator("import dklab; VALUE = 1")
    shutil.copytree(LIBRARY_ROOT / "dklab", "edited/dklab")
    for path in Path("edited").rglob("*.py"):
        path.write_text(path.read_text() + "\nEDITED = True\n")
    run_values(spec, 0)
    program = f"""if True:
        from dklab import EDITED
        from dklab.simulation.runner import SimulatorRunner, SimulatorSpec
        problem = {{"simulator": "sim.py:f", "inputs": {{"a": [0, 1]}}, "sizes": [20]}}
        with SimulatorRunner(SimulatorSpec.from_config(problem), "{STORE_DIRECTORY}") as runner:
            runner.run_points([{{"a": 0.0}}, {{"a": 1.0}}])
    """
    subprocess.check_call(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": "edited"}
    )
    assert read_calls() == [[0], [1]]


def test_moved_project_keeps_runs_and_tracks_its_own_copies(monkeypatch, tmp_path):
    statement = "sys.path.insert(0, '../lib'); from plugin import VALUE"
    write_file("old/lib/plugin.py", "VALUE = 1")
    Path("old/project").mkdir()
    monkeypatch.chdir("old/project")
    spec = write_value_simulator(statement)
    (original_run,) = run_values(spec, 0)
    monkeypatch.chdir(shutil.copytree(tmp_path / "old", tmp_path / "new, moved") / "project")
    assert run_values(spec, 0) == [original_run]
    write_file("../lib/plugin.py", "VALUE = 2")
    assert run_values(spec, 0)[0].result == 2


def test_code_that_simulator_generates_is_no_dependency():
    source = """
        import pathlib, runpy
        def f(a):
            log_call(a)
            pathlib.Path("generated.py").write_text(f"VALUE = {a}")
            return runpy.run_path("generated.py")["VALUE"]
    """
    spec = write_simulator(source)
    assert run_values(spec, 1, 2) == run_values(spec, 1, 2)
    assert len(read_calls()) == 2


def test_fingerprint_writes_nothing_and_imports_no_heavy_library():
    write_file("sim.py", "raise SystemExit('must not be imported')")
    program = """if True:
        import sys
        from dklab.simulation.spec import SimulatorSpec
        from dklab.simulation.store import compute_fingerprint
        problem = {"simulator": "sim.py:f", "inputs": {"a": [0, 1]}, "sizes": [20]}
        compute_fingerprint(SimulatorSpec.from_config(problem), "runs")
        assert not {"scipy", "pandas", "torch"} & sys.modules.keys()
    """
    subprocess.check_call([sys.executable, "-c", program])
    assert list(Path().iterdir()) == [Path("sim.py")]


def test_job_planned_for_other_code_is_refused():
    fingerprint = compute_fingerprint(write_simulator("def f(a): return 1"), STORE_DIRECTORY)
    with pytest.raises(InputError, match="edited while the study ran"):
        SimulatorRunner(write_simulator("def f(a): return 2"), STORE_DIRECTORY, fingerprint)
