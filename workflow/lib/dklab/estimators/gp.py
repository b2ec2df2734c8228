"""The baseline GP."""

from collections.abc import Sequence
from typing import Any

from dklab.estimators.baseline.averaging import Baseline, average_estimates
from dklab.estimators.baseline.structure_search import MAX_EXACT_ROW_COUNT, BaselineSearch
from dklab.estimators.kernel_regressor import KernelRegressor
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.training_problem import TrainingProblem
from dklab.gp.kernels import KERNELS
from dklab.gp.structured_kernels import get_base_kernel
from dklab.utils.errors import make_unknown_name_error

__all__ = ["GPRegressor", "check_kernel"]

STRUCTURES = ("auto", "ard")


class GPRegressor(KernelRegressor):
    """A Gaussian process with learned noise, warps, and additive or product structure.

    Parameters
    ----------
    kernel : {"auto", "rbf", "matern32", "matern52"}
        "auto" tries each.
    structure : {"auto", "ard"}
        "auto" averages over the warps and structures that the data support. "ard" is one
        stationary kernel with a length scale for each input, and no warps.
    noise_std : float or array of shape (rows,), optional
        The known sd of the noise, in the units of y; 0 for a deterministic simulator.
    warm_start : bool
        `fit` continues from the fitted parameters, and skips the search for a structure.
    device : str
        "cpu" or "cuda".
    random_state : int or None
        Chooses the rows that the search begins on.

    Attributes
    ----------
    kernel_ : str
        The base kernel of the component with most weight.
    structure_ : str
        Its structure and warps, in words.
    outlier_indices_ : array of int
        The rows of X with a gross value, which the fit left out.
    """

    def __init__(
        self,
        *,
        kernel: str = "auto",
        structure: str = "auto",
        noise_std: Any = None,
        warm_start: bool = False,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.structure = structure
        self.noise_std = noise_std
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state

    @property
    def kernel_(self) -> str:
        return get_base_kernel(self.mixture_.components[0].ensemble.gp_model.kernel)

    def _check_settings(self) -> None:
        check_kernel(self.kernel, list(KERNELS))
        if self.structure not in STRUCTURES:
            raise make_unknown_name_error("structure", self.structure, STRUCTURES)

    def _fit_baseline(self, problem: TrainingProblem, seed: int) -> Baseline:
        search = BaselineSearch(problem.data, self.kernel, self.structure, problem.target_zero)
        estimates, fitted_data = search.refine_estimates(MAX_EXACT_ROW_COUNT)
        is_averaged = self.structure == "auto"
        estimates = estimates if is_averaged else estimates[:1]
        return average_estimates(estimates, fitted_data, problem, MAX_EXACT_ROW_COUNT, is_averaged)

    def _fit_mixture(self, problem: TrainingProblem, seed: int) -> tuple[FittedMixture, str]:
        baseline = self._fit_baseline(problem, seed)
        self.structure_, self.is_approximate_ = baseline.description, baseline.is_approximate
        kernel = get_base_kernel(baseline.mixture.components[0].ensemble.gp_model.kernel)
        return baseline.mixture, f"{kernel}: {baseline.description}"


def check_kernel(kernel: str, choices: Sequence[str]) -> None:
    if kernel not in ("auto", *choices):
        raise make_unknown_name_error("kernel", kernel, ["auto", *choices])
