"""The first stage of the baseline's search: one stationary kernel, with no warps."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.baseline.candidates import (
    compute_relevance,
    compute_residuals,
    get_feature_map,
    is_noisy,
    make_start,
)
from dklab.estimators.baseline.residual_tests import find_dependent_inputs, find_short_length_scale
from dklab.gp.inference.lbfgs import MAPEstimate, find_map_estimate
from dklab.gp.model import TrainingData

__all__ = [
    "SEARCH_ROW_COUNT",
    "clip_warm_start",
    "fit_first_kernel",
    "get_free_inputs",
    "get_loss",
    "regroup_scales",
    "search_kernels",
]

SEARCH_ROW_COUNT = 300  # the search runs on this many rows, and only its last steps on more
MAX_TEST_ROW_COUNT = 5000
MAX_FREE_INPUT_COUNT = 30
MIN_ROWS_PER_INPUT = 4
SELECTION_ROUND_COUNT, INPUTS_PER_ROUND = 5, 10
MIN_UNEXPLAINED_VARIANCE = 0.02


def search_kernels(
    data: TrainingData, kernels: Sequence[str]
) -> tuple[list[MAPEstimate], TrainingData]:
    """Return an estimate for each kernel, and the subset of rows that they were fitted on."""
    first, subset = fit_first_kernel(data, kernels[0]), data.take_first(SEARCH_ROW_COUNT)
    # The marginal likelihood often has a second mode, with short length scales and little noise.
    rough = make_start(kernels[0], get_feature_map(first).scale_groups, data.x)
    rough.theta[0, 1] -= 2
    rough.theta[0, 2:] += 1
    first = min(first, find_map_estimate(rough, subset), key=get_loss)
    first, subset = _restart_at_short_scale(first, data) or (first, subset)
    estimates = [first]
    for kernel in kernels[1:]:
        gp_model = replace(first.gp_model, kernel=kernel)
        thetas = [first.theta if is_noisy(first) else clip_warm_start(first)]
        if kernel == "rbf" and not (is_noisy(first) and len(subset.y) > SEARCH_ROW_COUNT / 2):
            thetas.append(rough.theta)  # the smoothest kernel tolerates a poor start least
        starts = (MAPEstimate(gp_model, theta) for theta in thetas)
        estimates.append(min((find_map_estimate(start, subset) for start in starts), key=get_loss))
    return estimates, subset


def fit_first_kernel(data: TrainingData, kernel: str, tolerance: float = 0.05) -> MAPEstimate:
    """Fit on the first rows. In a wide table a length scale for every input would overfit, so
    inputs share one until the residuals show that they matter."""
    subset, input_count = data.take_first(SEARCH_ROW_COUNT), data.x.shape[1]
    if input_count <= np.clip(len(subset.y) / MIN_ROWS_PER_INPUT, 8, MAX_FREE_INPUT_COUNT):
        return find_map_estimate(
            make_start(kernel, range(input_count), data.x), subset, tolerance=tolerance
        )
    tested = data.take_first(MAX_TEST_ROW_COUNT)
    x, residuals = tested.x.cpu().numpy(), tested.y.cpu().numpy()
    selected: list[int] = []
    estimate = None
    for _ in range(SELECTION_ROUND_COUNT):
        added = [index for index in find_dependent_inputs(x, residuals) if index not in selected]
        added = added[: min(INPUTS_PER_ROUND, MAX_FREE_INPUT_COUNT - len(selected))]
        if estimate is not None and not added:
            break
        selected += added
        groups = [selected.index(i) if i in selected else len(selected) for i in range(input_count)]
        start = make_start(kernel, groups, data.x)
        start.theta[0, 2:] -= 1
        start.theta[0, 2 : 2 + len(selected)] = -math.log(max(len(selected), 1)) / 2
        estimate = find_map_estimate(start, subset, tolerance=tolerance)
        residuals = compute_residuals(estimate, tested, SEARCH_ROW_COUNT)[0]
    assert estimate is not None
    return estimate


def get_free_inputs(estimate: MAPEstimate) -> list[int]:
    """Return the inputs that share their length scale with no other, most relevant first."""
    groups = np.array(get_feature_map(estimate).scale_groups)
    order = np.argsort(-compute_relevance(estimate), kind="stable")
    return order[np.bincount(groups)[groups[order]] == 1].tolist()


def regroup_scales(estimate: MAPEstimate) -> MAPEstimate:
    """Give every input of an "ard" estimate a length scale of its own."""
    groups = list(get_feature_map(estimate).scale_groups)
    start = make_start(str(estimate.gp_model.kernel), range(len(groups)), estimate.theta)
    theta = torch.cat([estimate.theta[:, :2], estimate.theta[:, 2:][:, groups]], 1)
    return replace(estimate, gp_model=start.gp_model, theta=theta)


def clip_warm_start(estimate: MAPEstimate) -> Tensor:
    """Turn one kernel's optimum into another's start. On noise-free data it has a huge signal and
    no noise, which would leave a smoother kernel's matrix singular."""
    theta = estimate.theta.clone()
    excess = (theta[0, 0] - 1).clamp(min=0)
    theta[0, 0] -= excess
    theta[0, 1].clamp_(min=-7)
    theta[0, 2 : theta.shape[1] - len(get_feature_map(estimate).term_inputs)] += excess / 4
    return theta


def get_loss(estimate: MAPEstimate) -> float:
    return estimate.loss


def _restart_at_short_scale(
    estimate: MAPEstimate, data: TrainingData
) -> tuple[MAPEstimate, TrainingData] | None:
    """A random subset is too sparse to show a short length scale, which then passes for noise.
    If the residuals show one, search on a subset of adjacent rows."""
    tested = data.take_first(MAX_TEST_ROW_COUNT)
    residuals = compute_residuals(estimate, tested, SEARCH_ROW_COUNT)[0]
    if residuals.var() < MIN_UNEXPLAINED_VARIANCE:
        return None
    result = find_short_length_scale(tested.x.cpu().numpy(), residuals, get_free_inputs(estimate))
    if result is None:
        return None
    inputs, distance = result
    distances = (tested.x[:, inputs] - tested.x[:, inputs].median(0).values).square().sum(1)
    subset = tested.take_rows(distances.argsort(stable=True)[:SEARCH_ROW_COUNT].sort().values)
    theta = clip_warm_start(estimate)
    theta[0, :2] = theta.new_tensor([0, -3])
    groups = get_feature_map(estimate).scale_groups
    theta[0, [2 + groups[index] for index in inputs]] = -math.log(3 * distance)
    restarted = find_map_estimate(replace(estimate, theta=theta), subset)
    # Compare on rows that are dense enough, and that are not only the subset's.
    compared = data.take_first(4 * SEARCH_ROW_COUNT)
    losses = [find_map_estimate(each, compared, max_steps=3).loss for each in (restarted, estimate)]
    return (restarted, subset) if losses[0] < losses[1] else None
