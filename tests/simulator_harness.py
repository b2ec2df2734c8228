"""Running simulators through the library, in the current directory."""

import json
import textwrap
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.spatial.distance import cdist

from dklab.analysis import acquisition
from dklab.analysis.active_learning import ActiveConfig, ActiveLoop
from dklab.estimators.prediction import Prediction
from dklab.io.columns import ConvertedTable
from dklab.simulation.narrowing import resolve_sampled_inputs
from dklab.simulation.runner import SimulatorRunner
from dklab.simulation.sources import SimulatorSource
from dklab.simulation.spec import SimulatorSpec

STORE_DIRECTORY = Path("results/_runs")
CALL_LOGGER = """
def log_call(*values):
    with open({path!r}, "a") as file:
        print(list(values), file=file)
"""


def write_file(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(source))


def make_spec(**settings):
    defaults = {"simulator": "sim.py:f", "inputs": {"a": [0, 1]}, "sizes": [20]}
    return SimulatorSpec.from_config(defaults | settings)


def write_simulator(source, **settings):
    """Write a simulator in which `log_call(...)` appends to calls.txt, and return its spec."""
    spec = make_spec(**settings)
    logger = CALL_LOGGER.format(path=str(Path("calls.txt").absolute()))
    write_file(spec.path, textwrap.dedent(source) + logger)
    return spec


def read_calls():
    path = Path("calls.txt")
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def run_values(spec, *values, force=False):
    """Run a simulator whose only input is `a`."""
    with SimulatorRunner(spec, STORE_DIRECTORY) as runner:
        return runner.run_points([{"a": float(value)} for value in values], force)


def run_design(spec, force=False):
    spec = resolve_sampled_inputs(spec, STORE_DIRECTORY)
    with SimulatorRunner(spec, STORE_DIRECTORY) as runner:
        return runner.run_design(spec.design, range(spec.run_count), force)


class FixedKernelGP:
    """A GP with nothing to optimize. Another `lengthscale` stands for another version's model."""

    outlier_indices_ = ()

    def __init__(self, X, y, lengthscale):
        self.X, self.y, self.lengthscale = X, y, lengthscale

    def compute_kernel(self, X1, X2):
        return np.exp(-cdist(X1, X2) / self.lengthscale)

    def joint(self, table):
        X = table.matrix
        cross_covariance = self.compute_kernel(self.X, X)
        covariance = self.compute_kernel(self.X, self.X) + 1e-6 * np.eye(len(self.X))
        weights = np.linalg.solve(covariance, cross_covariance).T
        posterior_covariance = self.compute_kernel(X, X) - weights @ cross_covariance
        return weights @ self.y, posterior_covariance, np.full(len(X), 1e-6)

    def predict_distribution(self, table):
        mean, covariance, noise = self.joint(table)
        variance = covariance.diagonal().clip(0)
        return Prediction.from_gaussian(mean, np.sqrt(variance + noise), np.sqrt(variance))

    def predict(self, table, return_std):
        cross_covariance = self.compute_kernel(self.X, table.matrix)
        covariance = self.compute_kernel(self.X, self.X) + 1e-6 * np.eye(len(self.X))
        weights = np.linalg.inv(covariance) @ cross_covariance
        return self.y @ weights, np.sqrt(1 + 1e-6 - np.vecdot(weights, cross_covariance, axis=0))

    def compute_rmse(self, data):
        return np.sqrt(np.mean((self.joint(ConvertedTable(data.X, data.columns))[0] - data.y) ** 2))


def run_loop(source, config, seed=0, lengthscale=1.0, **options):
    def fit_model(data):
        return FixedKernelGP(data.X, data.y, lengthscale)

    loop = ActiveLoop(source, config, seed, fit_model, FixedKernelGP.compute_rmse, **options)
    with patch.object(acquisition, "CANDIDATE_COUNT", 128):
        return [loop.run_round(*each) for each in config.list_rounds()]


def run_simulator_loop(spec, settings, effort="quick", **options):
    config = ActiveConfig.from_mapping(settings)
    with SimulatorRunner(spec, STORE_DIRECTORY) as runner:
        return run_loop(SimulatorSource(runner, config.test, {"effort": effort}), config, **options)
