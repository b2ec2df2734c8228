"""Comparing the families of networks with the baseline, and finishing those that earn a weight."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from dklab.estimators.baseline.averaging import Baseline
from dklab.estimators.deep_kernel.configs import get_error_weight
from dklab.estimators.deep_kernel.cross_fit import CrossFit
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.stacking import (
    StackingProblem,
    StackingResult,
    ValidationPredictions,
)
from dklab.estimators.training_problem import TrainingProblem
from dklab.estimators.validation import ValidationPlan

__all__ = ["BASELINE_NAME", "get_prior_counts", "stack_with_baseline"]

BASELINE_NAME = "plain"  # its key in `family_weights_`
BASELINE_PRIOR_COUNT = 1.0  # in rows
FIRST_CHECKPOINT, SECOND_CHECKPOINT = 0.25, 0.55  # shares of the steps before validation
MAX_NOISY_DEFICIT, MAX_NOISE_FREE_DEFICIT = 0.45, 2.0  # at the first, in nats per row and log RMSE
PROGRESS_FACTOR = 2.0  # how much of its progress between them a family may still repeat
MIN_CHECKPOINT_WEIGHT = 0.1
MIN_SECOND_CHECKPOINT_ROW_COUNT = 60  # fewer validation rows cannot show a family's progress
MAX_CHECKPOINT_ROW_COUNT = 1500  # beyond it, a checkpoint's posteriors cost more than it saves
MIN_FINISHING_WEIGHT = 0.2  # with less, training on all rows would barely change the mixture
MIN_NETWORK_ERROR = 0.002  # in sds; the noise floor of float32 keeps a network above it
MIN_GAIN = 4.0  # in nats over all validation rows; chance explains less
BASELINE_REFIT_MIN_WEIGHT = 0.25


def stack_with_baseline(
    fits: Sequence[CrossFit],
    baseline: Baseline,
    refit_baseline: Callable[[], Baseline] | None,
    problem: TrainingProblem,
) -> tuple[FittedMixture, dict[str, float], Baseline]:
    """Return the mixture, the weight of each family, and the baseline in it.

    `refit_baseline` gives the baseline a larger budget; it is called if that may pay off.
    """
    if not fits:
        return baseline.mixture, {BASELINE_NAME: 1.0}, baseline
    plan = problem.scheme.make_network_plan()
    reference, names = baseline.predict_validation_rows(problem, plan), [fit.name for fit in fits]
    errors = reference.weights @ reference.means - problem.data.y[plan.indices].cpu().numpy()
    first, is_noisy = fits[0], baseline.noise_share > 0.5
    if np.sqrt(np.mean(errors**2)) < MIN_NETWORK_ERROR:
        first.predict_validation_rows(plan, share=0.03)
        fits = []
    if len(problem.data.y) <= MAX_CHECKPOINT_ROW_COUNT:
        fits = _drop_losing_fits(fits, reference, problem, plan, is_noisy)
    predictions = [fit.predict_validation_rows(plan) for fit in fits]
    result = _fit_weights(reference, predictions, problem, plan)
    if refit_baseline and (result is None or result.weights[0] >= BASELINE_REFIT_MIN_WEIGHT):
        baseline = refit_baseline()
        reference = baseline.predict_validation_rows(problem, plan)
        result = _fit_weights(reference, predictions, problem, plan)
    family_weights = dict.fromkeys(names, 0.0)
    if result is None:
        # The first family stays without weight, so that there are learned features to show.
        unused = replace(first.component, weight=0.0)
        mixture = replace(baseline.mixture, components=[*baseline.mixture.components, unused])
        return mixture, family_weights | {BASELINE_NAME: 1.0}, baseline
    (weight, *weights), (scale, *scales) = result.weights.tolist(), result.scales.tolist()
    components = [
        replace(component, weight=weight * component.weight, scale=scale * component.scale)
        for component in (baseline.mixture.components if weight else [])
    ]
    for fit, fit_weight, fit_scale in zip(fits, weights, scales, strict=True):
        if fit_weight:
            component = (
                fit.component if fit_weight < MIN_FINISHING_WEIGHT else fit.finish_training()
            )
            components.append(
                replace(component, weight=fit_weight, scale=fit_scale * component.scale)
            )
    family_weights.update(zip((fit.name for fit in fits), weights, strict=True))
    return (
        FittedMixture(components, result.tail_weight),
        family_weights | {BASELINE_NAME: weight},
        baseline,
    )


def _drop_losing_fits(
    fits: Sequence[CrossFit],
    reference: ValidationPredictions,
    problem: TrainingProblem,
    plan: ValidationPlan,
    is_noisy: bool,
) -> list[CrossFit]:
    """Train the sampled families to two checkpoints, and drop those that will not catch up."""

    def make_stacking_problem(sampled: Sequence[CrossFit], share: float) -> StackingProblem:
        predictions = [fit.predict_validation_rows(plan, share) for fit in sampled]
        return problem.make_stacking_problem([reference, *predictions], plan)

    sampled = [fit for fit in fits if fit.config.is_cross_fitted]
    optimized = [fit for fit in fits if fit not in sampled]
    first_scores = make_stacking_problem(sampled, FIRST_CHECKPOINT).score_candidates()
    # Without noise, a network that is far behind can still gain orders of magnitude.
    max_deficit = MAX_NOISY_DEFICIT if is_noisy else MAX_NOISE_FREE_DEFICIT
    is_kept = (first_scores - first_scores[:, :1]).min(0) <= max_deficit
    sampled = list(compress(sampled, is_kept[1:]))
    if not sampled or len(plan.indices) < MIN_SECOND_CHECKPOINT_ROW_COUNT:
        return sampled + optimized
    stacking = make_stacking_problem(sampled, SECOND_CHECKPOINT)
    scores = stacking.score_candidates()
    progress = (first_scores[:, is_kept] - scores).clip(0)
    leading_scores = (scores - progress / 2).min(1, keepdims=True)
    margin = 1 / np.sqrt(len(plan.indices))  # about the standard error of a score
    is_kept = (scores - PROGRESS_FACTOR * progress <= leading_scores + margin).any(0)
    is_kept |= stacking.fit_weights(get_prior_counts(stacking)).weights >= MIN_CHECKPOINT_WEIGHT
    return [*compress(sampled, is_kept[1:]), *optimized]


def _fit_weights(
    reference: ValidationPredictions,
    predictions: Sequence[ValidationPredictions],
    problem: TrainingProblem,
    plan: ValidationPlan,
) -> StackingResult | None:
    """Return the calibrated weights, or None unless the networks clearly improve the baseline."""
    if not predictions:
        return None
    error_weight = get_error_weight(len(problem.data.y))
    stacking = problem.make_stacking_problem([reference, *predictions], plan, error_weight)
    prior_counts = get_prior_counts(stacking)
    mixed, alone = stacking.fit_weights(prior_counts), stacking.fit_weights(prior_counts, only=0)
    # Rows of one group or period are not independent evidence.
    dependence = max(np.sqrt(len(plan.indices) / plan.unit_count), 1)
    min_gain = MIN_GAIN * (error_weight + stacking.moment_weight / 2) * dependence
    if alone.loss - mixed.loss <= min_gain or mixed.weights[0] == 1:
        return None
    # Unlike the baseline, the networks get no other allowance for few validation rows.
    return stacking.calibrate_coverage(mixed, plan.unit_count, is_conformal=True)


def get_prior_counts(stacking: StackingProblem) -> np.ndarray:
    return np.eye(len(stacking.candidates))[0] * BASELINE_PRIOR_COUNT
