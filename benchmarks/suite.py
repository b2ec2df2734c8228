"""Shared by the emulation and raw-table suites: their options, models and scores."""

import time
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dklab import DeepKernelRegressor, GPRegressor
from timing import print_header, print_row

MODELS: dict[str, Any] = {
    "gp": GPRegressor,
    "deep_kernel": DeepKernelRegressor,
    "quick": partial(DeepKernelRegressor, effort="quick"),
}


def make_parser(description: str, peer: str, seeds: list[int]) -> ArgumentParser:
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="the data files")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--peer-python", help=f"a Python executable that can import {peer}")
    source.add_argument("--reference", type=pd.read_csv, help=f"a CSV of {peer}'s stored errors")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["gp", "deep_kernel"])
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds)
    parser.add_argument("--output", type=Path, help="a CSV to write, with a row for each fit")
    return parser


def get_reference_error(reference: pd.DataFrame, peer: str, **key: Any) -> float:
    """Return the stored error of the row that matches `key`, or NaN if there is none."""
    is_match = (reference[list(key)] == pd.Series(key)).all(axis=1)
    return float(reference.loc[is_match, peer].mean())


def score_model(name: str, X: Any, y: np.ndarray, X_test: Any, y_test: np.ndarray) -> dict:
    """The NLPD is that of y divided by its sd."""
    start = time.process_time()
    model = MODELS[name]().fit(X, y)
    seconds = time.process_time() - start
    prediction = model.predict_distribution(X_test)
    lower, upper = prediction.interval(0.95)
    return {
        "rmse": compute_rmse(prediction.mean, y_test),
        "nlpd": -prediction.log_prob(y_test).mean() - np.log(y_test.std()),
        "coverage": np.mean((lower <= y_test) & (y_test <= upper)),
        "below_zero": np.mean(lower < 0),
        "cpu_seconds": seconds,
    }


def compute_rmse(mean: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((mean - y) ** 2)))


def compute_geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def print_table(table: pd.DataFrame) -> None:
    print()
    print_header(*table.reset_index().columns)
    for cells in table.reset_index().itertuples(index=False):
        print_row(*cells)
