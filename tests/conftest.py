import signal

import joblib
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

# Test files run side by side.
torch.set_num_threads(1)
threadpool_limits(1)
# A background job starts with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One to spare, since the cluster tests mostly wait."""
    return joblib.cpu_count() + 1


def make_base_data(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 3))
    return X, np.sin(6 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.05, rows)


@pytest.fixture(scope="session")
def base():
    """Training inputs and target, then test inputs and target."""
    return *make_base_data(60, 0), *make_base_data(200, 1)
