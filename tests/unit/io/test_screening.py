"""Only a certain identifier or copy of the target is dropped; a suspect is pointed out."""

import numpy as np
import pandas as pd
import pytest

from dklab.data.dataset import make_number_columns
from dklab.io.screening import find_totals_row

COUNTER = np.arange(40)
OTHER, NOISE = np.random.default_rng(0).uniform(1, 9, (2, 40)).round(3)
PRICE = (1e5 * NOISE + 13 * OTHER).round(2)


@pytest.mark.parametrize(
    ("name", "values", "is_kept", "note"),
    [
        ("row", COUNTER + 1, False, "row number"),
        ("CustomerID", COUNTER**2 + 1000, False, "identifier"),
        ("ref", [f"A-{index}" for index in COUNTER], False, "identifier"),
        ("thousands", (PRICE / -1000).round(1), False, "copies the target"),
        ("fahrenheit", 1.8 * PRICE + 32, False, "copies the target"),
        ("logged", np.log(PRICE), True, "same rank order"),
        ("dominant", NOISE, True, "same rank order"),
        ("layers", COUNTER + 1, True, "may be a row number"),
        ("temperature", COUNTER + 20, True, None),
        ("year", COUNTER + 1990, True, None),
        ("price index", COUNTER**2 + 100, True, None),
    ],
)
def test_column_is_dropped_only_if_certain(load, name, values, is_kept, note):
    price = PRICE + 20 * OTHER * (name == "dominant")
    table = pd.DataFrame({"other": OTHER, name: values, "price": price})
    data = load(table)
    assert len(data.columns) == 1 + is_kept
    assert [note in text for text in data.notes] == ([True] if note else [])
    assert len(load(table, keep=[name]).columns) == 2


def test_shared_sentinel_is_not_a_copy_of_the_target(load):
    table = pd.DataFrame({"x": OTHER, "other": COUNTER % 3, "price": NOISE})
    table.loc[7, ["x", "price"]] = -999_999
    assert len(load(table).columns) == 2


@pytest.mark.parametrize("seed", range(20))
def test_totals_row_is_found_and_not_imagined(seed):
    rng = np.random.default_rng(seed)
    sparse = rng.random(40) < 0.1
    matrix = np.column_stack([rng.pareto(1, 40), rng.normal(size=40), sparse, 2.0**COUNTER, OTHER])
    columns = make_number_columns(list("abcde"))
    assert find_totals_row(matrix, columns) is None
    totals = matrix.sum(0).round(1)
    assert find_totals_row(np.vstack([matrix, totals, matrix.mean(0)]), columns)[0] == 40
    assert find_totals_row(np.vstack([totals, matrix]), columns)[0] == 0
