"""A loop by hand, and what a simulator's saved model knows."""

import io
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dklab import load
from dklab.analysis import acquisition
from dklab.cli.main import main
from dklab.evaluation.final_fit import fit_table_model
from dklab.evaluation.records import EstimatorSpec
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace
from dklab.simulation.runs import Run
from dklab.simulation.tables import make_dataset
from dklab.utils.errors import InputError

INPUTS = {
    "load": [0, 1],
    "rate": {"range": [1e-4, 1], "scale": "log"},
    "size": {"range": [3, 9], "type": "integer"},
    "regime": {"values": ["Fixed", "floating"]},
}
SPACE = InputSpace.from_config(INPUTS, ["size * rate < 4"])


def simulate(load, rate, size, regime):
    return 3 * load + np.sin(np.log(rate) / 2) + size / 9 + (regime == "Fixed")


@pytest.fixture(autouse=True)
def prepare_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(acquisition, "CANDIDATE_COUNT", 512)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    runs = [
        Run(point, None, "raised") if point["load"] > 0.75 else Run(point, simulate(**point))
        for point in Design().make_points(SPACE, range(80))
    ]
    estimator = EstimatorSpec("dklab.estimators.gp:GPRegressor", {"structure": "ard"}, 0)
    path = tmp_path_factory.mktemp("model") / "m.safetensors"
    fit_table_model(make_dataset(runs, SPACE, "y"), estimator)[0].save(path)
    return path


@pytest.fixture
def run_suggest(capfdbinary):
    def run_command(*arguments):
        capfdbinary.readouterr()
        main(["suggest", *map(str, arguments)])
        return pd.read_csv(io.BytesIO(capfdbinary.readouterr().out))

    return run_command


def test_log_input_is_modeled_and_differentiated_in_its_own_units(model_path):
    model, points = load(model_path), Design("random").make_points(SPACE, range(50))
    table = pd.DataFrame(points).assign(load=0.4)
    expected = [simulate(**point) for point in table.to_dict("records")]
    np.testing.assert_allclose(model.predict(table), expected, atol=0.03)
    expected_slopes = np.cos(np.log(table["rate"]) / 2) / 2
    np.testing.assert_allclose(
        model.gradient(table)[:, 1] * table["rate"], expected_slopes, atol=0.05
    )
    with pytest.raises(ValueError, match="must be positive"):
        model.predict(table.assign(rate=0.0))


def test_outside_covers_failures_constraints_and_log_range(model_path):
    rows = [(0.5, 0.01, 4), (0.78, 0.01, 4), (0.5, 0.6, 7), (0.5, 1e-6, 4)]
    table = pd.DataFrame(rows, columns=["load", "rate", "size"]).assign(regime="Fixed")
    assert load(model_path).outside(table).tolist() == [False, True, True, True]


@pytest.mark.parametrize("goal", ["error", "maximize"])
def test_suggestions_are_typed_feasible_and_avoid_failures(model_path, goal):
    model = load(model_path)
    points = model.suggest(10, goal)
    assert list(points) == list(INPUTS) and points["size"].dtype == int
    assert (points["load"] > 0.75).sum() <= 1 and not points.duplicated().any()
    assert SPACE.contains_rows(SPACE.to_matrix(points.to_dict("records"))).all()


def test_command_applies_restrictions_and_prints_scores(model_path, run_suggest):
    options = "--fix", "regime=floating", "--bounds", "size=4:5", "--constraint", "load < 9 * rate"
    points = run_suggest(model_path, "--count", 3, "--maximize", *options)
    assert len(points.query("regime == 'floating' and 4 <= size <= 5 and load < 9 * rate")) == 3
    mean, std = load(model_path).predict(points, return_std=True)
    np.testing.assert_allclose(points[["mean", "std"]].T, [mean, std], rtol=1e-4)
    assert points["acquisition"][0] > 0


def test_pending_runs_continue_the_batch(model_path, run_suggest):
    batch = run_suggest(model_path, "--count", 6)
    batch[:3].to_csv("pending.csv", index=False)
    rest = run_suggest(model_path, "--count", 3, "--pending", "pending.csv")
    pd.testing.assert_frame_equal(rest, batch[3:].reset_index(drop=True), rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fix", "load"], "NAME=VALUE"),
        (["--fix", "lod=1"], "Did you mean 'load'"),
        (["--fix", "size=4.5"], "is an integer"),
        (["--fix", "regime=pegged"], "Unknown value of regime"),
        (["--bounds", "rate=0:1"], "0 < low <= high"),
        (["--bounds", "load=1"], "must be (low, high)"),
        (["--bounds", "regime=0:1"], "is a category"),
        (["--fix", "load=1", "--bounds", "load=0:1"], "more than once"),
    ],
)
def test_invalid_restriction_is_refused(model_path, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        main(["suggest", str(model_path), "--count", "1", *options])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"load": 1}}, r"'load' must be \(low, high\), not 1"),
        ({"bounds": {"load": "01"}}, r"'load' must be \(low, high\)"),
        ({"seed": 0.5}, "non-negative integer, not 0.5"),
    ],
)
def test_invalid_python_argument_is_refused(model_path, options, message):
    with pytest.raises(InputError, match=message):
        load(model_path).suggest(1, **options)


def test_loop_by_hand_on_grid_repeats_no_point(run_suggest):
    def add_target(table):
        return table.assign(y=-np.hypot(table["a"] - 4.2, table["b"] - 1.9))

    grid = pd.DataFrame(product(range(7), range(7)), columns=["a", "b"])
    table = add_target(grid.sample(39, random_state=0))
    for expected_count in (8, 2):
        table.to_csv("t.csv", index=False)
        main(["fit", "t.csv", "--target", "y", "--output", "m.safetensors"])
        points = run_suggest("m.safetensors", "--count", 8, "--maximize")
        assert len(points) == expected_count and points["a"].dtype == int
        table = pd.concat([table, add_target(points)])
    assert not table.duplicated(["a", "b"]).any()
    assert load("m.safetensors").feature_names_in_ == ["a", "b"]


def test_fit_reads_runs_csv_and_replaces_only_a_model(capsys):
    a = np.linspace(0, 1, 16)
    outputs = pd.DataFrame({"first": a**2, "y": np.sin(3 * a), "last": a**3})[a < 0.7]
    table = pd.DataFrame({"a": a}).join(outputs)
    table = table.assign(status=np.where(a < 0.7, "ok", "failed"), error="", seconds=1 + a)
    table.to_csv("runs.csv", index=False)
    main(["fit", "runs.csv", "--target", "y", "--output", "m.safetensors"])
    model = load("m.safetensors")
    assert model.feature_names_in_ == ["a"] and len(model.history.failed_rows) == 5
    content = Path("runs.csv").read_bytes()
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "runs.csv", "--target", "y", "--output", "runs.csv"])
    assert Path("runs.csv").read_bytes() == content and "not replaced" in capsys.readouterr().err
