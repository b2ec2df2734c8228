"""A simulator that is an external program."""

import json
import sys
from pathlib import Path

import pytest

from dklab.simulation.spec import SimulatorSpec
from dklab.study.config_parser import parse_config
from dklab.utils.errors import InputError
from simulator_harness import read_calls, run_values, write_file

PROBLEM = {"inputs": {"a": [0, 1]}, "sizes": [20]}


def make_command_spec(*command, **settings):
    return SimulatorSpec.from_config(PROBLEM | {"command": command} | settings)


def write_program(source):
    write_file("solver", f"#!/bin/sh\n{source}\n")
    Path("solver").chmod(0o755)


def test_arguments_reach_program_unchanged(capfd):
    source = """
        import json, sys
        print("iteration 1")
        print(json.dumps({"y": 1, "arguments": json.dumps(sys.argv[1:])}), end="\\n\\n")
    """
    write_file("model.py", source)
    arguments = ["--a={a},{a}", "$HOME; {b} *"]
    (run,) = run_values(make_command_spec(sys.executable, "model.py", *arguments), 1 / 3)
    assert json.loads(run.result["arguments"]) == [f"--a={1 / 3},{1 / 3}", "$HOME; {b} *"]
    assert "iteration 1" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("echo 5; exit 3", "exited with status 3"),
        ("kill -9 $$", "was killed by signal 9"),
        ("sleep 60", "exceeded timeout=1 seconds"),
        ("echo 5; echo done; exit", "printed 'done' as its last line"),
        ("echo NaN; exit", "returned nan"),
        ("exit", "printed '' as its last line"),
    ],
)
def test_failure_costs_one_run(statement, cause):
    write_program(f'if [ "$1" = 2.0 ]; then {statement}; fi; echo " $1"')
    runs = run_values(make_command_spec("./solver", "{a}", timeout=1), 1, 2, 3)
    assert [run.result for run in runs] == [1, None, 3] and cause in runs[1].error


@pytest.mark.parametrize("command", [["./solver"], ["sh", "model.sh"]])
def test_code_and_arguments_identify_runs_but_output_files_do_not(command):
    def run_version(value, *arguments):
        write_program(source := f'echo "[$1]" >>"$2"; echo {value}')
        write_file("model.sh", source)
        return run_values(make_command_spec(*command, "{a}", "calls.txt", *arguments), 0)[0].result

    assert [run_version(1), run_version(1), run_version(2), run_version(2, "-v")] == [1, 1, 2, 2]
    assert len(read_calls()) == 3


def test_config_names_problem_after_program_and_keeps_arguments_as_text():
    write_program("")
    study = parse_config({"problems": [PROBLEM | {"command": ["./solver", 5, "1e-3", "{a}"]}]})
    (problem,) = study.problems
    assert (problem.name, problem.spec.command) == ("solver", ("./solver", "5", "1e-3", "{a}"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["./missing", "{a}"]}, "'./missing' of `command` is missing"),
        ({"command": ["echo", "{aa}"]}, "would never see input 'a'"),
        ({"command": ["echo", {"a": None}]}, "Quote a placeholder"),
        ({"command": "echo {a}"}, "Give a list of arguments"),
        ({"command": ["echo", "{a}"], "simulator": "sim.py:f"}, "either `simulator` or `command`"),
        ({}, "either `simulator` or `command`"),
    ],
)
def test_invalid_command_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        parse_config({"problems": [PROBLEM | settings]})
