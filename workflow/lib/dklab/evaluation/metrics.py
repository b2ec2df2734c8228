"""The one scorer of every model's predictions."""

from dataclasses import fields

import numpy as np

from dklab.evaluation.records import Metrics
lazy from dklab.estimators.prediction import Prediction

__all__ = ["METRIC_NAMES", "compute_metrics", "is_covered"]

METRIC_NAMES = tuple(each.name for each in fields(Metrics))


def is_covered(cdf: np.ndarray, level: float = 0.95) -> np.ndarray:
    """Whether values lie in their central intervals, given the predictive CDF at each."""
    return np.abs(cdf - 0.5) <= level / 2


def compute_metrics(
    prediction: Prediction, y: np.ndarray, truth: np.ndarray | None = None
) -> Metrics:
    """RMSE is against the noise-free truth where that is known, and the rest against observations.

    The `obs_` scores hold the same interval against the truth, as the notebook does.
    """
    scores = {
        "rmse": np.sqrt(np.mean((prediction.mean - (y if truth is None else truth)) ** 2)),
        "crps": prediction.crps(y).mean(),
    }
    for prefix, values in (("", y), ("obs_", truth)):
        if values is not None:
            scores[f"{prefix}nlpd"] = -prediction.log_prob(values).mean()
            scores[f"{prefix}coverage95"] = is_covered(prediction.compute_pit(values)).mean()
    if invalid := [f"{name}={value}" for name, value in scores.items() if not np.isfinite(value)]:
        raise FloatingPointError(f"Non-finite metric: {', '.join(invalid)}.")
    return Metrics(**{name: float(value) for name, value in scores.items()})
