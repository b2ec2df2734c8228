"""The study's published tables."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from dklab.data.dataset import Dataset
from dklab.evaluation.metrics import METRIC_NAMES
from dklab.evaluation.records import Fit, FitFailure, FitResult
from dklab.evaluation.summary_records import ProblemInfo, ProblemSummary

__all__ = [
    "get_row_numbers",
    "make_active_table",
    "make_fit_table",
    "make_metrics_table",
    "make_prediction_table",
    "make_verdict_table",
]

MEASURED_COLUMNS = ["n_train", "n_test", "n_available", *METRIC_NAMES, "fit_seconds"]
FIT_COLUMNS = ["problem", "model", "mode", "seed", "fold", "size", *MEASURED_COLUMNS]
FIT_COLUMNS += ["fitted", "status", "error"]
VERDICT_COLUMNS = ["problem", "mode", "size", "verdict"]
VERDICT_COLUMNS += [
    score + bound for score in ("rmse_ratio", "nlpd_difference") for bound in ("", "_low", "_high")
]
VERDICT_COLUMNS += ["splits", "decided_by", "excluded_rows"]
PREDICTED_COLUMNS = ["observed", "mean", "std", "lower", "upper"]


def make_fit_table(problem: ProblemInfo, fits: Iterable[Fit]) -> pd.DataFrame:
    """One row per fit. The measurements of a failed fit are NaN."""
    rows = []
    for fit in fits:
        size, outcome = fit.size or problem.train_row_count, fit.outcome
        row = [problem.name, fit.model, fit.mode, fit.seed, fit.fold, size]
        if isinstance(outcome, FitFailure):
            row += [*[np.nan] * len(MEASURED_COLUMNS), "", "failed", outcome.error]
        else:
            row += [outcome.train_row_count, outcome.test_row_count, outcome.available_row_count]
            row += [*vars(outcome.metrics).values(), outcome.fit_seconds]
            row += [outcome.details.summary, "ok", ""]
        rows.append(row)
    table = pd.DataFrame(rows, columns=FIT_COLUMNS).astype(dict.fromkeys(MEASURED_COLUMNS, float))
    if not problem.has_notebook_scores:
        table[["obs_nlpd", "obs_coverage95"]] = np.nan
    return table


def make_metrics_table(summaries: Iterable[ProblemSummary]) -> pd.DataFrame:
    """The content of metrics.csv."""
    table = pd.concat(make_fit_table(summary.problem, summary.fits) for summary in summaries)
    return table.drop(columns="n_available").astype({"n_train": "Int64", "n_test": "Int64"})


def make_verdict_table(summaries: Iterable[ProblemSummary]) -> pd.DataFrame:
    """The content of verdicts.csv."""
    rows = [
        [
            summary.problem.name,
            each.mode,
            each.size,
            each.comparison.verdict,
            *vars(each.comparison.rmse_ratio).values(),
            *vars(each.comparison.nlpd_difference).values(),
            each.comparison.split_count,
            " and ".join(each.comparison.deciding_scores),
            len(summary.outliers.excluded_indices),
        ]
        for summary in summaries
        for each in summary.comparisons
    ]
    return pd.DataFrame(rows, columns=VERDICT_COLUMNS)


def make_active_table(summaries: Iterable[ProblemSummary]) -> pd.DataFrame:
    """The content of active.csv."""
    rows = [
        [
            summary.problem.name,
            point.design,
            point.seed,
            point.run_count,
            point.rmse,
            point.best,
            point.best_inputs,
        ]
        for summary in summaries
        for point in summary.active_points
    ]
    return pd.DataFrame(
        rows, columns=["problem", "design", "seed", "runs", "rmse", "best", "best_inputs"]
    )


def make_prediction_table(data: Dataset | FitFailure, fits: Sequence[Fit]) -> pd.DataFrame:
    """The content of predictions.parquet: one row per test row of each full-size fit."""
    tables = [
        pd.DataFrame(
            {"model": fit.model, "mode": fit.mode, "seed": fit.seed, "fold": fit.fold}
            | {"row": get_row_numbers(data)[predictions.row_indices]}
            | {name: getattr(predictions, name) for name in PREDICTED_COLUMNS}
        )
        for fit in sorted(fits, key=lambda fit: (fit.model, fit.mode, fit.seed, fit.fold))
        if isinstance(data, Dataset)
        and isinstance(fit.outcome, FitResult)
        and fit.size is None
        and (predictions := fit.outcome.predictions)
    ]
    if not tables:
        return pd.DataFrame(columns=["model", "mode", "seed", "fold", "row", *PREDICTED_COLUMNS])
    table = pd.concat(tables, ignore_index=True)
    if isinstance(data, Dataset) and data.paths is not None:
        table["position"] = np.resize(data.list_stored_positions(), len(table))
    return table


def get_row_numbers(data: Dataset) -> np.ndarray:
    """Each row's number in the user's file or, for generated data, its position from 1."""
    return np.arange(1, len(data.y) + 1) if data.row_numbers is None else data.row_numbers
