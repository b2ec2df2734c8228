"""The estimators on dataframes with categories, Booleans, dates and missing values."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dklab import DeepKernelRegressor, GPRegressor, load
from dklab.cli.main import main
from dklab.data.dataset import Dataset
from dklab.estimators.boosting import BoostingRegressor
from dklab.evaluation.fitting import fit_estimator
from dklab.evaluation.records import EstimatorSpec
from dklab.io.columns import TableConverter, infer_columns


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    size, age = rng.uniform(size=(2, row_count))
    town, days = rng.integers(3, size=row_count), rng.integers(10, size=row_count)
    is_new, is_missing = rng.uniform(size=(2, row_count)) < [[0.5], [0.2]]
    table = pd.DataFrame(
        {
            "size": size,
            "age": np.where(is_missing, np.nan, age),
            "town": np.array(["Bath", "York", "Hull"])[town],
            "is_new": is_new,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    y = np.sin(6 * size) + np.where(is_missing, 2, age) + town + is_new + 0.2 * days - 3
    return table, y + rng.normal(0, 0.05, row_count)


@pytest.fixture(scope="module")
def model():
    return GPRegressor().fit(*make_table(80, 0))


@pytest.fixture
def incomplete_table():
    table = make_table(6, 1)[0]
    table.loc[1, "size"], table.loc[4, "town"] = np.nan, "Ely"
    return table


@pytest.mark.parametrize(
    ("estimator", "max_error"),
    [(DeepKernelRegressor(effort="quick"), 0.2), (BoostingRegressor(), 0.6)],
)
def test_estimator_fits_and_saves_dataframe(estimator, max_error, tmp_path):
    table, y = make_table(80, 0)
    estimator.fit(pa.table(table), y).save(tmp_path / "model")
    loaded, (table, y) = load(tmp_path / "model"), make_table(100, 1)
    assert loaded.feature_names_in_.tolist() == list(table)
    assert loaded.n_features_in_ == 5
    assert np.std(loaded.predict(table) - y) < max_error
    np.testing.assert_allclose(loaded.predict(table), estimator.predict(table), rtol=1e-6)


def test_columns_match_by_name(model):
    table = make_table(20, 1)[0]
    shuffled = table[table.columns[::-1]].assign(extra="text")
    for X in (shuffled, pa.table(shuffled), shuffled.astype({"town": "category", "is_new": int})):
        np.testing.assert_array_equal(model.predict(X), model.predict(table))
    with pytest.raises(ValueError, match="town"):
        model.predict(table.drop(columns="town"))


def test_polars_frame_fits_and_predicts_as_pandas(model, incomplete_table):
    table, y = make_table(80, 0)
    frame = pl.from_pandas(table).with_columns(pl.col("day").dt.date())
    fitted = GPRegressor().fit(frame, pl.Series("price", y))
    assert fitted.target_names_ == ["price"] and fitted.feature_names_in_.tolist() == list(table)
    new = pl.from_pandas(incomplete_table)[:, ::-1]
    expected = model.predict(incomplete_table, return_std=True)
    for X in (
        new,
        new.lazy(),
        new.cast({"town": pl.Categorical, "is_new": pl.Int8, "size": pl.Decimal(20, 17)}),
        new.cast(
            {"town": pl.Enum(["York", "Ely", "Hull", "Bath"]), "day": pl.Datetime("ns", "UTC")}
        ),
    ):
        np.testing.assert_allclose(fitted.predict(X, return_std=True), expected, rtol=1e-6)
    np.testing.assert_allclose(fitted.gradient(new), model.gradient(incomplete_table), rtol=1e-6)
    with pytest.raises(ValueError, match="town"):
        fitted.predict(new.drop("town"))


def test_polars_numbers_with_nulls_and_several_targets(base):
    X, y = pl.DataFrame(base[0], list("abc")), pl.DataFrame({"p": base[1], "q": -base[1]})
    X = X.with_columns(
        n=pl.Series([None, 1, 2] * 20), flag=pl.Series([True, None, False, True] * 15)
    )
    model = GPRegressor(structure="ard", kernel="rbf").fit(X.lazy(), y)
    assert [column["kind"] for column in model.converter_.columns] == ["number"] * 5
    expected = model.predict(X.to_pandas())
    np.testing.assert_allclose(model.update_targets(y["q", "p"]).predict(X), expected, atol=1e-9)
    with pytest.raises(ValueError, match="'q' of y is NaN"):
        model.fit(X, y.with_columns(q=pl.Series([None, 1.0] * 30)))


def test_structure_names_columns_as_in_study():
    table = make_table(50, 0)[0][["town", "size"]].assign(depth=np.linspace(0, 1, 50))
    y = (np.sin(9 * table["size"]) + np.cos(8 * table["depth"])).to_numpy()
    model = GPRegressor().fit(table, y)
    columns = infer_columns(table)
    data = Dataset(TableConverter(columns).to_matrix(table), y, columns)
    spec = EstimatorSpec(import_path="dklab.estimators.gp:GPRegressor", options={}, seed=0)
    assert "size and depth" in model.structure_
    assert fit_estimator(data, spec, np.arange(50)).details.summary == model.summary_


def test_gradient_matches_finite_differences(model):
    table = make_table(20, 1)[0]
    gradients = model.gradient(table)
    for index, step, length in ((0, 1e-4, 1e-4), (4, pd.Timedelta(minutes=18), 1 / 80)):
        name = table.columns[index]
        higher, lower = (
            model.predict(table.assign(**{name: table[name] + sign * step})) for sign in (1, -1)
        )
        np.testing.assert_allclose(gradients[:, index], (higher - lower) / 2 / length, atol=0.02)
    assert np.isnan(gradients[:, 2]).all()
    np.testing.assert_array_equal(np.isnan(gradients[:, 1]), table["age"].isna())


def test_distribution_of_row_ignores_other_rows(model, incomplete_table):
    prediction, y = model.predict_distribution(incomplete_table), np.linspace(-1, 1, 6)
    for index in range(6):
        single = model.predict_distribution(incomplete_table[index : index + 1])
        for name in ("log_prob", "cdf", "crps", "compute_pit"):
            expected = getattr(single, name)(y[index])[0]
            assert getattr(prediction, name)(y)[index] == pytest.approx(expected, rel=1e-3)
        actual = np.array(prediction.interval())[:, index]
        np.testing.assert_allclose(actual, np.ravel(single.interval()), rtol=1e-4)


def test_methods_agree_on_unknown_inputs(model, incomplete_table):
    prediction = model.predict_distribution(incomplete_table)
    mean, covariance, noise = model.joint(incomplete_table)
    draws = model.sample_y(incomplete_table, 2000)
    assert prediction.std[[1, 4]].min() > 3 * np.delete(prediction.std, [1, 4]).max()
    np.testing.assert_allclose([mean, model.predict(incomplete_table)], [prediction.mean] * 2, 1e-4)
    np.testing.assert_allclose(np.diag(covariance) + noise, prediction.std**2, rtol=1e-3)
    np.testing.assert_allclose(draws.std(1), prediction.latent_std, rtol=0.1)
    assert abs(np.corrcoef(draws)[1, 4]) < 0.5
    assert np.isfinite(model.transform(incomplete_table)).all()


def test_several_targets_have_their_own_target_encoding(tmp_path):
    rng = np.random.default_rng(0)
    stores, effects = rng.integers(45, size=260), rng.normal(size=(45, 2))
    table = pd.DataFrame({"store": [f"s{store}" for store in stores], "x": rng.uniform(size=260)})
    y = effects[stores] + rng.normal(0, 0.1, (260, 2))
    y[7, 1] = 1e6
    model = GPRegressor(structure="ard", kernel="rbf").fit(table[:200], y[:200])
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert (np.median(np.abs(model.predict(table[200:]) - y[200:]), 0) < 0.25).all()
    assert 7 in model.estimators_[1].outlier_indices_
    assert model.gradient(table[:3]).shape == (3, 2, 2)
    assert model.sample_y(table[:3], 4).shape == (3, 2, 4)
    assert model.predict_distribution(table[:3].assign(store=["s1", None, "new"])).std.shape == (
        3,
        2,
    )


def test_commands_use_saved_estimator(model, incomplete_table, tmp_path, capfd):
    model.save(tmp_path / "model")
    incomplete_table.to_csv(tmp_path / "new.csv", index=False)
    main(["predict", str(tmp_path / "model"), str(tmp_path / "new.csv")])
    actual = pd.read_csv(io.StringIO(capfd.readouterr().out))
    np.testing.assert_allclose(actual["mean"], model.predict(incomplete_table), rtol=1e-4)
    main(["suggest", str(tmp_path / "model"), "--count", "2"])
    suggested = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert list(suggested) == [*incomplete_table, "mean", "std", "acquisition"]
    assert np.isfinite(model.predict(suggested)).all()


def test_invalid_tables_are_refused():
    table, y = make_table(20, 0)
    with pytest.raises(ValueError, match="several columns named 'size'"):
        GPRegressor().fit(table[["size", "size"]], y)
    with pytest.raises(ValueError, match="is complex"):
        GPRegressor().fit(table.assign(size=1j), y)
    model = GPRegressor(structure="ard").fit(table[["size", "age"]], y)
    with pytest.raises(ValueError, match=r"'age' of X is NaN or infinity in \d+ of 20"):
        model.predict(table[["size", "age"]].to_numpy())
    with pytest.raises(ValueError, match="X has no rows"):
        model.predict(table[:0])
