"""The baseline's search over warps and kernel structures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dklab.estimators.baseline import starts
from dklab.estimators.baseline.ard_search import get_free_inputs, get_loss, search_kernels
from dklab.estimators.baseline.candidates import (
    PARAMETER_PENALTY,
    compute_relevance,
    compute_score,
    count_active_parameters,
    get_feature_map,
    has_target_warp,
    is_noisy,
    make_start,
    make_transform,
)
from dklab.estimators.baseline.warp_prior import make_warp_prior
from dklab.estimators.component import DataTransform
from dklab.gp.inference.lbfgs import MAPEstimate, find_map_estimate
from dklab.gp.model import TrainingData
from dklab.gp.structured_kernels import get_base_kernel
from dklab.utils.progress import show_progress

__all__ = ["MAX_EXACT_ROW_COUNT", "BaselineSearch"]

MAX_EXACT_ROW_COUNT = 2000  # beyond it the posterior is sparse, with as many inducing points
MAX_COMPARISON_ROW_COUNT = 1000
MIN_STRUCTURE_ROW_COUNT = 12
MAX_TERM_CELLS = 1_000_000  # terms times rows squared, in the search
MAX_CANDIDATE_COUNT = 3
# In nats: how far behind a candidate may be, and what a warp must gain to enter the later ones.
PRUNING_THRESHOLD, MIN_WARP_GAIN = 25.0, 3.0
# In nats. With noise, a subset cannot tell the kernels apart, and a rough one is the safer guess.
SMOOTHNESS_PENALTIES = {"matern32": 0.0, "matern52": 1.0, "rbf": 2.0}
REFIT_TOLERANCE_PER_ROW = 0.002  # in nats
NOISE_FREE_LOG_RATIO = -18.0
MIN_NETWORK_WARP_GAIN = 0.2  # in nats per row; a warp bends the planes that a network finds easily
MAX_OMITTED_VARIANCE = 0.02
MIN_ROWS_PER_NETWORK_INPUT = 5


@dataclass
class BaselineSearch:
    """Finds candidate models for standardized rows in random order.

    Attributes
    ----------
    kernel, structure : as in `GPRegressor`
    target_zero : the standardized value of a target of 0
    """

    data: TrainingData
    kernel: str
    structure: str
    target_zero: float

    def __post_init__(self) -> None:
        kernels = ("matern52", "matern32", "rbf") if self.kernel == "auto" else (self.kernel,)
        self.ard_estimates, self.subset = search_kernels(self.data, kernels)
        self.ard_estimates.sort(key=get_loss)
        self.estimates = list(self.ard_estimates)
        if self.structure == "auto" and len(self.data.y) >= MIN_STRUCTURE_ROW_COUNT:
            self.estimates += self._search_structures()

    def refine_estimates(self, max_row_count: int) -> tuple[list[MAPEstimate], TrainingData]:
        """Finish the search on more rows. Return the best estimates first, and their rows."""
        estimates, data = self.estimates, self.subset
        if len(self.data.y) > max_row_count:  # the terms would multiply a sparse posterior's cost
            estimates = [each for each in estimates if not get_feature_map(each).term_inputs]
        larger = self.data.take_first(min(MAX_COMPARISON_ROW_COUNT, max_row_count))
        if len(larger.y) > len(data.y):
            estimates, data = _refit_estimates(_prune_estimates(estimates, 2), larger), larger
        estimates, larger = _prune_estimates(estimates), self.data.take_first(max_row_count)
        # Parameters change little with the last few rows, and additive terms are costly.
        if len(larger.y) > 1.5 * len(data.y) and not get_feature_map(estimates[0]).term_inputs:
            estimates, data = _refit_estimates(estimates[:1], larger), larger
        estimates = _prune_estimates([_remove_jitter(estimates[0], data), *estimates[1:]])
        estimates = _select_against_null_model(estimates, data)
        # Without noise, a jump lets a structure win the likelihood by far and still predict worse.
        if (
            not is_noisy(estimates[0])
            and self.structure == "auto"
            and len(self.data.y) <= max_row_count
        ):
            fallback = self.ard_estimates[0]
            if all(
                each.curvature is not None or get_feature_map(each).term_inputs
                for each in estimates
            ):
                estimates.append(find_map_estimate(fallback, data, max_steps=0))
        return estimates, data

    def select_network_transform(self, transforms_inputs: bool) -> DataTransform:
        """Return the warps for the networks, and of a wide table the inputs that matter."""
        joint = [each for each in self.estimates if not get_feature_map(each).term_inputs]
        best, transform = min(joint, key=compute_score), DataTransform()
        gain = compute_score(self.ard_estimates[0]) - compute_score(best)
        if gain > MIN_NETWORK_WARP_GAIN * len(self.subset.y):
            transform = make_transform(best, self.subset)
        if not transforms_inputs:
            return replace(transform, input_warp=None)
        ard, input_count = self.ard_estimates[0], self.data.x.shape[1]
        columns = sorted(get_free_inputs(ard))
        omitted_variance = np.square(np.delete(compute_relevance(ard), columns)).sum()
        is_sparse = 0 < len(columns) < input_count and omitted_variance < MAX_OMITTED_VARIANCE
        is_wide = len(self.data.y) < MIN_ROWS_PER_NETWORK_INPUT * input_count
        return replace(transform, input_columns=columns) if is_sparse and is_wide else transform

    def _search_structures(self) -> Iterator[MAPEstimate]:
        data, best = self.subset, self.ard_estimates[0]
        if is_noisy(best):
            best = min(
                self.ard_estimates, key=lambda e: e.loss + SMOOTHNESS_PENALTIES[_get_kernel(e)]
            )
        inputs = get_free_inputs(best)
        prior = make_warp_prior(self.data, inputs, self.target_zero)
        yield (warped := self._fit_estimate(starts.add_warps(best, prior)))
        parent = warped if compute_score(warped) < compute_score(best) - MIN_WARP_GAIN else best
        yield self._fit_estimate(starts.make_trend(parent))
        kernels = [_get_kernel(best)]
        if is_noisy(warped):
            yield self._fit_estimate(starts.shrink_scales(warped))
            if has_target_warp(warped):
                yield self._fit_estimate(starts.shrink_scales(starts.remove_target_warp(warped)))
        elif self.kernel == "auto":
            kernels = ["matern52", "rbf"]
            for kernel in kernels:
                if kernel != _get_kernel(best):
                    yield self._fit_estimate(starts.replace_kernel(warped, kernel))

        terms = [index for index in inputs if len(data.x[:, index].unique()) > 2]
        terms = sorted(terms[: min(MAX_TERM_CELLS // len(data.y) ** 2, len(data.y) // 4)])
        for structure in ("additive", "product")[: len(terms)]:
            estimate = self._fit_estimate(starts.add_terms(parent, kernels[0], structure, terms))
            yield estimate
            # The terms can explain what had passed for noise.
            if self.kernel == "auto" and kernels[0] != "rbf" and not is_noisy(estimate):
                yield self._fit_estimate(starts.replace_kernel(estimate, "rbf"))

    def _fit_estimate(self, start: MAPEstimate) -> MAPEstimate:
        return find_map_estimate(start, self.subset, tolerance=0.15)


def _get_kernel(estimate: MAPEstimate) -> str:
    return get_base_kernel(estimate.gp_model.kernel)


def _refit_estimates(estimates: Sequence[MAPEstimate], data: TrainingData) -> list[MAPEstimate]:
    results: list[MAPEstimate] = []
    tolerance = max(REFIT_TOLERANCE_PER_ROW * len(data.y), 0.5)
    for estimate in show_progress(estimates, "baseline"):
        start = starts.prepare_refit(estimate, len(data.y))
        trial = find_map_estimate(start, data, max_steps=6, tolerance=tolerance)
        is_competitive = trial.loss < min(map(get_loss, results), default=math.inf) + 5
        if is_competitive:
            trial = find_map_estimate(trial, data, max_steps=20, tolerance=tolerance)
        results.append(trial)
    return results


def _prune_estimates(estimates: Sequence[MAPEstimate], leniency: float = 1) -> list[MAPEstimate]:
    """Keep the best few by score, and drop what is far behind. A warp of the target can win the
    likelihood by far and still lose in RMSE, so with noise one estimate without it stays."""
    ordered = sorted(estimates, key=compute_score)
    limit = compute_score(ordered[0]) + leniency * PRUNING_THRESHOLD
    if is_noisy(ordered[0]):  # where unlike candidates average out each other's errors
        by_kind = {_get_kind(estimate): estimate for estimate in reversed(ordered)}
        ordered = sorted(by_kind.values(), key=compute_score)
    kept = [each for each in ordered[:MAX_CANDIDATE_COUNT] if compute_score(each) < limit]
    if is_noisy(ordered[0]) and all(map(has_target_warp, kept)):
        kept += [each for each in ordered if not has_target_warp(each)][:1]
    return kept


def _get_kind(estimate: MAPEstimate) -> tuple[str, bool, float | None]:
    """Return the structure, whether the target is warped, and any constraint on the scales."""
    structure, center = get_feature_map(estimate).structure, estimate.prior_center
    constraint = None if center is None else center[-1].item()
    return structure, has_target_warp(estimate), constraint


def _remove_jitter(estimate: MAPEstimate, data: TrainingData) -> MAPEstimate:
    """On a very smooth noise-free function, the jitter that keeps the search stable is what limits
    the accuracy. Continue with as little as the factorization allows."""
    theta = estimate.theta.clone()
    has_noise = theta[0, 1] - theta[0, 0] > NOISE_FREE_LOG_RATIO
    if has_noise if data.noise is None else data.noise.any():
        return estimate
    theta[0, 1] = theta[0, 0] - 33
    for noise_floor in (1e-16 * len(data.y), 1e-15 * len(data.y)):
        gp_model = replace(estimate.gp_model, noise_floor=noise_floor)
        trial = find_map_estimate(replace(estimate, gp_model=gp_model, theta=theta), data, 10, 1.0)
        if trial.loss < estimate.loss:
            return trial
    return estimate


def _select_against_null_model(
    estimates: list[MAPEstimate], data: TrainingData
) -> list[MAPEstimate]:
    """A search over many parameters finds patterns in pure noise. Unless one beats a nearly
    constant function by more than chance would, return that function."""
    null = make_start(_get_kernel(estimates[0]), [0] * data.x.shape[1], data.x)
    null.theta[0] = null.theta.new_tensor([-4, 0, -2])
    null = find_map_estimate(null, data, max_steps=0)
    # The null model has the two variances too.
    is_significant = any(
        null.loss - each.loss > PARAMETER_PENALTY * max(count_active_parameters(each) - 2, 1)
        for each in estimates
    )
    return estimates if is_significant or not data.y.any() else [null]
