from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from dklab.analysis.active_learning import ActiveConfig
from dklab.analysis.calibration.observations import read_observations
from dklab.simulation.runner import SimulatorRunner
from dklab.simulation.sources import FormulaSource, SimulatorSource
from simulator_harness import (
    STORE_DIRECTORY,
    make_spec,
    read_calls,
    run_loop,
    run_simulator_loop,
    write_file,
    write_simulator,
)

SETTINGS = {"start": 6, "batch": 3, "runs": 10, "test": 5}
CALL_COUNT = 2 * 10 + 5 + 4  # Sobol, test and chosen runs


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = """
        import importlib
        def f(a, b):
            log_call(a, b)
            return importlib.import_module("plugin").compute(a, b)
    """
    write_file("plugin.py", "compute = lambda a, b: a * b")
    return write_simulator(source, inputs={"a": [2, 3], "b": [-1, 1]})


def make_formula_source(noise_std):
    def compute_truth(X):
        return np.square(X - 2.3).sum(1)

    X_test = np.random.default_rng(0).uniform(2, 3, (50, 2))
    bounds = [(2, 3), (2, 3)]
    return FormulaSource("ab", bounds, compute_truth, noise_std, X_test, compute_truth(X_test))


def test_rounds_cover_loop_and_sobol_baseline(spec):
    results = run_simulator_loop(spec, SETTINGS)
    assert [(result.design, result.run_count) for result in results] == [
        *(("sobol", count) for count in (6, 10, 20)),
        *(("chosen", count) for count in (6, 9, 10)),
    ]
    assert len(read_calls()) == CALL_COUNT and results[-1].rmse < results[0].rmse
    assert all(2 <= a <= 3 and -1 <= b <= 1 for a, b in read_calls())


def test_other_model_reuses_stored_choices_unless_forced(spec):
    first = run_simulator_loop(spec, SETTINGS)
    second = run_simulator_loop(spec, SETTINGS, lengthscale=0.1)
    assert len(read_calls()) == CALL_COUNT and first[-1].rmse != second[-1].rmse
    run_simulator_loop(spec, SETTINGS, lengthscale=0.1, force=True)
    assert len(read_calls()) > CALL_COUNT


def test_longer_loop_completes_partial_round(spec):
    run_simulator_loop(spec, SETTINGS)
    run_simulator_loop(spec, SETTINGS | {"runs": 13}, lengthscale=0.1)
    assert len(read_calls()) == 2 * 13 + 5 + 7


@pytest.mark.parametrize("change", ["goal", "effort", "dependency"])
def test_changed_question_chooses_again(spec, change):
    run_simulator_loop(spec, SETTINGS)
    first_calls = read_calls()
    Path("calls.txt").unlink()
    if change == "dependency":
        write_file("plugin.py", "compute = lambda a, b: a - b")
    settings = SETTINGS | {"goal": "minimize"} if change == "goal" else SETTINGS
    effort = "thorough" if change == "effort" else "quick"
    run_simulator_loop(spec, settings, effort, lengthscale=0.1)
    assert any(call not in first_calls for call in read_calls())


def test_repeated_failures_cause_no_refit_and_no_new_point(spec):
    write_file("plugin.py", "compute = lambda a, b: a * b / (a < 2.8)")
    cache = {}

    def load_or_compute(key, compute):
        return cache[key] if key in cache else cache.setdefault(key, compute())

    first = run_simulator_loop(spec, SETTINGS, load_or_compute=load_or_compute)
    cache_size, failing_calls = len(cache), [call for call in read_calls() if call[0] >= 2.8]
    assert run_simulator_loop(spec, SETTINGS, load_or_compute=load_or_compute) == first
    assert len(cache) == cache_size
    assert failing_calls and read_calls()[CALL_COUNT:] == failing_calls


def test_round_without_enough_runs_reports_error(spec):
    write_file("plugin.py", "compute = lambda a, b: 1 / 0")
    results = run_simulator_loop(spec, SETTINGS)
    assert all("runs failed" in result.error and np.isnan(result.rmse) for result in results)


def test_only_fatal_exception_leaves_loop():
    source, config = make_formula_source(noise_std=0), ActiveConfig.from_mapping(SETTINGS)
    load_or_compute = Mock(side_effect=RuntimeError("out of memory"))
    assert (
        run_loop(source, config, load_or_compute=load_or_compute)[0].error
        == "RuntimeError: out of memory"
    )
    with pytest.raises(RuntimeError):
        run_loop(source, config, load_or_compute=load_or_compute, is_fatal=lambda error: True)


def test_formula_loop_is_reproducible_and_beats_sobol_at_minimizing():
    config = ActiveConfig(start=8, batch=4, runs=24, goal="minimize")
    results = run_loop(make_formula_source(noise_std=1e-5), config)
    assert results == run_loop(make_formula_source(noise_std=1e-5), config)
    best = {(result.design, result.run_count): result.best for result in results}
    assert best["chosen", 24] < best["sobol", 24]


def test_loop_on_finite_space_stops_when_every_point_is_run(spec):
    inputs = {"a": {"range": [1, 5], "type": "integer"}, "b": {"values": [1, 2, 3, 4]}}
    settings = {"start": 12, "batch": 5, "runs": 30, "test": 5, "goal": "maximize"}
    last_round = run_simulator_loop(make_spec(inputs=inputs), settings)[-1]
    assert len(read_calls()) == 20 and last_round.error is None
    assert (last_round.best, last_round.best_inputs) == (20, "a=5, b=4")


def run_calibration_loop(spec, settings, observed):
    config = ActiveConfig(**settings, goal="calibrate")
    observations = read_observations(observed)
    with SimulatorRunner(spec, STORE_DIRECTORY) as runner:
        shared = observations.target_names, observations.compute_digest()
        source = SimulatorSource(runner, config.test, {}, *shared)
        return run_loop(source, config, lengthscale=100, observations=observations)


def test_calibrate_goal_runs_in_the_posterior_and_its_targets_share_the_runs(spec):
    write_file("plugin.py", "compute = lambda a, b: {'y': a * b, 'z': a - b}")
    write_file("earlier.csv", "a,b,y,z\n2.9,-0.9,-2.61,3.8\n")
    spec = replace(spec, target="y", initial_runs=Path("earlier.csv"))
    settings = {"start": 10, "batch": 4, "runs": 18, "test": 5}
    observed = {"y": (1.2, 0.005), "z": (1.9, 0.005)}  # a = 2.4, b = 0.5
    rounds = run_calibration_loop(spec, settings, observed)
    rmse = {(each.design, each.run_count): each.rmse for each in rounds}
    assert rmse["chosen", 18] < rmse["sobol", 18] / 3
    calls = read_calls()
    assert len(calls) == 2 * 18 + 8 + 5
    np.testing.assert_allclose(calls[18:23], [[2.4, 0.5]] * 5, atol=0.05)  # the test runs
    rounds = run_calibration_loop(replace(spec, target="z"), settings, observed)
    assert read_calls() == calls and not any(each.error for each in rounds)
