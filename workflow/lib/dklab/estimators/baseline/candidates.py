"""The baseline's candidate models: building one, and reading a fitted one."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.component import DataTransform
from dklab.gp.ensemble import Ensemble
from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.gp.inference.lbfgs import MAPEstimate
from dklab.gp.model import GPModel, TrainingData
from dklab.preprocessing.warps import Warp

__all__ = [
    "MIN_CURVATURE",
    "MIN_RELEVANCE",
    "PARAMETER_PENALTY",
    "compute_relevance",
    "compute_residuals",
    "compute_score",
    "count_active_parameters",
    "get_feature_map",
    "has_target_warp",
    "is_noisy",
    "make_start",
    "make_transform",
]

MIN_RELEVANCE = math.exp(-3)  # an input's typical gradient, in standardized units
MIN_CURVATURE = 0.3  # a warp with less is not counted as a parameter
MIN_LOG_NOISE_SHARE = -5.0
PARAMETER_PENALTY = 1.5  # in nats
CONSTRAINED_PARAMETER_SHARE = 0.25
MAX_VARIANCE_ROW_COUNT = 5000


def make_start(
    kernel: str,
    scale_groups: Sequence[int],
    like: Tensor,
    structure: str = "ard",
    term_inputs: Sequence[int] = (),
) -> MAPEstimate:
    feature_map = StructuredFeatureMap(scale_groups, structure, term_inputs)
    gp_model = GPModel(feature_map.make_kernel(kernel), feature_map)
    return MAPEstimate(gp_model, gp_model.build_prior(like).start[None])


def get_feature_map(estimate: MAPEstimate) -> StructuredFeatureMap:
    assert isinstance(estimate.gp_model.feature_map, StructuredFeatureMap)
    return estimate.gp_model.feature_map


def is_noisy(estimate: MAPEstimate) -> bool:
    return bool(estimate.theta[0, 1] > MIN_LOG_NOISE_SHARE)


def has_target_warp(estimate: MAPEstimate) -> bool:
    return estimate.curvature is not None and estimate.curvature[-1].item() != 0


def compute_relevance(estimate: MAPEstimate) -> np.ndarray:
    """Return each input's root mean square gradient under the prior."""
    scales = get_feature_map(estimate).compute_input_scales(estimate.theta[:, 2:])[0]
    return (scales * (estimate.theta[0, 0] / 2).exp()).cpu().numpy()


def count_active_parameters(estimate: MAPEstimate) -> int:
    """Count the two variances, and the length scales, terms and warps that have an effect."""
    feature_map, theta = get_feature_map(estimate), estimate.theta
    gradients = feature_map.compute_group_scales(theta[:, 2:])[0] * (theta[0, 0] / 2).exp()
    is_active = gradients > MIN_RELEVANCE
    term_count = len(feature_map.term_inputs)
    count = 2 + int(is_active.sum()) + int(is_active[len(is_active) - term_count :].sum())
    if estimate.prior_std is not None:  # a tight prior leaves each scale little freedom
        count = 3 + round(CONSTRAINED_PARAMETER_SHARE * (count - 3))
    if estimate.warp_prior is not None and estimate.curvature is not None:
        count += int(
            ((estimate.curvature - estimate.warp_prior.center).abs() > MIN_CURVATURE).sum()
        )
    return count


def compute_score(estimate: MAPEstimate) -> float:
    """The loss with a penalty between Akaike's and Schwarz's."""
    return estimate.loss + PARAMETER_PENALTY * count_active_parameters(estimate)


def make_transform(estimate: MAPEstimate, data: TrainingData) -> DataTransform:
    """Freeze the warps with the standardization of `data`, the rows that they were fitted on."""
    if estimate.warp_prior is None or estimate.curvature is None:
        return DataTransform()
    ranges, curvature = estimate.warp_prior.ranges, estimate.curvature
    input_warp = Warp.fit(data.x, curvature[:-1], ranges[:, :-1])
    target_warp = Warp.fit(data.y[:, None], curvature[-1:], ranges[:, -1:])
    return DataTransform(input_warp, target_warp if has_target_warp(estimate) else None)


def compute_residuals(
    estimate: MAPEstimate, data: TrainingData, train_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return every row's out-of-sample residual and predictive sd, for an estimate without warps
    that is conditioned on the first `train_count` rows."""
    train = data.take_first(train_count)
    ensemble = Ensemble.fit(estimate.gp_model, estimate.theta, train, train_count)
    indices = torch.arange(len(train.y), device=data.y.device)[None]
    mean, latent, noise = (part[0] for part in ensemble.predict_leave_one_out(train, indices))
    means, variances = [mean], [latent + noise]
    for start in range(train_count, len(data.y), MAX_VARIANCE_ROW_COUNT):
        part = data.take_rows(slice(start, start + MAX_VARIANCE_ROW_COUNT))
        z, _, noise = estimate.gp_model.compute_features(estimate.theta, part)
        if len(data.y) <= MAX_VARIANCE_ROW_COUNT:
            mean, latent = ensemble.posterior.predict(z)
        else:
            mean, latent = ensemble.posterior.predict_mean(z), latent.mean()
        means.append(mean[0])
        variances.append((latent + noise).expand_as(mean)[0])
    return (data.y - torch.cat(means)).cpu().numpy(), torch.cat(variances).sqrt().cpu().numpy()
