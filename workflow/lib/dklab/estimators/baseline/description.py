"""The structure that the baseline found, in words."""

from collections.abc import Sequence

import numpy as np

from dklab.estimators.baseline.candidates import get_feature_map
from dklab.gp.inference.lbfgs import MAPEstimate
from dklab.gp.model import TrainingData

__all__ = ["describe_structure"]

MIN_TERM_VARIANCE = 0.01  # of the target's
MAX_TREND_RANGE = 0.3  # in length scales; over it a term is nearly linear
MIN_INPUT_CURVATURE, MIN_TARGET_CURVATURE = 0.7, 0.5
MAX_NAME_COUNT = 5


def describe_structure(
    estimate: MAPEstimate, data: TrainingData, input_names: Sequence[str], target_zero: float
) -> str:
    """Return a phrase such as "additive in x1 and x3; log target"."""
    feature_map, theta, phrases = get_feature_map(estimate), estimate.theta, []

    def add_phrase(template: str, indices: Sequence[int] | np.ndarray) -> None:
        names = list(dict.fromkeys(str(input_names[index]) for index in indices))
        if len(names) > MAX_NAME_COUNT:
            names[MAX_NAME_COUNT - 1 :] = [f"{len(names) - MAX_NAME_COUNT + 1} more"]
        if names:
            phrases.append(
                template.format(" and ".join(filter(None, [", ".join(names[:-1]), names[-1]])))
            )

    widths = (data.x.amax(0) - data.x.amin(0)).cpu().numpy()
    terms = np.array(feature_map.term_inputs, int)
    if feature_map.structure == "additive":
        scales = theta[0, -2 * len(terms) : -len(terms)].exp().cpu().numpy()
        variances = (
            (feature_map.compute_variances(theta[:, 2:])[0, :-1] * theta[0, 0].exp()).cpu().numpy()
        )
        is_active = variances * np.minimum(scales**2, 1) > MIN_TERM_VARIANCE
        is_trend = scales * widths[terms] < MAX_TREND_RANGE
        add_phrase("additive in {}", terms[is_active & ~is_trend])
        add_phrase("a trend in {}", terms[is_active & is_trend])
    elif feature_map.structure == "product":
        phrases.append("a product of one-dimensional terms")
    if not phrases:
        scales = feature_map.compute_input_scales(theta[:, 2:])[0].cpu().numpy()
        is_linear = (scales * widths < MAX_TREND_RANGE).all() and theta[0, 0] > 0
        phrases.append("a linear trend" if is_linear else "one joint kernel")
    if estimate.curvature is not None and estimate.warp_prior is not None:
        *curvatures, curvature = estimate.curvature.tolist()
        add_phrase("warped {}", np.flatnonzero(np.abs(curvatures) > MIN_INPUT_CURVATURE))
        if abs(curvature) > MIN_TARGET_CURVATURE:
            low, high = (
                value - target_zero for value in estimate.warp_prior.ranges[:, -1].tolist()
            )
            is_log = low > 0 and abs(curvature / np.log(high / low) - 1) < 0.3
            phrases.append("log target" if is_log else "warped target")
    return "; ".join(phrases)
