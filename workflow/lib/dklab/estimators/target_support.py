"""The values that a target can take, and predictive distributions that respect them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dklab.data.duplicates import assign_row_ids
from dklab.estimators.prediction import MIN_BOUND_DISTANCE, UNBOUNDED, Prediction
from dklab.utils.arrays import copy_sign, get_namespace

__all__ = ["TargetSupport"]

MIN_POINT_MASS_CELL_COUNT = 5
MIN_NOISE_FACTOR = 0.4  # censoring narrows the distribution near a bound as well
MAX_BOUND_APPROACH = 0.7  # of a component's mean, as a share of the mixture's distance
MIN_PILE_UP_SHARE = 0.1
NEGLIGIBLE_DISTANCE = 1e-4  # from a bound, in sds of the target
MIN_ASYMPTOTE_SHARE = 0.05  # more than a 95% interval may miss on one side
# In predictive sds. It leaves enough probability off the bound for a 95% interval to have a length.
ASYMPTOTE_BOUND_DISTANCE = 0.07
# A component's skew by its mean's distance from a soft bound, in sds. From 0.01 to 2 it is the
# reciprocal, which puts the end of the support on the bound.
SOFT_BOUND_DISTANCES = (-0.1, 0.01, 2.0, 4.0)


@dataclass(frozen=True)
class TargetSupport:
    """Bounds in the user's units.

    Attributes
    ----------
    hard : bounds that the target attains, such as 0 for a count. Predictions are censored there.
    soft : natural bounds that it never reaches, such as 0 for a price. Predictions near one are
        skewed away from it, but a mean may cross it, since the bound may hold only in the sample.
    bound_distance : the least distance of a mean from a hard bound, in predictive sds
    """

    hard: tuple[float, float] = UNBOUNDED
    soft: tuple[float, float] = UNBOUNDED
    mean: float = 0.0
    bound_distance: float = MIN_BOUND_DISTANCE

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray) -> TargetSupport:
        values, counts = np.unique(y, return_counts=True)
        if len(values) < 2:
            return cls()
        hard, soft = list(UNBOUNDED), list(UNBOUNDED)
        for side, end, neighbor, natural in ((0, 0, 1, (0,)), (1, -1, -2, (0, 1, 100))):
            is_pile_up = counts[end] >= max(MIN_PILE_UP_SHARE * len(y), 3.0 * int(counts[neighbor]))
            is_natural = values[end] in natural and (values[0] >= 0 or values[end] == 0)
            cell_count = assign_row_ids(X[y == values[end]][:1000]).max() + 1
            if (is_pile_up or is_natural) and cell_count >= MIN_POINT_MASS_CELL_COUNT:
                hard[side] = float(values[end])
        if values[0] > 0 and hard[0] == -np.inf:
            soft[0] = 0.0
        if values[-1] < 0 and hard[1] == np.inf:
            soft[1] = 0.0
        if values[0] >= 0 and 0.9 < values[-1] < 1 and hard[1] == np.inf:
            soft[1] = 1.0
        # Values on an asymptote, such as the tails of a bump, are too near the bound for an
        # interval that stays off it to reach them without a huge sd.
        bound_distance = MIN_BOUND_DISTANCE
        for side, bound in enumerate(soft):
            if np.mean(np.abs(y - bound) < NEGLIGIBLE_DISTANCE * y.std()) >= MIN_ASYMPTOTE_SHARE:
                hard[side], soft[side] = bound, UNBOUNDED[side]
                bound_distance = ASYMPTOTE_BOUND_DISTANCE
        return cls((hard[0], hard[1]), (soft[0], soft[1]), float(y.mean()), bound_distance)

    @property
    def is_censored(self) -> bool:
        return self.hard != UNBOUNDED

    @property
    def has_point_mass(self) -> bool:
        """Whether the target attains a hard bound, and does not only approach it."""
        return self.is_censored and self.bound_distance == MIN_BOUND_DISTANCE

    def standardize_bounds(self, center: float, spread: float) -> TargetSupport:
        hard, soft = ((np.array(pair) - center) / spread for pair in (self.hard, self.soft))
        mean = (self.mean - center) / spread
        return replace(self, hard=(hard[0], hard[1]), soft=(soft[0], soft[1]), mean=mean)

    def compute_noise_factors(self, means: np.ndarray) -> np.ndarray | float:
        """Return factors on a constant noise variance. As for a Poisson or a Bernoulli variable,
        the variance is proportional to the mean's distance from each hard bound."""
        factors: np.ndarray | float = 1.0
        for bound in filter(np.isfinite, self.hard):
            factors = factors * ((means - bound) / (self.mean - bound)).clip(MIN_NOISE_FACTOR, 1e6)
        return factors

    def compute_skews(
        self,
        means: np.ndarray,
        stds: np.ndarray,
        origins: np.ndarray | None = None,
        tail_factors: np.ndarray | float = 1.0,
    ) -> np.ndarray | None:
        """Return the skews of components (components, rows), or None if all are Gaussian.

        `origins` (components,) are the ends of the warped components' supports, else infinite.
        A copy that was widened by `tail_factors` stays within a soft bound if its original does.
        """
        xp, skews, (start, full, last_full, end) = get_namespace(means), None, SOFT_BOUND_DISTANCES
        # Tensors cannot be inspected in an export, and an infinite origin gives no skew.
        if origins is not None and (xp is not np or np.isfinite(origins).any()):
            distances = means - origins[:, None]
            magnitudes = xp.minimum(xp.maximum(abs(distances), stds / 100), stds * 1e12)
            skews = copy_sign(stds / magnitudes, distances)
        for sign, bound in zip((1, -1), self.soft, strict=True):
            if np.isfinite(bound):
                distances = sign * (means - bound) / stds
                ramp = ((distances * tail_factors - start) / (full - start)).clip(0, 1)
                ramp = ramp * ((end - distances) / (end - last_full)).clip(0, 1)
                required = ramp / xp.maximum(distances, full / tail_factors)
                if skews is not None:
                    # A skew in the other direction yields in proportion.
                    current = sign * skews
                    required = xp.where(
                        current < 0, required + (1 - ramp) * current, xp.maximum(required, current)
                    )
                skews = sign * required
        return skews

    def constrain_prediction(
        self,
        prediction: Prediction,
        origins: np.ndarray | None = None,
        tail_factors: np.ndarray | float = 1.0,
    ) -> Prediction:
        """Skew and censor a Gaussian mixture. Its mean changes only where it crosses a bound."""
        for bound in filter(np.isfinite, self.soft):
            prediction = _contract_means(prediction, bound)
        skews = self.compute_skews(prediction.means, prediction.stds, origins, tail_factors)
        skewed = replace(prediction, skews=skews)
        return skewed.censor_at(*self.hard, self.bound_distance) if self.is_censored else skewed

    def to_state_dict(self) -> dict[str, Any]:
        return {
            "hard": np.array(self.hard),
            "soft": np.array(self.soft),
            "mean": self.mean,
            "bound_distance": self.bound_distance,
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> TargetSupport:
        distance = state.get("bound_distance", MIN_BOUND_DISTANCE)
        return cls(tuple(state["hard"]), tuple(state["soft"]), state["mean"], distance)


def _contract_means(prediction: Prediction, bound: float) -> Prediction:
    """Move the components to their mixture's side of the bound, keeping its mean and variance."""
    xp, deviations = get_namespace(prediction.means), prediction.means - prediction.mean
    approach = xp.amax(deviations / (bound - prediction.mean + np.finfo(float).tiny), 0)
    if xp is np and approach.max() <= MAX_BOUND_APPROACH:
        return prediction
    factors = MAX_BOUND_APPROACH / approach.clip(MAX_BOUND_APPROACH)
    stds = prediction.stds * xp.sqrt(1 + (deviations / prediction.stds) ** 2 * (1 - factors**2))
    return replace(prediction, means=prediction.mean + factors * deviations, stds=stds)
