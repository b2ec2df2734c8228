"""Analyses of a table with spelled categories, meaningful empty cells, dates and a mixture."""

import io
from contextlib import chdir
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dklab
from dklab.analysis import acquisition
from dklab.analysis.compositions import find_compositions
from dklab.analysis.sensitivity.distributions import make_input_distribution
from dklab.analysis.sensitivity.surrogate import Surrogate
from dklab.cli.main import main
from dklab.data.dataset import make_number_columns
from dklab.evaluation.final_fit import fit_table_model
from dklab.evaluation.records import EstimatorSpec
from dklab.io.options import ReadOptions
from dklab.io.table_loader import make_dataset
from dklab.utils.errors import InputError

ROW_COUNT = 60
SHARES = ["a", "b", "c"]
CITIES = {"Long Beach", "Santa Monica"}


def make_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(100 * rng.dirichlet([1, 1, 1], ROW_COUNT), columns=SHARES).round(1)
    table["City"] = np.resize(["Santa Monica", "Long Beach"], ROW_COUNT)
    table.loc[0, "City"] = "SANTA MONICA"
    table["pool"] = np.where(rng.random(ROW_COUNT) < 0.3, "Y", None)
    table["sold"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(9, size=60), "D")
    return table.assign(y=table["a"] / 100 + 5 * table["pool"].notna() + rng.normal(0, 0.02, 60))


@pytest.fixture(autouse=True)
def reduce_candidates(monkeypatch):
    monkeypatch.setattr(acquisition, "CANDIDATE_COUNT", 256)


@pytest.fixture(scope="module")
def model():
    data = make_dataset(make_table(), {"target": "y"}, ReadOptions())
    estimator = EstimatorSpec("dklab.estimators.gp:GPRegressor", {"structure": "ard"}, 0)
    return fit_table_model(data, estimator)[0]


def test_results_spell_categories_as_the_table_does(model):
    assert set(model.suggest(8)["City"]) == CITIES
    effects = dklab.compute_sobol_indices(model).main_effects
    assert set(effects.query("input == 'City'")["value"]) == CITIES


def test_sensitivity_sample_has_no_unknown_cell(model):
    # Each such cell makes every covariance a mixture over 32 imputations.
    rows = np.tile(model.history.observed_rows, (8, 1))
    rows[:, 0] = np.nan
    donors = model.domain.get_donors().copy()
    donors[::8, 0] = np.nan
    estimator = copy(model.estimator)
    estimator.adapter_ = replace(estimator.adapter_, domain=model.domain._replace(donors=donors))
    surrogate, rng = Surrogate.from_model(estimator), np.random.default_rng(0)
    sample = make_input_distribution(surrogate, rows, {}, 512, rng).sample
    assert not surrogate.domain.find_unknown_cells(sample.rows).any()


def test_constraint_takes_any_case_and_dates(model):
    points = model.suggest(5, constraints=["city == 'santa monica' and sold > '2020-01-06'"])
    assert set(points["City"]) == {"Santa Monica"} and points["sold"].min() > "2020-01-06"
    with pytest.raises(InputError, match="'2020-13-01' is not a date"):
        model.suggest(1, constraints=["sold > '2020-13-01'"])


def test_frequently_missing_category_is_suggested_as_missing(model):
    points = model.suggest(2, "minimize", pending=make_table()[:5], return_scores=True)
    assert points["pool"].isna().all() and (points["mean"] < 1).all()
    assert model.suggest(2, "maximize", fix={"pool": ""})["pool"].isna().all()
    with pytest.raises(InputError, match=r"Pending run 2 has .*: 'City'"):
        model.suggest(1, pending=make_table()[:2].assign(City=["Long Beach", "Paris"]))


def test_calibration_can_estimate_a_category_as_missing(model):
    calibration = dklab.calibrate_parameters(model, {"y": (0.5, 0.05)}, fix={"b": 25, "c": 25})
    assert "pool = (missing) (probability 100%)" in calibration.findings[0]
    assert calibration.samples["pool"].isna().all() and set(calibration.samples["City"]) == CITIES
    assert np.median(calibration.compute_implausibility(calibration.samples[:50])) < 3


@pytest.mark.parametrize("goal", ["error", "maximize"])
def test_suggestions_keep_the_total_of_a_mixture(model, goal):
    points = model.suggest(4, goal, fix={"b": 20}, constraints=["c > 10"])
    np.testing.assert_allclose(points[SHARES].sum(axis=1), 100, atol=0.11)
    assert len(points.query("b == 20 and c > 10")) == 4
    with pytest.raises(InputError, match=r"a \+ b \+ c must be 100"):
        model.suggest(1, goal, fix={"a": 70, "b": 70})


def test_compositions_are_separate_and_need_a_constant_sum():
    rng = np.random.default_rng(0)
    indicators, x = np.eye(3)[rng.integers(3, size=(2, 40))], rng.random((40, 2))
    rows = np.column_stack([*indicators, x, x.sum(1)])
    columns = make_number_columns(list("abcdefghi"))
    compositions = find_compositions(rows, columns)
    assert [each.indices.tolist() for each in compositions] == [[0, 1, 2], [3, 4, 5]]
    assert not find_compositions(rows[:6], columns)


def test_fit_takes_groups_and_suggest_reports_extrapolation(tmp_path, capfdbinary):
    x = np.linspace(0, 1, 24)
    table = pd.DataFrame({"x": x, "z": x**2, "site": np.arange(24) // 4, "y": np.sin(5 * x)})
    with chdir(tmp_path):
        table.to_csv("t.csv", index=False)
        main(["fit", "t.csv", "--target", "y", "--group", "site", "--output", "m.safetensors"])
        capfdbinary.readouterr()
        main(["suggest", "m.safetensors", "--count", "2", "--constraint", "z > x + 0.5"])
        output, errors = capfdbinary.readouterr()
        assert list(pd.read_csv(io.BytesIO(output)))[:3] == ["x", "z", "mean"]
        assert b"2 of 2 suggestions lie outside the training data" in errors
        with pytest.raises(InputError, match=r"as abs\(a \+ b - 1\) < 0.01"):
            dklab.load("m.safetensors").suggest(1, constraints=["x + z == 0.3"])
