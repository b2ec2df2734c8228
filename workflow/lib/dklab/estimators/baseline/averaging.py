"""Averaging the baseline's candidates, and calibrating the result on validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from dklab.estimators.baseline.candidates import (
    compute_score,
    count_active_parameters,
    is_noisy,
    make_transform,
)
from dklab.estimators.baseline.description import describe_structure
from dklab.estimators.component import DataTransform, MixtureComponent
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.stacking import ValidationPredictions
from dklab.estimators.training_problem import TrainingProblem
from dklab.estimators.validation import ValidationPlan
from dklab.gp.ensemble import Ensemble
from dklab.gp.inference.lbfgs import MAPEstimate
from dklab.gp.model import TrainingData

__all__ = ["Baseline", "CandidateModel", "average_candidates", "average_estimates"]

# In nats, and in nats per row. Every candidate misspecifies real data, which exaggerates the
# differences between their likelihoods.
SCORE_TEMPERATURE, SCORE_TEMPERATURE_PER_ROW = 2.0, 0.4
# The marginal likelihood counts as much as this many validation rows, plus this share of them.
PRIOR_ROW_COUNT, PRIOR_ROW_SHARE = 20.0, 0.2
ERROR_WEIGHT = 4.0
NOISY_PARAMETER_FACTOR = (
    2.0  # for the inactive parameters, which the search also tried on the noise
)


@dataclass(frozen=True)
class CandidateModel:
    estimate: MAPEstimate
    transform: DataTransform
    parameter_count: int
    score: float
    description: str


@dataclass(frozen=True)
class Baseline:
    """A fitted baseline GP, with the factor by which each component's errors are optimistic.

    Its components' scales include `inflation`, which validation rows cannot confirm.
    """

    mixture: FittedMixture
    optimism_factors: list[float]
    description: str
    inflation: float = 1.0
    noise_share: float = 1.0  # of the predictive variance

    @property
    def is_approximate(self) -> bool:
        return self.mixture.components[0].ensemble.is_sparse

    def predict_validation_rows(
        self, problem: TrainingProblem, plan: ValidationPlan
    ) -> ValidationPredictions:
        pairs = zip(self.mixture.components, self.optimism_factors, strict=True)
        return ValidationPredictions.combine_candidates(
            [_predict_candidate(component, factor, problem, plan) for component, factor in pairs],
            [component.weight for component in self.mixture.components],
            [component.scale / self.inflation for component in self.mixture.components],
        )


def average_estimates(
    estimates: Sequence[MAPEstimate],
    fitted_data: TrainingData,
    problem: TrainingProblem,
    point_count: int,
    is_calibrated: bool,
) -> Baseline:
    """Average estimates that were fitted to `fitted_data`."""
    models = [
        CandidateModel(
            estimate,
            make_transform(estimate, fitted_data),
            count_active_parameters(estimate),
            compute_score(estimate),
            describe_structure(estimate, fitted_data, problem.input_names, problem.target_zero),
        )
        for estimate in estimates
    ]
    return average_candidates(models, problem, point_count, is_calibrated)


def average_candidates(
    models: Sequence[CandidateModel],
    problem: TrainingProblem,
    point_count: int,
    is_calibrated: bool,
) -> Baseline:
    """Condition the models on all rows, and weight them. Groups and times force calibration."""
    plan, components, factors, candidates = problem.scheme.make_baseline_plan(), [], [], []
    y = problem.data.y[plan.indices].cpu().numpy()
    for model in models:
        estimate, transform = model.estimate, model.transform
        data = transform.transform_data(problem.data)
        ensemble = Ensemble.fit(estimate.gp_model, estimate.theta, data, point_count)
        component = MixtureComponent(ensemble, transform)
        # The parameters did see the validation rows. Akaike's final prediction error corrects it.
        share = model.parameter_count / len(problem.data.y)
        share = min(share * (NOISY_PARAMETER_FACTOR if is_noisy(estimate) else 1), 0.5)
        factors.append(math.sqrt((1 + share) / (1 - share)))
        candidate = _predict_candidate(component, factors[-1], problem, plan)
        if transform.target_warp is not None and plan.is_leave_one_out:
            origin = transform.target_origin
            log_smearing = _estimate_log_smearing(y - origin, candidate.means[0] - origin)
            component = replace(component, transform=replace(transform, log_smearing=log_smearing))
            if log_smearing:
                candidate = _predict_candidate(component, factors[-1], problem, plan)
        components.append(component)
        candidates.append(candidate)
    if not problem.data.y.any() or not (is_calibrated or problem.scheme.labels is not None):
        return Baseline(FittedMixture(components[:1], 0.0), factors[:1], models[0].description)
    stacking = problem.make_stacking_problem(candidates, plan, ERROR_WEIGHT)
    temperature = SCORE_TEMPERATURE + SCORE_TEMPERATURE_PER_ROW * min(len(y), 1000)
    prior = softmax(-np.array([model.score for model in models]) / temperature)
    result = stacking.calibrate_coverage(
        stacking.fit_weights((PRIOR_ROW_COUNT + PRIOR_ROW_SHARE * len(y)) * prior), plan.unit_count
    )
    kept = np.argsort(-result.weights, kind="stable")[: np.count_nonzero(result.weights)].tolist()
    noise = components[kept[0]].predict_moments(problem.data.x[:64]).noise_variances
    noise_share = min(float(np.median(noise) / np.median(candidates[kept[0]].stds ** 2)), 1)
    inflation = _compute_inflation(
        noise_share, models[kept[0]].parameter_count, len(problem.data.y)
    )
    weighted = [
        replace(
            components[i],
            weight=float(result.weights[i]),
            scale=float(result.scales[i] * inflation),
        )
        for i in kept
    ]
    return Baseline(
        FittedMixture(weighted, result.tail_weight),
        [factors[i] for i in kept],
        models[kept[0]].description,
        inflation,
        noise_share,
    )


def _compute_inflation(noise_share: float, parameter_count: int, row_count: int) -> float:
    """Return a factor on the sds for the uncertainty of their own calibration.

    The parameters and the structure were chosen on the validation rows, and without noise their
    errors are strongly dependent, so they often understate new errors. The constants are empirical.
    """
    share = parameter_count / row_count
    return 1 + min(share / 4 + (1 - noise_share) * (3 / math.sqrt(row_count) + 1.2 * share), 0.8)


def _predict_candidate(
    component: MixtureComponent, optimism: float, problem: TrainingProblem, plan: ValidationPlan
) -> ValidationPredictions:
    """Predict with errors that are enlarged by the factor `optimism`."""
    predictions = problem.predict_validation_rows(component, plan, by_fold=False)
    y = problem.data.y[plan.indices].cpu().numpy()
    origin, means = component.transform.target_origin, predictions.means
    if component.transform.target_warp is None:
        return predictions._replace(means=y + (means - y) * optimism)
    # In the logarithm, so that no mean crosses the origin.
    ratios = ((means - origin) / (y - origin)) ** (optimism - 1)
    return predictions._replace(means=origin + (means - origin) * ratios.clip(0.5, 2))


def _estimate_log_smearing(distances: np.ndarray, predicted: np.ndarray) -> float:
    """The log ratio of observed to predicted sums, shrunk to 0 unless it is significant."""
    errors = distances - predicted
    shrinkage = max(0, 1 - 4 * np.square(errors).sum() / (errors.sum() ** 2 + 1e-300))
    return float(shrinkage * np.log(distances.sum() / predicted.sum()))
