"""One component of a mixture, conditioned on new targets under its own kernel."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.baseline.warp_prior import make_warp_prior
from dklab.estimators.component import MixtureComponent
from dklab.estimators.refitting.linear_system import Solution, solve_targets
from dklab.gp.ensemble import Ensemble
from dklab.gp.model import TrainingData
from dklab.preprocessing.warps import Warp

__all__ = ["ComponentUpdater", "UpdatedComponent"]

CURVATURE_GRID = (0, -9, -6, -4, -2.5, -1.25, 1.25, 2.5, 4, 6, 9)
MIN_CURVATURE_GAIN = 3.0  # in nats
SCORE_QUANTILES = (0.8, 0.85, 0.9, 0.95)  # the upper ones, which decide an interval's coverage
MIN_SCORED_ROW_COUNT = 30
MIN_AMPLITUDE = 1e-6  # keeps the sd of a constant target positive


class Errors(NamedTuple):
    """The magnitudes of a `Solution`'s residuals and scores, for one column of targets."""

    residuals: np.ndarray
    scores: np.ndarray

    @property
    def later_rows(self) -> Errors:
        """The rows that are predicted from enough others to resemble new rows."""
        count = max(len(self.scores) // 2, MIN_SCORED_ROW_COUNT)
        return Errors(self.residuals[-count:], self.scores[-count:])

    @property
    def typical_score(self) -> float:
        return float(np.quantile(self.later_rows.scores, SCORE_QUANTILES).mean())


class UpdatedComponent(NamedTuple):
    component: MixtureComponent
    errors: Errors
    fitted_errors: Errors  # on the targets of the fit


class WarpCandidates(NamedTuple):
    """Targets under each of several warps, the component's own first."""

    warp: Warp | None  # with a column for each candidate; None if the component has no warp
    targets: Tensor  # (rows, candidates)
    log_jacobians: Tensor

    def compute_gains(self, solution: Solution) -> Tensor:
        """Return each one's log marginal likelihood at its best amplitude, less the first's."""
        log_norms = solution.squared_norms.clamp(min=1e-300).log().mean(0)
        log_likelihoods = self.log_jacobians - len(self.targets) / 2 * log_norms
        return log_likelihoods - log_likelihoods[0]


@dataclass(frozen=True)
class ComponentUpdater:
    """A fitted component, with the standardized rows that it is conditioned on.

    An update keeps the features and the ratio of learned noise to signal. It multiplies the sds by
    the ratio of the new targets' standardized errors to those of the fitted targets, so that the
    fit's calibration carries over.
    """

    component: MixtureComponent
    data: TrainingData
    target_zero: float

    def update_targets(self, data: TrainingData, target_zero: float, sign: int) -> UpdatedComponent:
        """`sign` is -1 if the new targets fall where the fitted ones rise."""
        transform, fitted = self.component.transform, self._fitted_candidates
        ensemble, fitted_x = self.component.ensemble, transform.transform_inputs(self.data.x)
        candidates = self._make_candidates(data, target_zero, sign)
        if self._has_same_rows(data):  # one pass over the rows serves both
            both = solve_targets(
                ensemble, fitted_x, torch.hstack([fitted.targets, candidates.targets])
            )
            count = fitted.targets.shape[1]
            reference, solution = map(both.take_columns, (slice(count), slice(count, None)))
        else:
            reference = solve_targets(ensemble, fitted_x, fitted.targets)
            rows = data._replace(x=transform.transform_inputs(data.x))
            count = ensemble.posterior.weights.shape[1] if ensemble.is_sparse else len(rows.y)
            ensemble = Ensemble.fit(ensemble.gp_model, ensemble.theta, rows, count)
            solution = solve_targets(ensemble, rows.x, candidates.targets)
        # Another warp must gain more than it would have on the fitted targets.
        fitted_errors, fitted_gain = (
            _get_errors(reference, 0),
            fitted.compute_gains(reference).max(),
        )
        gains = candidates.compute_gains(solution)
        index = int(gains.argmax()) if gains.max() > fitted_gain + MIN_CURVATURE_GAIN else 0
        if candidates.warp is not None:
            warp = Warp(*(field[index, None] for field in vars(candidates.warp).values()))
            transform = replace(
                transform, target_warp=warp, log_smearing=0.0 if index else transform.log_smearing
            )
        errors = _get_errors(solution, index)
        amplitude = max(errors.typical_score / fitted_errors.typical_score, MIN_AMPLITUDE)
        posterior = replace(ensemble.posterior, weights=solution.weights[..., index].contiguous())
        posterior.factor = ensemble.posterior.factor
        theta, scale = ensemble.theta.clone(), self.component.scale
        if data.noise is not None and data.noise.any():  # known noise has no amplitude to learn
            scale *= amplitude
        else:
            theta[:, :2] += 2 * math.log(amplitude)
            posterior.signal = posterior.signal * amplitude**2
        ensemble = replace(ensemble, theta=theta, posterior=posterior)
        component = replace(self.component, ensemble=ensemble, transform=transform, scale=scale)
        return UpdatedComponent(component, errors, fitted_errors)

    def _has_same_rows(self, data: TrainingData) -> bool:
        """Whether the fitted factors hold. Known noise is relative to the sd of the targets."""
        old, new = self.data, data
        return torch.equal(old.x, new.x) and (
            old.noise is None or new.noise is None or old.noise.allclose(new.noise, 1e-12, 0)
        )

    @cached_property
    def _fitted_candidates(self) -> WarpCandidates:
        return self._make_candidates(self.data, self.target_zero, 1)

    @cached_property
    def _fitted_moments(self) -> tuple[Tensor, Tensor]:
        """Of the warped targets; a warp that was standardized on a subset does not give 1 and 0."""
        return torch.std_mean(self.component.transform.transform_data(self.data).y, correction=0)

    def _make_candidates(self, data: TrainingData, target_zero: float, sign: int) -> WarpCandidates:
        """A warp spans the range of the new targets, so that none is beyond its origin."""
        y, fitted = data.y[:, None], self.component.transform.target_warp
        if fitted is None:
            return WarpCandidates(None, y, y.new_zeros(1))
        prior = make_warp_prior(data, [], target_zero)
        low, high = (prior.ranges[:, -1] - target_zero).tolist()
        logarithm = [math.log(high / low)] if low * high > 0 else []
        curvatures = y.new_tensor([sign * fitted.curvature.item(), *logarithm, *CURVATURE_GRID])
        lower, upper = prior.lower[-1], prior.upper[-1]
        # Its limits depend on the origin of y, which the component's own curvature must not.
        is_own = (torch.arange(len(curvatures), device=y.device) == 0) & (lower < upper)
        curvatures = torch.where(is_own, curvatures, curvatures.clamp(lower, upper))
        warp = Warp.fit(y, curvatures, prior.ranges[:, -1:].expand(-1, len(curvatures)))
        if data.y.any():
            std, mean = self._fitted_moments
            spread = warp.spread / std
            warp = replace(warp, center=warp.center - sign * mean * spread, spread=spread)
        growth = warp.curvature.expm1()
        slopes = growth / (warp.curvature * warp.spread * (warp.width + (y - warp.low) * growth))
        return WarpCandidates(warp, warp.transform(y), slopes.log().sum(0))


def _get_errors(solution: Solution, column: int) -> Errors:
    tensors = solution.residuals, solution.scores
    return Errors(*(tensor[:, column].abs().cpu().numpy() for tensor in tensors))
