"""Sensitivity indices against closed forms, and against SciPy's on the function itself."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dklab
from dklab.analysis.run_history import RunHistory
from dklab.analysis.sensitivity.records import SobolIndices
from dklab.cli.main import main
from dklab.estimators.boosting import BoostingRegressor
from dklab.io.columns import ConvertedTable
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace
from dklab.surrogates.table_model import TableModel
from dklab.utils.errors import InputError
from dklab.utils.paths import PROJECT_ROOT
from dklab.utils.records import load_record, save_record

UNIT_SQUARE = {"a": [0, 1], "b": [0, 1]}


def fit_gp(X, y, **options):
    return dklab.GPRegressor(structure="ard", **options).fit(X, y)


def fit_simulator(inputs, compute, constraints=(), is_failed=None, run_count=48):
    space = InputSpace.from_config(inputs, constraints)
    X = Design().make_rows(space, run_count)
    mask = is_failed(*X.T) if is_failed else np.zeros(len(X), bool)
    y = compute(*X[~mask].T)
    estimator = fit_gp(ConvertedTable(X[~mask], space.to_columns()), y)
    return TableModel(estimator, "y", RunHistory.fit(space, X[~mask], y, X[mask]))


@cache
def fit_product():
    """y = a b has first-order indices 3/7 and a second-order index 1/7."""
    return fit_simulator(UNIT_SQUARE, lambda a, b: a * b)


def assert_estimates(table, name, expected, tolerance):
    np.testing.assert_allclose(table[name], expected, atol=tolerance)
    assert (table[f"{name}_low"] <= table[name]).all()
    assert (table[name] <= table[f"{name}_high"]).all()


def count_covered(table, name, expected):
    return ((table[f"{name}_low"] <= expected) & (expected <= table[f"{name}_high"])).sum()


def test_ishigami_from_128_runs():
    X = np.pi * (2 * stats.qmc.Sobol(3, rng=7).random(128) - 1)
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
    result = dklab.compute_sobol_indices(dklab.GPRegressor().fit(X, y))
    assert result.measure == "Sobol"
    assert_estimates(result.indices, "first_order", [0.3139, 0.4424, 0], 0.005)
    assert_estimates(result.indices, "total_order", [0.5576, 0.4424, 0.2437], 0.005)
    assert_estimates(result.pairs, "second_order", [0.2437, 0, 0], 0.005)
    assert result.pairs.loc[0, ["input", "other_input"]].tolist() == ["x0", "x2"]
    curve = result.main_effects.query("input == 'x1'")
    assert_estimates(curve, "mean", 7 * np.sin(curve["value"]) ** 2, 0.1)


def test_log_integer_and_category_inputs_match_scipy():
    def compute_output(scale, count, level):
        return np.log(scale) + count * (level == 1)

    inputs = {
        "scale": {"range": [0.1, 2], "scale": "log"},
        "count": {"range": [1, 3], "type": "integer"},
        "regime": {"values": ["fixed", "floating"]},
    }
    marginals = [stats.loguniform(0.1, 2), stats.randint(1, 4), stats.randint(0, 2)]
    expected = stats.sobol_indices(
        func=lambda x: compute_output(*x), n=2**14, dists=marginals, rng=0
    )
    result = dklab.compute_sobol_indices(fit_simulator(inputs, compute_output))
    assert_estimates(result.indices, "first_order", expected.first_order, 0.01)
    assert_estimates(result.indices, "total_order", expected.total_order, 0.01)
    effects = result.main_effects.set_index(["input", "value"])["mean"]
    assert effects["regime", "floating"] - effects["regime", "fixed"] == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"constraints": ["a + b < 1"]}, 0.02),
        ({"is_failed": lambda a, b: a + b > 1, "run_count": 96}, 0.05),
        ({"constraints": ["a + b < 0.2"]}, 0.04),  # too small a region for rejection
    ],
)
def test_triangular_region(options, tolerance):
    """On a triangle a and b have correlation -1/2, and linear conditional means."""
    result = dklab.compute_sobol_indices(fit_simulator(UNIT_SQUARE, lambda a, b: a, **options))
    assert result.measure == "Kucherenko"
    assert_estimates(result.indices, "first_order", [1, 0.25], tolerance)
    assert_estimates(result.indices, "total_order", [0.75, 0], tolerance)
    assert_estimates(result.pairs, "second_order", [-0.25], tolerance)


def test_correlated_table_matches_gaussian_formulas():
    rng, slopes = np.random.default_rng(0), np.array([1, 0, 1])
    covariance = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]])
    X = rng.multivariate_normal(np.zeros(3), covariance, 3000)
    model = fit_gp(X[:60], X[:60] @ slopes)
    result = dklab.compute_sobol_indices(model, X)
    assert result.measure == dklab.compute_sobol_indices(model).measure == "Kucherenko"
    assert_estimates(result.indices, "first_order", (covariance @ slopes) ** 2 / 2, 0.04)
    unique_variances = slopes**2 / np.linalg.inv(covariance).diagonal()
    assert_estimates(result.indices, "total_order", unique_variances / 2, 0.03)


def test_uncorrelated_function_of_an_input_is_dependent():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (150, 3))
    X[:, 1] = X[:, 0] ** 2
    result = dklab.compute_sobol_indices(fit_gp(X, X[:, 1] + 0.3 * X[:, 2]))
    assert result.first_order["x0"] > 0.6 and result.total_order["x1"] < 0.03


def test_poor_projection_of_a_sobol_design_is_not_dependence():
    X = stats.qmc.Sobol(8, rng=100).random(256)
    assert dklab.compute_sobol_indices(fit_gp(X[:32], X[:32, 0]), X).measure == "Sobol"


def test_intervals_cover_the_indices_of_an_uncertain_surrogate():
    """The Monte Carlo error is far below the estimates' errors here."""
    slopes, covered_count, errors = np.array([2, 1, 0]), 0, []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.random((40, 3))
        model = fit_gp(X, X @ slopes + rng.normal(0, 0.3, 40))
        bounds = dict.fromkeys(["x0", "x1", "x2"], (0, 1))
        table = dklab.compute_sobol_indices(model, bounds=bounds).indices
        covered_count += count_covered(table, "total_order", slopes**2 / 5)
        errors.append(table["total_order"][0] - 0.8)
    assert covered_count >= 21 and np.std(errors) > 0.02


def test_path_indices_follow_the_position():
    X, t = stats.qmc.Sobol(2, rng=0).random(32), np.linspace(0, 1, 6)
    loadings = np.array([t * (1 - t), t**2])
    model = dklab.LowRankRegressor(dklab.GPRegressor(structure="ard")).fit(X, X @ loadings)
    result = dklab.compute_sobol_indices(model)
    variances = loadings**2
    expected = np.hstack([[0, 0], (variances[:, 1:] / variances[:, 1:].sum(0)).T.ravel()])
    assert_estimates(result.path, "first_order", expected, 0.01)
    assert_estimates(result.indices, "total_order", variances.sum(1) / variances.sum(), 0.01)
    np.testing.assert_allclose(result.path["std"][::2], (variances.sum(0) / 12) ** 0.5, atol=0.005)


@pytest.mark.slow
def test_boosted_table_with_dates_categories_and_missing_values(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 120), "D"),
            "town": rng.choice(["north", "south"], 120),
            "size": np.where(np.arange(120) % 2, rng.random(120), np.nan),
        }
    )
    model = BoostingRegressor().fit(X, 2.0 * X["size"].isna() + (X["town"] == "south"))
    result = dklab.compute_sobol_indices(model)
    assert_estimates(result.indices, "total_order", [0, 0.2, 0.8], 0.03)
    effects = result.main_effects
    assert effects.query("input == 'day'")["value"].str.match("202[012]-").all()
    assert effects[effects["value"].isna()]["mean"].item() == pytest.approx(2.5, abs=0.1)
    save_record(result, tmp_path / "result.npz")
    assert load_record(tmp_path / "result.npz", SobolIndices) == result


def test_single_input_explains_all_and_constant_target_nothing():
    X = np.linspace(0, 1, 12)[:, None]
    for y, expected in ((X[:, 0] ** 2, 1), (np.full(12, 3.0), 0)):
        result = dklab.compute_sobol_indices(fit_gp(X, y))
        assert result.pairs.empty
        assert_estimates(result.indices, "first_order", [expected], 0.01)


def test_model_of_format_1():
    model = dklab.load(PROJECT_ROOT / "tests/data/models/v1/simulator_ranges.safetensors")
    result = dklab.compute_sobol_indices(model)
    assert "simulator's ranges" in result.distribution
    assert result.first_order.sum() <= 1.01 and result.total_order.sum() >= 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"c": (0, 1)}}, "'c'"),
        ({"bounds": {"a": (1, 0)}}, "low <= high"),
        ({"bounds": {"a": 1}}, r"\(low, high\)"),
        ({"X": np.zeros((1, 2))}, "at least 2 rows"),
        ({"seed": -1}, "negative"),
        ({"seed": None}, "non-negative integer"),
        ({"model": "model.safetensors"}, "dklab.load"),
    ],
)
def test_invalid_argument_is_named(options, message):
    with pytest.raises(InputError, match=message):
        dklab.compute_sobol_indices(**{"model": fit_product(), **options})


def test_command_prints_csv(tmp_path, capfd):
    def read_output(*options):
        main(["sensitivity", str(path), *options])
        output, error = capfd.readouterr()
        assert error.startswith("Sobol indices.")
        return pd.read_csv(io.StringIO(output))

    fit_product().save(path := tmp_path / "model.safetensors")
    table = read_output()
    assert ",".join(table) == (
        "input,first_order,first_order_low,first_order_high,"
        "total_order,total_order_low,total_order_high"
    )
    assert_estimates(table, "first_order", [3 / 7] * 2, 0.005)
    assert_estimates(read_output("--pairs"), "second_order", [1 / 7], 0.005)
    assert read_output("--bounds", "a=0.9:1")["first_order"][1] > 0.99
    for options in (["--path"], ["--bounds", "a"]):
        with pytest.raises(SystemExit, match="2"):
            read_output(*options)
        assert options[0] in capfd.readouterr().err
