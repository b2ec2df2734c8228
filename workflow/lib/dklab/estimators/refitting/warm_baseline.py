"""The baseline GP, continued from the components of an earlier fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from dklab.estimators.baseline import starts
from dklab.estimators.baseline.ard_search import SEARCH_ROW_COUNT, fit_first_kernel
from dklab.estimators.baseline.averaging import Baseline, average_estimates
from dklab.estimators.baseline.candidates import get_feature_map, is_noisy
from dklab.estimators.baseline.structure_search import (
    MAX_COMPARISON_ROW_COUNT,
    REFIT_TOLERANCE_PER_ROW,
    BaselineSearch,
)
from dklab.estimators.baseline.warp_prior import make_warp_prior
from dklab.estimators.component import MixtureComponent
from dklab.estimators.training_problem import TrainingProblem
from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.gp.inference.lbfgs import MAPEstimate, find_map_estimate
from dklab.gp.model import DEFAULT_JITTER, TrainingData
from dklab.preprocessing.warps import MIN_CURVATURE

__all__ = ["continue_baseline"]

MAX_STEP_COUNT = 40
SUBSET_TOLERANCE = 0.05  # in nats
# In nats, and in nats per row: how far a fresh stationary kernel may be ahead of every candidate.
MAX_DEFICIT, MAX_DEFICIT_PER_ROW = 3.0, 0.03


@dataclass
class ContinuedSearch(BaselineSearch):
    """Has the candidates of an earlier fit, optimized on `row_count` rows, and a fresh kernel."""

    components: Sequence[MixtureComponent]
    row_count: int

    def __post_init__(self) -> None:
        kernel = "matern52" if self.kernel == "auto" else self.kernel
        self.ard_estimates = [fit_first_kernel(self.data, kernel, tolerance=1)]
        self.subset, self.estimates = self.data.take_first(SEARCH_ROW_COUNT), self.ard_estimates
        if not self.components:
            return
        initial = [_make_start(each, self.data, self.target_zero) for each in self.components]
        is_costly = len(initial) > 1 or get_feature_map(initial[0]).term_inputs
        count = min(self.row_count, MAX_COMPARISON_ROW_COUNT) if is_costly else self.row_count
        self.subset = self.data.take_first(count)
        self.estimates = list(map(self._continue_estimate, initial))
        # A component does not record that its length scales were shrunk, and noisy rows need that.
        joint = [each for each in self.estimates if not get_feature_map(each).term_inputs]
        is_small = len(self.data.y) <= MAX_COMPARISON_ROW_COUNT
        if joint and is_noisy(joint[0]) and self.structure == "auto" and is_small:
            self.estimates.append(self._continue_estimate(starts.shrink_scales(joint[0])))

    @property
    def is_competitive(self) -> bool:
        """Whether a candidate explains the rows about as well as the fresh kernel does."""
        fresh = find_map_estimate(self.ard_estimates[0], self.subset, max_steps=0)
        margin = MAX_DEFICIT + MAX_DEFICIT_PER_ROW * min(len(self.subset.y), SEARCH_ROW_COUNT)
        return min(each.loss for each in self.estimates) < fresh.loss + margin

    def _continue_estimate(self, start: MAPEstimate) -> MAPEstimate:
        count = len(self.subset.y)
        tolerance = (
            REFIT_TOLERANCE_PER_ROW * count if count > SEARCH_ROW_COUNT else SUBSET_TOLERANCE
        )
        return find_map_estimate(start, self.subset, MAX_STEP_COUNT, tolerance)


def continue_baseline(
    components: Sequence[MixtureComponent],
    problem: TrainingProblem,
    kernel: str,
    structure: str,
    row_count: int,
) -> Baseline | None:
    """Return None if the components do not suit the rows. With none, fit one stationary kernel.

    `kernel` and `structure` are those of `GPRegressor`. Beyond `row_count` rows it is sparse.
    """
    data = problem.data
    maps = [component.ensemble.gp_model.feature_map for component in components]
    # A sparse posterior has no terms.
    if not all(
        isinstance(each, StructuredFeatureMap)
        and not (each.term_inputs and len(data.y) > row_count)
        for each in maps
    ):
        return None
    search = ContinuedSearch(data, kernel, structure, problem.target_zero, components, row_count)
    if not search.is_competitive:
        return None
    estimates, fitted_data = search.refine_estimates(row_count)
    is_averaged = structure == "auto"
    estimates = estimates if is_averaged else estimates[:1]
    return average_estimates(estimates, fitted_data, problem, row_count, is_averaged)


def _make_start(component: MixtureComponent, data: TrainingData, target_zero: float) -> MAPEstimate:
    ensemble, transform = component.ensemble, component.transform
    # New rows may need the jitter again; the search ends by removing it where it can.
    start = MAPEstimate(replace(ensemble.gp_model, noise_floor=DEFAULT_JITTER), ensemble.theta)
    if transform.input_warp is None:
        return start
    curvature = torch.nn.functional.pad(transform.input_warp.curvature, (0, 1))
    inputs = torch.where(curvature.abs() > MIN_CURVATURE)[0].tolist()
    prior = make_warp_prior(data, inputs, target_zero)
    if transform.target_warp is None:
        return starts.remove_target_warp(replace(start, warp_prior=prior, curvature=curvature))
    curvature[-1] = transform.target_warp.curvature[0]
    return replace(start, warp_prior=prior, curvature=curvature)
