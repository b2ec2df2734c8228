"""Deep kernel learning: a neural feature map under a Gaussian-process head."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dklab.analysis.sensitivity.indices import compute_sobol_indices
    from dklab.estimators.deep_kernel.regressor import DeepKernelRegressor
    from dklab.estimators.gp import GPRegressor
    from dklab.estimators.low_rank import LowRankRegressor
    from dklab.reporting.figures.calibration import plot_implausibility, plot_posterior
    from dklab.serialization.model_file import load
    from dklab.surrogates.calibration import calibrate_parameters

__all__ = [
    "DeepKernelRegressor",
    "GPRegressor",
    "LowRankRegressor",
    "calibrate_parameters",
    "compute_sobol_indices",
    "load",
    "plot_implausibility",
    "plot_posterior",
]

# Imported on first use, because planning a study and `--help` must not wait for torch.
_MODULES = {
    "DeepKernelRegressor": "estimators.deep_kernel.regressor",
    "GPRegressor": "estimators.gp",
    "LowRankRegressor": "estimators.low_rank",
    "calibrate_parameters": "surrogates.calibration",
    "compute_sobol_indices": "analysis.sensitivity.indices",
    "load": "serialization.model_file",
    "plot_implausibility": "reporting.figures.calibration",
    "plot_posterior": "reporting.figures.calibration",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dklab' has no attribute {name!r}")
    return getattr(import_module(f"dklab.{_MODULES[name]}"), name)
