"""Aggregating each model's fits, and selecting the model to save."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import bdtr

from dklab.estimators.registry import BASELINE, MODELS, ModelSpec
from dklab.evaluation.comparison import MIN_LOG_RATIO, MIN_NLPD_GAIN, compare_paired
from dklab.evaluation.metrics import METRIC_NAMES
from dklab.evaluation.summary_records import RankingRow, Statistics

__all__ = ["pool_rmse", "rank_models", "select_recommended_model"]

MIN_COVERAGE = 0.9  # of 95% intervals
MAX_COVERAGE_SHORTFALL = 0.05  # from the best model's, when no model is calibrated
MAX_SIMILAR_RMSE_RATIO = 1.25  # the error that calibrated intervals are worth


def rank_models(
    metrics: pd.DataFrame, scheme: str, models: Mapping[str, ModelSpec]
) -> list[RankingRow]:
    """One row per model, lowest pooled RMSE first. A failed fit makes its statistics NaN."""
    fits_by_model = {str(name): fits for name, fits in metrics.groupby("model", sort=False)}
    rows = []
    for name, fits in fits_by_model.items():
        comparison = None
        if BASELINE in fits_by_model and name != BASELINE:
            comparison = compare_paired(fits, fits_by_model[BASELINE], scheme)
        rows.append(
            RankingRow(
                model=name,
                rank=None,
                fit_count=len(fits),
                failure_count=int((fits["status"] != "ok").sum()),
                uses_oracle_feature=models[name].feature_source is not None,
                has_poor_coverage=_has_poor_coverage(fits, scheme),
                versus_baseline=comparison,
                **{
                    score: _compute_statistics(fits, score)
                    for score in (*METRIC_NAMES, "fit_seconds")
                },
            )
        )
    rows.sort(
        key=lambda row: (
            bool(row.failure_count),
            row.uses_oracle_feature,
            np.nan_to_num(row.rmse.overall),
        )
    )
    return [
        row if row.failure_count or row.uses_oracle_feature else replace(row, rank=rank)
        for rank, row in enumerate(rows, 1)
    ]


def select_recommended_model(
    ranking: Sequence[RankingRow], models: Mapping[str, ModelSpec]
) -> str | None:
    """The most accurate savable model, unless it is miscalibrated or a simpler one nearly ties."""
    rows = [row for row in ranking if row.rank and models[row.model].savable]
    if not rows:
        return None
    rows = [
        row for row in rows if row.rmse.overall <= MAX_SIMILAR_RMSE_RATIO * rows[0].rmse.overall
    ]
    min_coverage = max(row.coverage95.overall for row in rows) - MAX_COVERAGE_SHORTFALL
    rows = [row for row in rows if not row.has_poor_coverage] or [
        row for row in rows if row.coverage95.overall >= min_coverage
    ]
    ties = [
        row.model
        for row in rows
        if row.rmse.overall <= rows[0].rmse.overall * np.exp(MIN_LOG_RATIO)
        and row.nlpd.overall <= rows[0].nlpd.overall + MIN_NLPD_GAIN
    ]
    return min(ties, key=list(MODELS).index)


def pool_rmse(fits: pd.DataFrame) -> float:
    """The RMSE over the test rows of all `fits`. The mean of their RMSEs would be biased low."""
    weights = fits["n_test"].to_numpy() / fits["n_test"].to_numpy().sum()
    return math.hypot(*(fits["rmse"].to_numpy() * np.sqrt(weights)))


def _pool_score(fits: pd.DataFrame, score: str) -> float:
    if score == "rmse":
        return pool_rmse(fits)
    return float(np.average(fits[score].to_numpy(), weights=fits["n_test"].to_numpy()))


def _has_poor_coverage(fits: pd.DataFrame, scheme: str) -> bool:
    """Whether coverage is below `MIN_COVERAGE`, and below 95% by a binomial test (p < 0.05)."""
    coverage = _pool_score(fits, "coverage95")
    if not coverage < MIN_COVERAGE:
        return False
    # Under cross-validation, every seed tests the same rows.
    row_count = int(fits["n_test"].sum() / (1 if scheme == "holdout" else fits["seed"].nunique()))
    return bool(bdtr(round(coverage * row_count), row_count, 0.95) < 0.05)


def _compute_statistics(fits: pd.DataFrame, score: str) -> Statistics:
    values = fits[score].to_numpy(float)
    std = values.std(ddof=1) if len(values) > 1 else np.nan
    return Statistics(
        _pool_score(fits, score), std, float(np.median(values)), values.min(), values.max()
    )
