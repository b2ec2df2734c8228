"""CSV output."""

import csv
import io

import numpy as np
import pandas as pd

from dklab.io.csv_output import to_csv


def parse_csv(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


def test_formulas_are_escaped_and_numbers_are_not():
    formulas = [
        "=1+1",
        "+cmd|x",
        "-2+3",
        "-A1",
        "@SUM(A1)",
        " =1",
        "\u00a0=1",
        "-1e1+A1",
        "-1\n=1",
        "\tx",
        "\rx",
    ]
    literals = ["-1.5", "-1,5", "+1e-3", "a=b", "é,", "1\n", "-"]
    for cell in formulas + literals:
        rows = parse_csv(to_csv(pd.DataFrame({"=name": [cell], "n": -1.5})))
        assert rows == [["'=name", "n"], ["'" * (cell in formulas) + cell, "-1.5"]]


def test_values_survive_a_round_trip():
    numbers = np.random.default_rng(0).normal(size=4) * [1e-300, 1, 1e300, np.nan]
    table = pd.DataFrame(
        {"a, b": ['"', "x\ny", None, "é"], "n": numbers, "flag": [True, False] * 2}
    )
    actual = pd.read_csv(io.BytesIO(to_csv(table)))
    pd.testing.assert_frame_equal(actual, table, check_exact=True)
    assert parse_csv(to_csv(table[["n"]], header=False))[-1] == [""]
