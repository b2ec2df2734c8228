"""Starts for the baseline's candidates, each derived from a fitted one."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from dklab.estimators.baseline.ard_search import clip_warm_start, regroup_scales
from dklab.estimators.baseline.candidates import get_feature_map, is_noisy, make_start
from dklab.gp.inference.lbfgs import PRIOR_SCALE_FACTOR, MAPEstimate, WarpPrior
from dklab.gp.structured_kernels import get_base_kernel

__all__ = [
    "add_terms",
    "add_warps",
    "make_trend",
    "prepare_refit",
    "remove_target_warp",
    "replace_kernel",
    "shrink_scales",
]

SHRINKAGE_STD = 0.7  # of the log length scales
TREND_LOG_SCALE, TREND_LOG_SCALE_STD = -4.5, 0.5
MAX_LOG_NOISE_SHARE = -0.1
MIN_ROWS_PER_FREE_SCALE = 15


def replace_kernel(estimate: MAPEstimate, kernel: str) -> MAPEstimate:
    gp_model = replace(estimate.gp_model, kernel=get_feature_map(estimate).make_kernel(kernel))
    theta = estimate.theta if is_noisy(estimate) else clip_warm_start(estimate)
    return replace(estimate, gp_model=gp_model, theta=theta)


def add_warps(estimate: MAPEstimate, prior: WarpPrior) -> MAPEstimate:
    theta = estimate.theta.clone()
    if prior.center.any():  # the optimum of skewed columns is a poor start once they are symmetric
        theta = estimate.gp_model.build_prior(theta).start[None]
    else:
        theta[0, 1].clamp_(min=theta[0, 0] - 18)
    return replace(estimate, theta=theta, warp_prior=prior, curvature=prior.center)


def remove_target_warp(estimate: MAPEstimate) -> MAPEstimate:
    prior = estimate.warp_prior
    assert prior is not None and estimate.curvature is not None
    mask = torch.ones_like(prior.center)
    mask[-1] = 0
    center, lower, upper = (vector * mask for vector in (prior.center, prior.lower, prior.upper))
    fixed = replace(prior, center=center, lower=lower, upper=upper)
    return replace(estimate, warp_prior=fixed, curvature=estimate.curvature * mask)


def add_terms(
    estimate: MAPEstimate, kernel: str, structure: str, term_inputs: Sequence[int]
) -> MAPEstimate:
    """Start a structured kernel afresh, with the warps of `estimate`."""
    groups = list(get_feature_map(estimate).scale_groups)
    if structure == "product":  # its joint kernel takes only the other inputs
        remaining = sorted({group for i, group in enumerate(groups) if i not in term_inputs})
        groups = [-1 if i in term_inputs else remaining.index(g) for i, g in enumerate(groups)]
    start = make_start(kernel, groups, estimate.theta, structure, term_inputs)
    return replace(start, warp_prior=estimate.warp_prior, curvature=estimate.curvature)


def shrink_scales(estimate: MAPEstimate) -> MAPEstimate:
    """Pull the length scales toward a common value, since noisy rows determine them poorly."""
    log_scale = -math.log(len(get_feature_map(estimate).scale_groups)) / 2 - 0.7
    return _constrain_scales(estimate, log_scale, SHRINKAGE_STD, log_signal=0)


def make_trend(estimate: MAPEstimate) -> MAPEstimate:
    """With very long length scales and a large signal, a stationary kernel is a linear trend."""
    log_signal = -2 * TREND_LOG_SCALE - math.log(len(get_feature_map(estimate).scale_groups))
    return _constrain_scales(estimate, TREND_LOG_SCALE, TREND_LOG_SCALE_STD, log_signal)


def prepare_refit(estimate: MAPEstimate, row_count: int) -> MAPEstimate:
    """Restart what more rows may need although fewer could do without it."""
    feature_map = get_feature_map(estimate)
    if feature_map.structure != "ard" or estimate.prior_std is not None:
        return estimate
    input_count = len(feature_map.scale_groups)
    if row_count >= MIN_ROWS_PER_FREE_SCALE * input_count:
        estimate = regroup_scales(estimate)
    theta = estimate.theta.clone()
    if theta[0, 1] > MAX_LOG_NOISE_SHARE:  # the subset showed next to no signal
        kernel, groups = (
            get_base_kernel(estimate.gp_model.kernel),
            get_feature_map(estimate).scale_groups,
        )
        theta = make_start(kernel, groups, theta).theta
        theta[0, :2] = theta.new_tensor([-2, 0])
    theta[:, 2:].clamp_(
        min=-3.5 - math.log(max(input_count / 30, 1)) - theta[0, 0].clamp(min=0) / 2
    )
    return replace(estimate, theta=theta)


def _constrain_scales(
    estimate: MAPEstimate, log_scale: float, log_scale_std: float, log_signal: float
) -> MAPEstimate:
    prior = estimate.gp_model.build_prior(estimate.theta)
    center, std = prior.center.clone(), prior.scale * PRIOR_SCALE_FACTOR
    center[0], center[2:], std[2:] = log_signal, log_scale, log_scale_std
    theta = center[None].clone()
    theta[0, 1] = estimate.theta[0, 1].clamp(min=-3)
    return replace(estimate, theta=theta, prior_center=center, prior_std=std)
