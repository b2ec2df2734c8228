"""Whether one model beats another on the same splits. docs/verdicts.md has the method."""

from dataclasses import astuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dklab.evaluation.summary_records import Comparison, Estimate, Verdict

__all__ = ["MIN_LOG_RATIO", "MIN_NLPD_GAIN", "compare_paired"]

# A smaller gain is no reason to change models, however consistent it is.
MIN_LOG_RATIO = 0.03
MIN_NLPD_GAIN = 0.05
MAX_REPEAT_COUNT = 2  # of random cross-validation, that count as evidence


def compare_paired(candidate: pd.DataFrame, baseline: pd.DataFrame, scheme: str) -> Comparison:
    """Pair two models' rows of metrics by seed and fold, and give a verdict on the candidate.

    The estimates are the ratio of the pooled RMSEs and the difference of the pooled NLPDs.
    """
    candidate, baseline = (frame.set_index(["seed", "fold"]) for frame in (candidate, baseline))
    unit = max(candidate["rmse"].max(), baseline["rmse"].max()) or 1  # so no square overflows
    totals = pd.DataFrame(
        {
            "candidate": (candidate["rmse"] / unit) ** 2,
            "baseline": (baseline["rmse"] / unit) ** 2,
            "nlpd": candidate["nlpd"] - baseline["nlpd"],
            "rows": 1.0,
        }
    ).mul(candidate["n_test"], axis=0)
    if scheme in ("fold", "time"):  # seeds repeat these splits, and so add no evidence
        totals = totals.groupby("fold").sum(skipna=False)
    split_count = len(totals)
    if totals.isna().any(axis=None):
        missing = Estimate(np.nan, np.nan, np.nan)
        return Comparison("failed", missing, missing, split_count)

    # Row 0 sums all splits; row i sums all but split i, for the jackknife.
    values = totals.to_numpy(float)
    sums = np.vstack([values.sum(0), values.sum(0) - values]).clip([1e-300, 1e-300, -np.inf, 1])
    log_ratios, nlpd_differences = np.log(sums[:, :2]) @ [0.5, -0.5], sums[:, 2] / sums[:, 3]

    # Folds share training rows, so their scores vary less than fresh data would. Nadeau and Bengio
    # (2003) allow for it by adding the ratio of test to training rows to 1 / splits.
    overlap, disjoint_count = 0, split_count
    if scheme != "holdout":
        overlap = candidate["n_test"].mean() / candidate["n_available"].mean()
        disjoint_count = totals.index.get_level_values("fold").nunique()
    # Further seeds reshuffle the same rows; with few groups, they even draw the same folds.
    sample_size = min(split_count, disjoint_count * (1 if scheme == "group" else MAX_REPEAT_COUNT))
    variance_factor, degrees_of_freedom = 1 / sample_size + overlap, max(sample_size - 1, 1)
    nlpd = _compute_interval(nlpd_differences, variance_factor, degrees_of_freedom)
    # A few rows can dominate squared errors. This is twice Satterthwaite's correction of the
    # degrees of freedom, because so few splits underestimate the kurtosis.
    correction = _compute_excess_kurtosis(log_ratios[1:]) / disjoint_count
    rmse = _compute_interval(log_ratios, variance_factor, 1 / (1 / degrees_of_freedom + correction))

    verdict: Verdict = "no clear difference"
    if deciding_scores := _find_deciding_scores(rmse, nlpd):
        verdict = "helps"
    elif deciding_scores := _find_deciding_scores(_invert_estimate(rmse), _invert_estimate(nlpd)):
        verdict = "hurts"
    ratio = Estimate(*np.exp(np.clip(astuple(rmse), max=700)))
    return Comparison(verdict, ratio, nlpd, split_count, deciding_scores)


def _compute_interval(
    estimates: np.ndarray, variance_factor: float, degrees_of_freedom: float
) -> Estimate:
    """The 95% jackknife t interval around `estimates[0]`; the others each leave one split out."""
    value, split_count = float(estimates[0]), len(estimates) - 1
    if split_count < 2:
        return Estimate(value, np.nan, np.nan)
    pseudovalue_std = (split_count - 1) * estimates[1:].std(ddof=1)
    margin = stdtrit(degrees_of_freedom, 0.975) * pseudovalue_std * np.sqrt(variance_factor)
    return Estimate(value, value - margin, value + margin)


def _compute_excess_kurtosis(values: np.ndarray) -> float:
    squares = (values - values.mean()) ** 2
    return max(np.mean(squares**2) / (squares.mean() ** 2 or np.inf) - 3, 0)


def _invert_estimate(estimate: Estimate) -> Estimate:
    return Estimate(-estimate.value, -estimate.high, -estimate.low)


def _find_deciding_scores(log_ratio: Estimate, nlpd: Estimate) -> tuple[str, ...]:
    """The scores whose intervals show a gain, if the candidate qualifies as better at all."""
    if log_ratio.value >= -MIN_LOG_RATIO or nlpd.low > 0:
        return ()
    is_significant = {
        "rmse": log_ratio.high < 0,
        "nlpd": nlpd.high < 0 and nlpd.value < -MIN_NLPD_GAIN,
    }
    return tuple(score for score in is_significant if is_significant[score])
