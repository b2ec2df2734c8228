"""`dklab predict` on more rows than one task takes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dklab import GPRegressor, load
from dklab.cli import predict
from dklab.cli.main import main
from dklab.utils.parallel import map_in_threads

MODEL = Path(__file__).parents[2] / "data" / "models" / "v2" / "network.safetensors"


def test_blocks_keep_their_order_under_one_header(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(predict, "BLOCK_ROW_COUNT", 30)
    table = pd.DataFrame(np.random.default_rng(0).uniform(size=(500, 3)), columns=list("abc"))
    table.loc[[3, 499], "b"] = np.nan
    table.to_csv(tmp_path / "t.csv", index=False)
    main(["predict", str(MODEL), str(tmp_path / "t.csv"), "--output", str(tmp_path / "o.csv")])
    output = pd.read_csv(tmp_path / "o.csv")
    pd.testing.assert_frame_equal(output[list("abc")], table)
    np.testing.assert_allclose(output[["mean", "std"]].T, load(MODEL).predict(table, True))
    assert "2 of 500 rows have a missing input" in capsys.readouterr().err


@pytest.mark.parametrize("names", [["price", "cost"], None])
def test_each_target_gets_its_own_columns(base, tmp_path, names):
    X, y, new, _ = base
    targets = pd.DataFrame(np.column_stack([y, 100 - y**2]), columns=names)
    model = GPRegressor(structure="ard", kernel="rbf").fit(X, targets)
    model.save(tmp_path / "model")
    pd.DataFrame(new).add_prefix("x").to_csv(tmp_path / "t.csv", index=False)
    main(
        [
            "predict",
            *(str(tmp_path / n) for n in ("model", "t.csv")),
            "--output",
            str(tmp_path / "o.csv"),
        ]
    )
    output, prediction = pd.read_csv(tmp_path / "o.csv"), model.predict_distribution(new)
    assert output.shape == (200, 12) and output.columns[-1] == "outside"
    statistics = prediction.mean, prediction.std, *prediction.interval()
    for statistic, expected in zip(predict.STATISTIC_NAMES, statistics, strict=True):
        columns = [f"{name}_{statistic}" for name in names or ["y0", "y1"]]
        np.testing.assert_allclose(output[columns], expected)


def test_failed_task_raises_before_all_items_are_read():
    items, thread_count = iter(range(-5, 1000)), torch.get_num_threads()
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda item: 1 / item, items))
    assert next(items) < 100 and torch.get_num_threads() == thread_count
