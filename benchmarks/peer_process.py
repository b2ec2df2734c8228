"""Fits egobox or CatBoost in another Python environment, since they need Python 3.14.

`run_peer` starts this file there, with the arguments and the result in JSON files.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np


def run_peer(python: str, name: str, **arguments: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the test rows' means and sds (NaN if it has none), and the fit's CPU seconds."""
    environment = os.environ | {"RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with TemporaryDirectory() as directory:
        path = Path(directory, "exchange.json")
        path.write_text(json.dumps(arguments, default=np.ndarray.tolist))
        subprocess.run([python, "-I", __file__, name, path], env=environment, check=True)
        mean, std, seconds = json.loads(path.read_text())
    return np.array(mean), np.array(std), seconds


def _fit_egobox(X: list, y: list, X_test: list, seed: int) -> tuple[Any, Any, float]:
    """It chooses between the RBF and Matern 5/2 kernels, with a constant trend."""
    from egobox import CorrelationSpec, Gpx, RegressionSpec

    kernels = CorrelationSpec.SQUARED_EXPONENTIAL | CorrelationSpec.MATERN52
    start = time.process_time()
    builder = Gpx.builder(regr_spec=RegressionSpec.CONSTANT, corr_spec=kernels, seed=seed)
    model = builder.fit(np.array(X), np.array(y))
    seconds = time.process_time() - start
    mean, std = model.predict(np.array(X_test), return_std=True)
    return mean, std, seconds


def _fit_catboost(X: list, y: list, X_test: list, categories: list[int]) -> tuple[Any, Any, float]:
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(thread_count=1, verbose=False, allow_writing_files=False)
    start = time.process_time()
    model.fit(X, y, cat_features=categories)
    seconds = time.process_time() - start
    return model.predict(X_test), np.full(len(X_test), np.nan), seconds


if __name__ == "__main__":
    exchange = Path(sys.argv[2])
    peers: dict[str, Any] = {"egobox": _fit_egobox, "catboost": _fit_catboost}
    result = peers[sys.argv[1]](**json.loads(exchange.read_text()))
    exchange.write_text(json.dumps(result, default=np.ndarray.tolist))
