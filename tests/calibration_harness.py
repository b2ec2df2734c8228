"""Calibrations whose surrogates are formulas, so that the exact posterior is known."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from dklab.analysis.calibration.emulator import Emulator
from dklab.analysis.calibration.observations import read_observations
from dklab.analysis.calibration.posterior import Posterior
from dklab.analysis.calibration.result import Calibration
from dklab.simulation.input_space import InputSpace

UNIT_SQUARE = {"a": [0, 1], "b": [0, 1]}


@dataclass
class FormulaModel:
    """Both functions take one array for each input."""

    compute_mean: object
    compute_std: object = lambda *inputs: 1e-6
    adapter_ = SimpleNamespace(domain=SimpleNamespace(is_outside=lambda X: np.zeros(len(X), bool)))

    def predict(self, table, return_std):
        mean = self.compute_mean(*table.matrix.T)
        return mean, self.compute_std(*table.matrix.T) + 0 * mean


def make_posterior(models, observed, inputs=UNIT_SQUARE, constraints=(), history=None, priors=None):
    """`models` are by target, in the order of `observed`; a function stands for an exact model."""
    space = InputSpace.from_config(inputs, constraints)
    emulators = [
        Emulator(
            name,
            FormulaModel(model) if callable(model) else model,
            space.to_columns(),
            space,
            history,
        )
        for name, model in models.items()
    ]
    return Posterior(emulators, read_observations(observed), 0, priors)


def calibrate_formulas(*arguments, **options):
    posterior = make_posterior(*arguments, **options)
    return Calibration(posterior, posterior.space.to_columns(), 2000)
