"""A model's predictive distribution for some rows: a mixture for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, logsumexp, ndtr

from dklab.estimators.quantiles import compute_quantile
from dklab.estimators.skewed_normal import SkewedNormal
from dklab.utils.arrays import Array, get_namespace

__all__ = ["MultiTargetPrediction", "Prediction"]

UNBOUNDED = (-np.inf, np.inf)
# A normal with this weight keeps the log density finite outside the skewed components' support.
FALLBACK_WEIGHT, FALLBACK_STD_FACTOR = 1e-8, 3.0
MIN_BOUND_DISTANCE = 0.02  # of the mean from a bound, in sds; at 0 no other value is possible
GRAPH_NEWTON_STEP_COUNT = 5
QUADRATURE_NODES, QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(32)


@dataclass(frozen=True)
class Prediction:
    """The distribution of a new observation at each row. Scores use the mixture itself.

    Attributes
    ----------
    weights : (components,), summing to 1
    means, stds : (components, rows), before censoring
    latent_std : (rows,) the uncertainty about the function, without the observation noise
    skews : (components, rows) of `SkewedNormal`; None for Gaussian components
    bounds : probability beyond a bound is a point mass on it
    """

    weights: np.ndarray
    means: np.ndarray
    stds: np.ndarray
    latent_std: np.ndarray
    skews: np.ndarray | None = None
    bounds: tuple[float, float] = UNBOUNDED

    @classmethod
    def from_gaussian(cls, mean: np.ndarray, std: np.ndarray, latent_std: np.ndarray) -> Prediction:
        return cls(np.ones(1), mean[None].astype(float), std[None].astype(float), latent_std)

    @classmethod
    def concatenate_rows(cls, parts: Sequence[Prediction]) -> Prediction:
        """Join one model's predictions for consecutive chunks of rows."""
        latent_std = np.hstack([part.latent_std for part in parts])
        return replace(cls._stack_parts(parts, axis=1), latent_std=latent_std)

    @classmethod
    def mix_components(cls, parts: Sequence[Prediction], weights: ArrayLike) -> Prediction:
        """Mix predictions for the same rows, with one weight for each part."""
        shares, means = np.asarray(weights, float), np.array([part.mean for part in parts])
        latent_stds = np.hypot([part.latent_std for part in parts], means - shares @ means)
        pairs = zip(shares, parts, strict=True)
        return replace(
            cls._stack_parts(parts, axis=0),
            weights=np.hstack([share * part.weights for share, part in pairs]),
            latent_std=np.sqrt(shares @ latent_stds**2),
        )

    @staticmethod
    def _stack_parts(parts: Sequence[Prediction], axis: int) -> Prediction:
        skews = None
        if any(part.skews is not None for part in parts):
            arrays = [0 * part.stds if part.skews is None else part.skews for part in parts]
            skews = np.concatenate(arrays, axis)
        means = np.concatenate([part.means for part in parts], axis)
        stds = np.concatenate([part.stds for part in parts], axis)
        return replace(parts[0], means=means, stds=stds, skews=skews)

    def take_rows(self, indices: np.ndarray | slice) -> Prediction:
        return replace(
            self,
            means=self.means[:, indices],
            stds=self.stds[:, indices],
            latent_std=self.latent_std[indices],
            skews=None if self.skews is None else self.skews[:, indices],
        )

    def censor_at(
        self, lower: float, upper: float, min_distance: float = MIN_BOUND_DISTANCE
    ) -> Prediction:
        """Censor at the bounds, and shift each row so that its mean stays, if it lies inside.

        This, `mean` and `std` also work on tensors.
        """
        xp, bounded = get_namespace(self.means), replace(self, bounds=(lower, upper))
        margin = min_distance * self.std.clip(max=upper - lower)
        target = xp.minimum(xp.maximum(self.mean, lower + margin), upper - margin)
        unbounded = xp.full_like(target, np.inf)
        state = xp.stack([target - self.mean, -unbounded, unbounded])
        if xp is np:
            rows = np.arange(len(target))
            for _ in range(100):
                part = bounded.take_rows(rows)
                state[:, rows], excess = part._refine_shift(state[:, rows], target[rows])
                if not len(rows := rows[np.abs(excess) > 1e-7 * self.std[rows]]):
                    break
        else:  # a graph cannot stop early
            for _ in range(GRAPH_NEWTON_STEP_COUNT):
                state = bounded._refine_shift(state, target)[0]
        shifted = replace(bounded, means=self.means + state[0])
        return replace(shifted, latent_std=xp.minimum(self.latent_std, shifted.std))

    def _refine_shift(self, state: Array, target: Array) -> tuple[Array, Array]:
        """Take a bracketed Newton step on the log of the censored mean's distance from its nearer
        bound. Return the new [shift, low, high], and the mean's excess before the step."""
        xp, (shift, low, high), (lower, upper) = get_namespace(state), state, self.bounds
        interior_mass, means, _ = replace(self, means=self.means + shift)._censored_moments
        excess = self.weights @ means - target
        low, high = xp.where(excess < 0, shift, low), xp.where(excess < 0, high, shift)
        distance = xp.where(target - lower < upper - target, target - lower, target - upper)
        ratio = (1 + excess / distance).clip(1e-6)
        step = xp.log(ratio) * ratio * distance / (self.weights @ interior_mass).clip(1e-30)
        max_step = xp.amax(self.stds, 0)
        newton = shift - xp.minimum(xp.maximum(step, -max_step), max_step)
        # The slack keeps rounding from turning a converged step into a bisection.
        is_bracketed = (low - 1e-6 * max_step <= newton) & (newton <= high + 1e-6 * max_step)
        return xp.stack([xp.where(is_bracketed, newton, (low + high) / 2), low, high]), excess

    @cached_property
    def mean(self) -> np.ndarray:
        means = self.means if self.bounds == UNBOUNDED else self._censored_moments[1]
        # About the first component, so that a large offset costs no digits.
        return means[0] + self.weights @ (means - means[0])

    @cached_property
    def std(self) -> np.ndarray:
        means, stds = self.means, self.stds
        if self.bounds != UNBOUNDED:
            _, means, stds = self._censored_moments
        unit = self.stds[0]  # so that no square overflows or vanishes
        squares = (stds / unit) ** 2 + ((means - self.mean) / unit) ** 2
        return unit * get_namespace(unit).sqrt(self.weights @ squares)

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        """The log density of one value for each row; at a bound, the log of its point mass."""
        values = self._validate_values(y)
        normal = self._to_normal(values)
        terms = self._shape.compute_log_density(normal) - np.log(self.stds)
        lower, upper = self.bounds
        if self.bounds != UNBOUNDED:
            terms = np.where(values == lower, log_ndtr(normal), terms)
            terms = np.where(values == upper, log_ndtr(-normal), terms)
            terms = np.where((values < lower) | (values > upper), -np.inf, terms)
        result = logsumexp(terms.clip(-1e300), axis=0, b=self.weights[:, None])
        if self.skews is None and self.bounds == UNBOUNDED:
            return result
        std = FALLBACK_STD_FACTOR * self.stds.max(0)
        fallback = SkewedNormal(None).compute_log_density((values - self.mean) / std) - np.log(std)
        return np.logaddexp(result, np.log(FALLBACK_WEIGHT) + fallback)

    def cdf(self, y: ArrayLike) -> np.ndarray:
        values = self._validate_values(y)
        probabilities = self.weights @ ndtr(self._to_normal(values))
        return np.where(values >= self.bounds[1], 1, probabilities * (values >= self.bounds[0]))

    def compute_pit(self, y: ArrayLike) -> np.ndarray:
        """The probability integral transform. On a point mass it is the value nearest to 1/2, so a
        value lies in a central interval exactly when its transform does."""
        values = self._validate_values(y)
        return np.clip(0.5, self.cdf(np.nextafter(values, -np.inf)), self.cdf(values))

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval that holds this much probability."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, but is {level}.")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def quantile(self, probability: float) -> np.ndarray:
        arrays = self.weights, self.means, self.stds
        return compute_quantile(*arrays, self._shape, probability).clip(*self.bounds)

    def crps(self, y: ArrayLike) -> np.ndarray:
        """The continuous ranked probability score: the integral of (cdf(x) - [x >= y])^2."""
        values = np.broadcast_to(self._validate_values(y), self.mean.shape)
        start = (self.means + self.stds * self._shape.from_normal(-6.0)).min(0).clip(*self.bounds)
        end = (self.means + self.stds * self._shape.from_normal(6.0)).max(0).clip(*self.bounds)
        inside = values.clip(start, end)
        # In t, where x = center + scale sinh(t), one rule resolves both the core and the tails.
        center = self.weights @ (self.means + self.stds * self._shape.from_normal(0.0))
        scale = np.exp(self.weights @ np.log(self.stds)) / 2
        knots = np.sort([start, inside, center.clip(start, end), end], axis=0)
        limits = np.arcsinh((knots - center) / scale)
        score = np.abs(values - inside)
        for index in range(3):
            is_above = knots[index] >= inside
            half_length = (limits[index + 1] - limits[index]) / 2
            for node, weight in zip(QUADRATURE_NODES, QUADRATURE_WEIGHTS, strict=True):
                t = limits[index] + half_length * (node + 1)
                cdf = self.weights @ ndtr(self._to_normal(center + scale * np.sinh(t)))
                score += weight * half_length * scale * np.cosh(t) * (cdf - is_above) ** 2
        return score

    @cached_property
    def _shape(self) -> SkewedNormal:
        return SkewedNormal(self.skews)

    @cached_property
    def _censored_moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each component's probability between the bounds, and its censored mean and sd."""
        interior_mass: Array = 1.0
        first: Array = 0.0
        second: Array = 1.0
        for sign, bound in zip((-1, 1), self.bounds, strict=True):
            if np.isfinite(bound):
                shape = SkewedNormal(None if self.skews is None else sign * self.skews)
                threshold = sign * (bound - self.means) / self.stds
                mass, excess, squared_excess = shape.compute_excess_moments(threshold)
                interior_mass, first = interior_mass - mass, first - sign * excess
                second = second - squared_excess - 2 * threshold * excess
        stds = self.stds * get_namespace(first).sqrt((second - first**2).clip(1e-12))
        return interior_mass, (self.means + self.stds * first).clip(*self.bounds), stds

    def _to_normal(self, values: np.ndarray) -> np.ndarray:
        return self._shape.to_normal((values - self.means) / self.stds)

    def _validate_values(self, y: ArrayLike) -> np.ndarray:
        values = np.asarray(y, dtype=float).ravel()
        if len(values) not in (1, self.means.shape[1]):
            raise ValueError(f"y has shape {np.shape(y)}, for {self.means.shape[1]} rows.")
        return values


class MultiTargetPrediction:
    """The predictions of several targets. Each array has shape (rows, targets)."""

    def __init__(self, targets: Sequence[Prediction]) -> None:
        self.targets = targets
        self.mean = np.column_stack([target.mean for target in targets])
        self.std = np.column_stack([target.std for target in targets])
        self.latent_std = np.column_stack([target.latent_std for target in targets])

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        if np.shape(y) != self.mean.shape:
            raise ValueError(f"y has shape {np.shape(y)}; expected {self.mean.shape}.")
        pairs = zip(self.targets, np.asarray(y).T, strict=True)
        return np.column_stack([target.log_prob(column) for target, column in pairs])

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.stack([target.interval(level) for target in self.targets], -1)
        return lower, upper
