"""The deep kernel's families of networks, continued from the components of an earlier fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from dklab.estimators.baseline.averaging import Baseline
from dklab.estimators.baseline.warp_prior import make_warp_prior
from dklab.estimators.component import DataTransform, MixtureComponent
from dklab.estimators.deep_kernel.configs import (
    ComponentConfig,
    get_baseline_row_counts,
    get_error_weight,
)
from dklab.estimators.deep_kernel.cross_fit import CrossFit, NetworkData
from dklab.estimators.deep_kernel.selection import (
    BASELINE_NAME,
    BASELINE_REFIT_MIN_WEIGHT,
    get_prior_counts,
)
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.refitting.warm_baseline import continue_baseline
from dklab.estimators.refitting.warm_start import PreviousFit
from dklab.estimators.stacking import StackingResult
from dklab.estimators.training_problem import TrainingProblem
from dklab.gp.ensemble import Ensemble
from dklab.gp.kernels import SPECTRAL
from dklab.preprocessing.warps import Warp

__all__ = ["continue_deep_kernel"]

STEP_SHARE = 0.25  # of a full fit's steps, which resume at the last such share of its schedule
MIN_WEIGHT_SHARE = 0.5  # of their earlier weight, which the networks must still earn


def continue_deep_kernel(
    previous: PreviousFit,
    problem: TrainingProblem,
    configs: Mapping[str, ComponentConfig],
    seed: int,
) -> tuple[FittedMixture, str] | None:
    """See `PreviousFit.continue_mixture`."""
    components, weights = previous.mixture.active_components, previous.family_weights
    names = [name for name, weight in weights.items() if weight and name != BASELINE_NAME]
    networks = [each for each in components if each.adds_extrapolation_variance]
    if names - configs.keys():
        return None
    families, settings = dict(zip(names, networks, strict=True)), previous.settings
    if not settings["sampling"]:
        (fit,) = _resume_chains(families, configs, problem, seed)
        return FittedMixture([fit.finish_training()], 0.0), previous.structure
    candidates = [each for each in components if not each.adds_extrapolation_variance]
    kernel = "auto" if settings["kernel"] == SPECTRAL else settings["kernel"]
    row_counts = get_baseline_row_counts(settings["effort"], len(problem.data.y))
    row_count = row_counts[-1 if weights[BASELINE_NAME] >= BASELINE_REFIT_MIN_WEIGHT else 0]
    if (baseline := continue_baseline(candidates, problem, kernel, "auto", row_count)) is None:
        return None
    if families:
        fits = _resume_chains(families, configs, problem, seed)
        mixture = _stack_continued_fits(fits, baseline, previous.mixture, problem)
        structure = baseline.description if candidates else previous.structure
        return None if mixture is None else (mixture, structure)
    unused = [_recondition_network(c, problem) for c in previous.mixture.components if not c.weight]
    mixture = replace(baseline.mixture, components=[*baseline.mixture.components, *unused])
    return mixture, baseline.description


def _resume_chains(
    networks: Mapping[str, MixtureComponent],
    configs: Mapping[str, ComponentConfig],
    problem: TrainingProblem,
    seed: int,
) -> list[CrossFit]:
    """Start each family's chains from its members, with a shorter schedule."""
    data = NetworkData(problem, _refit_transform(next(iter(networks.values())).transform, problem))
    generator, fits = torch.Generator(problem.data.y.device).manual_seed(seed), []
    for name, component in networks.items():
        config, ensemble = configs[name], component.ensemble
        schedule, final_rate = config.sampler_config, config.sampler_config.final_learning_rate
        schedule = replace(
            schedule,
            steps=round(STEP_SHARE * schedule.steps),
            learning_rate=final_rate + STEP_SHARE * (schedule.learning_rate - final_rate),
            coarse=0,
        )
        config = replace(config, sampler_config=schedule)
        fits.append(fit := CrossFit(name, ensemble.gp_model, config, data, generator))
        theta = fit.sampler.theta
        theta.copy_(ensemble.theta[torch.arange(len(theta)) % len(ensemble.theta)])
    return fits


def _stack_continued_fits(
    fits: Sequence[CrossFit], baseline: Baseline, previous: FittedMixture, problem: TrainingProblem
) -> FittedMixture | None:
    """Return None if the networks have lost their advantage over the baseline.

    They may have seen the validation rows in the earlier fit, so those can only count against
    them: the families keep their weights, and their sds can only widen.
    """
    networks = [each for each in previous.active_components if each.adds_extrapolation_variance]
    plan = problem.scheme.make_network_plan()
    candidates = [baseline.predict_validation_rows(problem, plan)]
    candidates += [fit.predict_validation_rows(plan) for fit in fits]
    error_weight = get_error_weight(len(problem.data.y))
    stacking = problem.make_stacking_problem(candidates, plan, error_weight)
    weights = np.array([0, *(each.weight for each in networks)])
    earned = stacking.fit_weights(get_prior_counts(stacking)).weights[1:].sum()
    if earned < MIN_WEIGHT_SHARE * weights.sum():
        return None
    weights[0] = sum(c.weight for c in previous.components if not c.adds_extrapolation_variance)
    scales = np.array([1, *(each.scale for each in networks)])
    result = StackingResult(weights, scales, previous.tail_weight)
    result = stacking.calibrate_coverage(result, plan.unit_count, is_conformal=True)
    scales = np.maximum(scales, result.scales)
    components = [
        replace(each, weight=float(weights[0] * each.weight), scale=float(scales[0] * each.scale))
        for each in (baseline.mixture.components if weights[0] else [])
    ]
    for fit, weight, scale in zip(fits, weights[1:].tolist(), scales[1:].tolist(), strict=True):
        # The earlier scale includes the allowance for finishing, which must not compound.
        components.append(replace(fit.finish_training(), weight=weight, scale=scale))
    return FittedMixture(components, previous.tail_weight)


def _recondition_network(component: MixtureComponent, problem: TrainingProblem) -> MixtureComponent:
    """For a network without weight, so that the model keeps no row of an earlier fit."""
    ensemble, transform = component.ensemble, _refit_transform(component.transform, problem)
    count = ensemble.posterior.weights.shape[1]
    data = transform.transform_data(problem.data.take_first(count))
    ensemble = Ensemble.fit(ensemble.gp_model, ensemble.theta, data, count)
    return replace(component, ensemble=ensemble, transform=transform)


def _refit_transform(transform: DataTransform, problem: TrainingProblem) -> DataTransform:
    """Keep the inputs' warp, on which the networks depend, and move the target's to its range."""
    if transform.target_warp is None:
        return transform
    prior = make_warp_prior(problem.data, [], problem.target_zero)
    curvature = transform.target_warp.curvature.clamp(prior.lower[-1], prior.upper[-1])
    warp = Warp.fit(problem.data.y[:, None], curvature, prior.ranges[:, -1:])
    return replace(transform, target_warp=warp)
