"""A study's saved model, from Python and through `dklab predict`."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dklab import GPRegressor, load
from dklab.cli.main import main
from dklab.io import text_files
from dklab.io.columns import TableConverter
from dklab.surrogates.table_model import TableModel

FORMAT_1_MODEL = Path(__file__).parents[2] / "data/models/v1/table_projection.safetensors"


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(size=(2, row_count))
    town = rng.integers(3, size=row_count)
    y = np.sin(6 * a) + 3 * b + 2 * town + rng.normal(0, 0.05, row_count)
    return pd.DataFrame({"a": a, "b": b, "town": np.array(["Bath", "York", "Hull"])[town]}), y


def fit_table_model(table, y):
    return TableModel(GPRegressor().fit(table, y), "y")


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    fit_table_model(*make_table(100, 0)).save(path)
    return path


@pytest.fixture
def run_predict(tmp_path, capfd, model_path):
    def run_command(content, *options, model=model_path):
        path = tmp_path / "new.csv"
        path.write_text(content if isinstance(content, str) else content.to_csv(index=False))
        main(["predict", str(model), str(path), *map(str, options)])
        return capfd.readouterr()

    return run_command


def test_dataframe_columns_match_by_name(model_path):
    model, (table, y) = load(model_path), make_table(50, 1)
    expected = model.predict(table)
    assert np.std(expected - y) < 0.15
    for X in (table[["b", "town", "a"]], pa.table(table[["b", "a", "town"]]), table.to_numpy()):
        np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("cells", [{"a": np.nan}, {"b": np.nan}, {"town": None}, {"town": "Ely"}])
def test_unknown_input_is_outside_and_covered(model_path, cells):
    model, (table, y) = load(model_path), make_table(1000, 1)
    table = table.assign(**cells)
    assert model.outside(table).all()
    lower, upper = model.predict_distribution(table).interval(0.95)
    assert np.mean((lower < y) & (y < upper)) >= 0.88
    mean, std = model.predict(table, return_std=True)
    assert 0.8 < np.std((y - mean) / std) < 1.25
    np.testing.assert_allclose(model.sample_y(table[:3], 1000).std(1), std[:3], rtol=0.15)


def test_unknown_input_leaves_other_rows_unchanged(model_path):
    model, table = load(model_path), make_table(6, 1)[0]
    expected = np.array(model.predict(table, return_std=True))
    table.loc[2, "b"] = np.nan
    prediction = model.predict_distribution(table)
    actual = np.array(model.predict(table, return_std=True))
    np.testing.assert_allclose(actual, [prediction.mean, prediction.std], rtol=1e-6)
    np.testing.assert_allclose(np.delete(actual, 2, 1), np.delete(expected, 2, 1), rtol=1e-6)


def test_format_1_model_widens_for_unknown_input():
    model = load(FORMAT_1_MODEL)
    table = pd.DataFrame({"a": [0.5, np.nan], "kind": 0, "day": 19_500})
    std = model.predict(table, return_std=True)[1]
    assert model.outside(table).tolist() == [False, True]
    assert std[1] > 1.5 * std[0]


def test_numeric_input_skips_text_parser(monkeypatch):
    table, y = make_table(30, 0)
    table = table[["a", "b"]]
    model = fit_table_model(table, y)
    monkeypatch.delattr(TableConverter, "_parse_table")
    for X in (table[["b", "a"]], table.to_numpy(), pa.table(table)):
        np.testing.assert_allclose(model.predict(X), model.estimator.predict(table.to_numpy()))


def test_predict_streams_rows_and_counts_unknown_inputs(run_predict, model_path, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_SIZE", 500)
    table = make_table(40, 1)[0]
    table.loc[[3, 30], "b"] = np.nan
    output = run_predict(table)
    actual = pd.read_csv(io.StringIO(output.out))
    pd.testing.assert_frame_equal(actual[list(table)], table)
    np.testing.assert_allclose(actual["mean"], load(model_path).predict(table), rtol=1e-6)
    assert actual["outside"][[3, 30]].all()
    assert "2 of 40 rows have a missing input" in output.err


def test_predict_keeps_empty_cell_of_single_column(run_predict, tmp_path):
    table, y = make_table(30, 0)
    fit_table_model(table[["b"]], y).save(tmp_path / "b.safetensors")
    output = run_predict('b\n0.5\n\n""\n0.6\n', model=tmp_path / "b.safetensors")
    assert pd.read_csv(io.StringIO(output.out))["outside"].tolist() == [False, True, True, False]


@pytest.mark.parametrize("name", ["other.safetensors", "model", "model.csv", "study.yaml"])
def test_predict_never_overwrites_non_csv_file(run_predict, model_path, tmp_path, name):
    content = b"name: mine\n" if name.endswith("yaml") else model_path.read_bytes()
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        run_predict(make_table(3, 1)[0], "--output", tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


def test_predict_writes_to_earlier_output_and_pipe(run_predict, tmp_path):
    table = make_table(3, 1)[0]
    expected = run_predict(table).out.encode()
    for content in (table[:1], table):
        run_predict(content, "--output", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_bytes() == expected
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        run_predict(table, "--output", tmp_path / "pipe")
        assert pipe.read() == expected
