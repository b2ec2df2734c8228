"""Weights and calibration of a mixture, from its candidates' predictions of validation rows."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize
from scipy.special import expit, softmax

from dklab.estimators.moment_score import CandidateMoments
from dklab.estimators.prediction import Prediction
from dklab.estimators.residual_intervals import compute_small_sample_factor
from dklab.estimators.skewed_normal import SkewedNormal
from dklab.estimators.target_support import TargetSupport
from dklab.utils.arrays import get_namespace

__all__ = [
    "TAIL_STD_FACTOR",
    "StackingProblem",
    "StackingResult",
    "ValidationPredictions",
    "build_mixture_prediction",
    "find_coverage_stretch",
]

TAIL_STD_FACTOR = 3.0
MOMENT_WEIGHT = 0.5
LOG_SCALE_PRIOR_STD = 0.25
LOG_SCALES = np.linspace(-3, 3, 25)
MIN_DENSITY = 1e-4  # limits the influence of one gross error
MIN_WEIGHT = 0.03
MIN_CENSORED_COVERAGE = 0.925  # a discrete target's coverage moves in large steps
CENSORED_STRETCHES = 1.12 ** np.arange(1, 5)
STRETCHES = 1.02 ** np.arange(-80, 230)
CONFORMAL_STRETCHES = 1.02 ** np.arange(1, 21)


class ValidationPredictions(NamedTuple):
    """A candidate's members' predictions of the standardized validation targets."""

    weights: np.ndarray  # (members,)
    means: np.ndarray  # (members, rows)
    stds: np.ndarray  # (members, rows)
    origins: np.ndarray  # (members,); see `TargetSupport.compute_skews`

    @classmethod
    def combine_candidates(
        cls,
        candidates: Sequence[ValidationPredictions],
        weights: Iterable[float],
        scales: Iterable[float],
    ) -> ValidationPredictions:
        parts = [
            candidate._replace(weights=weight * candidate.weights, stds=scale * candidate.stds)
            for candidate, weight, scale in zip(candidates, weights, scales, strict=True)
            if weight
        ]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class StackingResult(NamedTuple):
    weights: np.ndarray
    scales: np.ndarray  # of the sds
    tail_weight: float
    loss: float = np.nan  # in nats over all validation rows


def build_mixture_prediction(
    members: ValidationPredictions,
    tail_weight: float,
    support: TargetSupport,
    latent_std: np.ndarray,
    has_warps: bool = True,
) -> Prediction:
    """Give each member a wider copy with the share `tail_weight`, and apply the support."""
    weights, means, stds, origins = members
    xp = get_namespace(weights)
    factors = xp.ones_like(weights)[:, None]
    if tail_weight:
        factors = xp.vstack([factors, factors * TAIL_STD_FACTOR])
        weights = xp.hstack([weights * (1 - tail_weight), weights * tail_weight])
        means, stds = xp.vstack([means, means]), xp.vstack([stds, stds * TAIL_STD_FACTOR])
        origins = xp.hstack([origins, xp.full_like(origins, -np.inf)])
    return support.constrain_prediction(
        Prediction(weights, means, stds, latent_std), origins if has_warps else None, factors
    )


def find_coverage_stretch(
    members: ValidationPredictions,
    tail_weight: float,
    support: TargetSupport,
    y: np.ndarray,
    unit_count: float,
    is_conformal: bool = False,
) -> float:
    """Return the factor on the sds with which the 95% interval covers about 95% of the validation
    rows, erring on the high side. Few independent units widen it further.

    With `is_conformal` it also aims at the rank that covers 95% of new rows on average, which is
    well above 95% of a few rows. That is capped, since one row across a jump could set it.
    """

    def compute_coverage(stretch: float) -> float:
        stretched = members._replace(stds=members.stds * stretch)
        prediction = build_mixture_prediction(stretched, tail_weight, support, members.stds[0])
        return np.mean(np.abs(prediction.compute_pit(y) - 0.5) <= 0.475)

    standard_error = np.sqrt(0.95 * 0.05 / len(y))
    coverage, stretch = compute_coverage(1.0), 1.0
    lowest, highest = 0.95 - standard_error / 2, 0.95 + 2 * standard_error
    if support.is_censored:
        # An interval that ends on a point mass covers more than its level however short it is,
        # and a very wide distribution with the same mean shrinks onto that point.
        for trial in CENSORED_STRETCHES:
            if (
                coverage < MIN_CENSORED_COVERAGE
                and (trial_coverage := compute_coverage(trial)) > coverage
            ):
                coverage, stretch = trial_coverage, trial
    elif not lowest <= coverage <= highest:
        required = np.clip(coverage, lowest, highest)
        stretch = STRETCHES[bisect_left(STRETCHES[:-1], required, key=compute_coverage)]
    if is_conformal and not support.is_censored:
        required = min(np.ceil(0.95 * (len(y) + 1)) / len(y), 1) - 1e-9
        if compute_coverage(stretch) < required:
            trials = stretch * CONFORMAL_STRETCHES
            stretch = trials[bisect_left(trials[:-1], required, key=compute_coverage)]
    return stretch * compute_small_sample_factor(unit_count)


@dataclass
class StackingProblem:
    """Minimizes validation NLPD, plus `error_weight` times log RMSE, plus a score of the sd.

    Density alone would favor a candidate that explains hard rows away as noise. It also barely
    notices a small weight on a wide candidate, which dominates the sd wherever that is small.
    """

    candidates: Sequence[ValidationPredictions]
    y: np.ndarray
    support: TargetSupport
    error_weight: float = 1
    row_weights: np.ndarray | None = None  # in the RMSE; the densities already allow for them

    def __post_init__(self) -> None:
        self._log_densities = list(map(self._tabulate_log_density, self.candidates))
        # The moments precede censoring, and a narrow candidate would win by the rows on the bound.
        self.moment_weight = 0 if self.support.has_point_mass else MOMENT_WEIGHT
        self._moments = CandidateMoments.from_members(self.candidates)
        errors = self._moments.means - self.y
        weighted = errors if self.row_weights is None else errors * self.row_weights
        self._gram = weighted @ errors.T / len(self.y) + 1e-300
        # A start far from the optimum would have every density at its floor, with no gradient.
        median_z = [
            np.median(np.abs(error) / (candidate.weights @ candidate.stds))
            for error, candidate in zip(errors, self.candidates, strict=True)
        ]
        self._initial_log_scales = np.log(np.clip(median_z, 1, 20))

    def fit_weights(self, prior_counts: np.ndarray, only: int | None = None) -> StackingResult:
        """Optimize under a Dirichlet prior; with `only`, give that candidate all the weight."""
        count = len(self.candidates)
        logits = [(-8, 8) if only is None else (16 * (i == only) - 8,) * 2 for i in range(count)]
        result = minimize(
            self.compute_objective,
            np.hstack([np.mean(logits, 1), self._initial_log_scales, -4]),
            args=(prior_counts,),
            jac=True,
            method="L-BFGS-B",
            bounds=[*logits, *[(-3, 3)] * count, (-8, -1)],
            options={"ftol": 1e-7},
        )
        weights = softmax(result.x[:count])
        weights[weights < min(MIN_WEIGHT, weights.max())] = 0
        scales, tail_weight = np.exp(result.x[count:-1]), float(expit(result.x[-1]))
        return StackingResult(
            weights / weights.sum(), scales, tail_weight, result.fun * len(self.y)
        )

    def compute_objective(
        self, values: np.ndarray, prior_counts: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The loss per row and its gradient in [weight logits, log scales, tail logit]."""
        count, row_count = len(self.candidates), len(self.y)
        weights, log_scales, tail = softmax(values[:count]), values[count:-1], expit(values[-1])
        # For each candidate and for its core and tail: the density, and its log's derivative.
        pairs = list(zip(self._log_densities, log_scales, strict=True))
        densities = np.exp([table(log_scale) for table, log_scale in pairs])
        derivatives = np.array([table(log_scale, 1) for table, log_scale in pairs])
        terms = (weights[:, None] * [1 - tail, tail])[..., None] * densities
        total = terms.sum((0, 1))
        responsibilities = terms / total
        counts = responsibilities.sum(2)
        mse = weights @ self._gram @ weights
        tail_growth = tail * (TAIL_STD_FACTOR**2 - 1)
        moment_loss, d_moment_weights, d_moment_factors = self._moments.compute_loss(
            self.y, weights, np.exp(2 * log_scales) * (1 + tail_growth)
        )
        loss = (
            self.moment_weight * moment_loss
            - np.log(total).sum()
            + self.error_weight * row_count * np.log(mse) / 2
            - prior_counts @ np.log(weights)
            + np.square(log_scales / LOG_SCALE_PRIOR_STD).sum() / 2
            + np.square(values[-1] + 4) / 4
        )
        d_error = self.error_weight * row_count * weights * (self._gram @ weights) / mse
        d_log_weights = (
            d_error + self.moment_weight * d_moment_weights - counts.sum(1) - prior_counts
        )
        d_log_scales = (
            log_scales / LOG_SCALE_PRIOR_STD**2 + 2 * self.moment_weight * d_moment_factors
        )
        d_tail = (
            self.moment_weight
            * d_moment_factors.sum()
            * tail_growth
            * (1 - tail)
            / (1 + tail_growth)
        )
        gradient = [
            d_log_weights - weights * d_log_weights.sum(),
            d_log_scales - (responsibilities * derivatives).sum((1, 2)),
            [d_tail + tail * row_count - counts[:, 1].sum() + (values[-1] + 4) / 2],
        ]
        return loss / row_count, np.hstack(gradient) / row_count

    def score_candidates(self) -> np.ndarray:
        """Return each candidate's NLPD at its best scale, and its log RMSE: (2, candidates)."""
        tables = np.exp([table(LOG_SCALES) for table in self._log_densities])
        nlpds = -np.log(0.95 * tables[:, :, 0] + 0.05 * tables[:, :, 1]).mean(2).max(1)
        return np.array([nlpds, np.log(self._gram.diagonal()) / 2])

    def calibrate_coverage(
        self, result: StackingResult, unit_count: float, is_conformal: bool = False
    ) -> StackingResult:
        members = ValidationPredictions.combine_candidates(
            self.candidates, result.weights, result.scales
        )
        stretch = find_coverage_stretch(
            members, result.tail_weight, self.support, self.y, unit_count, is_conformal
        )
        return result._replace(scales=result.scales * stretch)

    def _tabulate_log_density(self, candidate: ValidationPredictions) -> PchipInterpolator:
        """Interpolate the log densities (core and tail, rows) as a function of the log scale."""
        table = np.empty((len(LOG_SCALES), 2, len(self.y)))
        weights, means, stds, origins = candidate
        for part, (factor, part_origins) in enumerate([(1, origins), (TAIL_STD_FACTOR, None)]):
            scaled = stds * factor * np.exp(LOG_SCALES)[:, None, None]
            shape = SkewedNormal(self.support.compute_skews(means, scaled, part_origins, factor))
            log_densities = shape.compute_log_density(shape.to_normal((self.y - means) / scaled))
            densities = weights @ (np.exp(log_densities.clip(-100)) / scaled)
            table[:, part] = np.log(densities + MIN_DENSITY)
        return PchipInterpolator(LOG_SCALES, table)
