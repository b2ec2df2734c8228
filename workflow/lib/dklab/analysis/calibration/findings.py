"""A calibration's result as sentences."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dklab.analysis.calibration.identification import find_modes
from dklab.analysis.calibration.sampler import MAX_R_HAT
from dklab.utils.formatting import MISSING_LABEL, format_count, format_number, format_percent

if TYPE_CHECKING:
    from dklab.analysis.calibration.result import Calibration

__all__ = ["format_estimate", "format_posterior_range", "list_findings"]

MAX_NAME_COUNT = 6
SAMPLE_ROW_COUNT = 500
MIN_REPORTED_FRACTION = 0.25  # of the samples
BOUND_MARGIN = 0.5  # in posterior sds; it holds 14% of a normal that is cut one sd from its mode
MIN_BOUND_MASS = 0.1


def list_findings(calibration: Calibration) -> list[str]:
    main = _describe_fit(calibration) if calibration.is_matched else _describe_mismatch(calibration)
    findings = [main]
    if not calibration.is_converged:
        summary = calibration.summary
        findings.append(
            f"The sampler did not converge, so the intervals are approximate: R-hat is up to "
            f"{summary['r_hat'].max():.3f} (aim: {MAX_R_HAT}), and the effective sample size is as "
            f"low as {summary['effective_sample_size'].min():,}. "
            "Draw more samples, or fix an input."
        )
    if calibration.is_matched:
        findings += _describe_identification(calibration)
        findings += _describe_surrogate_error(calibration)
    extrapolation = list(_describe_extrapolation(calibration))
    # Data that nothing matches favor the corners, where the surrogate is least certain.
    if calibration.is_matched or not extrapolation:
        findings += _describe_bounds(calibration)
    return findings + extrapolation + calibration.posterior.likelihood.observations.notes


def format_estimate(calibration: Calibration, name: str, value: Any) -> str:
    """Format a value of an input with enough digits to resolve its posterior sd."""
    if pd.isna(value):
        return MISSING_LABEL
    if not isinstance(value, float):
        return str(value)
    std = calibration.summary.loc[name, "std"]
    if not std > 0 or calibration.samples[name].dtype.kind != "f":
        return f"{value:g}"
    return format_number(
        value, min(2 + max(math.floor(math.log10(abs(value) / std + 1e-9)), 0), 12)
    )


def format_posterior_range(calibration: Calibration, name: str) -> str:
    """The credible interval or, for a category, its most probable values."""
    if calibration.columns[calibration.posterior.space.names.index(name)]["kind"] == "category":
        shares = _compute_value_shares(calibration, name)[:3]
        shares = shares[shares >= 0.005]
        return ", ".join(f"{format_percent(share)} for {value}" for value, share in shares.items())
    ends = calibration.summary.loc[name, ["lower", "upper"]]
    return " to ".join(dict.fromkeys(format_estimate(calibration, name, end) for end in ends))


def _compute_value_shares(calibration: Calibration, name: str) -> pd.Series:
    return calibration.samples[name].fillna(MISSING_LABEL).value_counts(normalize=True)


def _join_names(names: Sequence[str]) -> str:
    if len(names) > MAX_NAME_COUNT:
        names = [*names[: MAX_NAME_COUNT - 1], f"{len(names) - MAX_NAME_COUNT + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _list_inputs(calibration: Calibration, *statuses: str) -> list[str]:
    return list(calibration.summary.index[calibration.summary["identification"].isin(statuses)])


def _describe_fit(calibration: Calibration) -> str:
    if not (names := _list_inputs(calibration, "identified")):
        return "The model can match the data, but no input is determined on its own."
    estimates = []
    for name in names:
        lower, median, upper = calibration.summary.loc[name, ["lower", "median", "upper"]]
        if pd.isna(median) or lower == upper:
            shares = _compute_value_shares(calibration, name)
            estimate = f"{shares.index[0]} (probability {format_percent(shares.iloc[0])})"
        else:
            interval = format_posterior_range(calibration, name)
            estimate = f"{format_estimate(calibration, name, median)} (90% interval {interval})"
        estimates.append(f"{name} = {estimate}")
    return f"The data give {_join_names(estimates)}."


def _describe_mismatch(calibration: Calibration) -> str:
    posterior, residuals = calibration.posterior, calibration.residuals
    points = np.vstack([calibration.best_point, posterior.prior_points[:SAMPLE_ROW_COUNT]])
    moments = posterior.predict_factors(points)
    means = posterior.likelihood.predict_values(moments)[0]
    z_scores = posterior.likelihood.compute_z_scores(moments)
    # The distance from a value to the range of its predictions.
    distances = np.maximum(z_scores.min(0), -z_scores.max(0))
    if distances.max() > calibration.implausibility_cutoff:
        index = distances.argmax()
        cause = (
            f"{residuals.index[index]} is observed at {residuals['value'].iloc[index]:g}, and the "
            f"model gives about {format_number(means[:, index].min())} to "
            f"{format_number(means[:, index].max())} where its runs succeed"
        )
    else:
        index = np.abs(z_scores[0]).argmax()
        cause = (
            f"even the best fit has a chi-squared of {format_number(calibration.chi_squared)} for "
            f"{format_count(len(residuals), 'value')}, and misses {residuals.index[index]} by "
            f"{format_number(abs(z_scores[0, index]), 2)} standard deviations"
        )
    return (
        f"No input can match the data: {cause}. The samples show only where the mismatch is least. "
        "Check the units, the stated errors, the inputs' ranges and the model."
    )


def _describe_identification(calibration: Calibration) -> Iterator[str]:
    if names := _list_inputs(calibration, "not identified"):
        yield f"The data do not identify {_join_names(names)}: the posterior is nearly the prior."
    if names := _list_inputs(calibration, "weakly identified"):
        yield f"The data identify {_join_names(names)} only weakly: over half the range remains."
    if names := _list_inputs(calibration, "only jointly"):
        yield (
            f"The data identify {_join_names(names)} only jointly with other inputs: changes "
            "offset each other along a ridge. Observe another target, or fix an input."
        )
    prior = calibration.posterior.prior
    for name in _list_inputs(calibration, "multimodal"):
        index = calibration.summary.index.get_loc(name)
        values, modes = calibration.particles.unit_points[:, index], []
        for indices in find_modes(values):
            median = np.median(values[indices], keepdims=True)
            center = prior.scale_from_unit(prior.free_inputs[index], median).item()
            share = format_percent(len(indices) / len(values))
            modes.append(f"{format_estimate(calibration, name, center)} ({share})")
        yield f"Separate values of {name} fit the data, near {_join_names(modes)}."


def _describe_bounds(calibration: Calibration) -> Iterator[str]:
    prior, names = calibration.posterior.prior, []
    narrow_names = _list_inputs(calibration, "identified", "multimodal", "no match")
    for each, values in zip(prior.free_inputs, calibration.particles.unit_points.T, strict=True):
        if each.is_discrete or each.name not in narrow_names:
            continue
        for end, distances in (("lower", values), ("upper", 1 - values)):
            if np.mean(distances < BOUND_MARGIN * values.std()) > MIN_BOUND_MASS:
                names.append(f"the {end} bound of {each.name}")
    if names:
        yield f"The posterior is cut off at {_join_names(names)}; a wider range may fit better."


def _describe_surrogate_error(calibration: Calibration) -> Iterator[str]:
    likelihood, rows = calibration.posterior.likelihood, calibration.rows[:SAMPLE_ROW_COUNT]
    stds = np.median(likelihood.predict_values(likelihood.predict_factors(rows))[1], axis=0)
    targets = np.array(likelihood.observations.targets)
    is_larger = stds > likelihood.observations.stds
    if names := [
        name
        for name in likelihood.observations.target_names
        if is_larger[targets == name].mean() > MIN_REPORTED_FRACTION
    ]:
        yield (
            f"The surrogate's error exceeds the observation's for {_join_names(names)}. Unless the "
            "target is noisy, more runs in the posterior would narrow it."
        )


def _describe_extrapolation(calibration: Calibration) -> Iterator[str]:
    posterior, rows = calibration.posterior, calibration.rows[:SAMPLE_ROW_COUNT]
    if (fraction := np.mean(posterior.prior.predict_risk(rows) > 0.5)) > MIN_REPORTED_FRACTION:
        yield f"{format_percent(fraction)} of the posterior lies where runs are likely to fail."
    is_outside = [
        each.estimator.adapter_.domain.is_outside(each.convert_rows(rows).matrix)
        for each in posterior.likelihood.emulators
    ]
    if (fraction := np.any(is_outside, axis=0).mean()) > MIN_REPORTED_FRACTION:
        yield (
            f"{format_percent(fraction)} of the posterior lies outside the training data, where "
            "the surrogate extrapolates."
        )
