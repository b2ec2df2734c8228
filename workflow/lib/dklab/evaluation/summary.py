"""A problem's fits, aggregated into rankings, verdicts and a recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from dklab.data.dataset import Dataset
from dklab.data.splits import count_folds, split_rows
from dklab.estimators.registry import BASELINE, DEEP_KERNEL, MODES
from dklab.evaluation.comparison import compare_paired
from dklab.evaluation.outliers import (
    count_training_fits,
    exclude_test_rows,
    find_discounted_rows,
    find_gross_test_rows,
)
from dklab.evaluation.ranking import pool_rmse, rank_models, select_recommended_model
from dklab.evaluation.records import Fit, FitFailure, FitResult, HeldOutPredictions
from dklab.evaluation.summary_records import (
    ActivePoint,
    Outliers,
    ProblemInfo,
    ProblemSummary,
    RunFailure,
    SizeComparison,
)
from dklab.evaluation.tables import get_row_numbers, make_fit_table

__all__ = ["summarize_problem"]


def summarize_problem(
    problem: ProblemInfo,
    data: Dataset | FitFailure,
    fits: Sequence[Fit],
    active_points: Sequence[ActivePoint] = (),
    run_failures: Sequence[RunFailure] = (),
) -> ProblemSummary:
    """Aggregate `fits`, in any order. `data` is the first seed's dataset, or why there is none."""
    fits = _sort_fits(fits, list(problem.models))
    summary = ProblemSummary(
        problem,
        list(map(_drop_arrays, fits)),
        active_points=list(active_points),
        run_failures=list(dict.fromkeys(run_failures)),
    )
    if isinstance(data, FitFailure):
        return replace(summary, data_error=data.error)

    outliers, results = Outliers(), {}
    if data.scheme != "holdout":
        outliers = _find_outliers(problem, data, fits) if data.paths is None else outliers
        if outliers.excluded_indices:
            fits = exclude_test_rows(fits, outliers.excluded_indices)
            summary = replace(summary, rescored_fits=list(map(_drop_arrays, fits)))
        results = _select_first_seed_results(problem, fits)

    table = make_fit_table(problem, fits)
    full_size = table[table["size"] == problem.train_row_count]
    rankings = {
        str(mode): rank_models(rows, data.scheme, problem.models)
        for mode, rows in full_size.groupby("mode", sort=False)
    }
    ranking = rankings.get(problem.headline_mode, [])
    recommended_model = select_recommended_model(ranking, problem.models)
    return replace(
        summary,
        target=data.target,
        target_std=_compute_target_std(problem, data, outliers),
        scheme=data.scheme,
        notes=data.notes,
        row_numbers=None if data.scheme == "holdout" else get_row_numbers(data),
        rankings=rankings,
        comparisons=_compare_by_size(table, data.scheme),
        recommended_model=recommended_model if problem.refit else None,
        predictions=_concatenate_predictions(results),
        feature_sample=results[DEEP_KERNEL][0].feature_sample if DEEP_KERNEL in results else None,
        outliers=outliers,
    )


def _compute_target_std(problem: ProblemInfo, data: Dataset, outliers: Outliers) -> float:
    folds = range(1 if data.scheme == "holdout" else count_folds(data, problem.fold_count))
    test_indices = np.hstack([split_rows(data, 0, fold, problem.fold_count)[1] for fold in folds])
    values = data.targets if data.truth is None else data.truth
    return float(values[np.setdiff1d(test_indices, outliers.excluded_indices)].var(0).mean() ** 0.5)


def _sort_fits(fits: Sequence[Fit], models: Sequence[str]) -> list[Fit]:
    modes = list(MODES)
    return sorted(
        fits,
        key=lambda fit: (
            fit.size is not None,
            models.index(fit.model),
            modes.index(fit.mode),
            fit.seed,
            fit.fold,
            fit.size,
        ),
    )


def _find_outliers(problem: ProblemInfo, data: Dataset, fits: Sequence[Fit]) -> Outliers:
    fits = [fit for fit in fits if (fit.mode, fit.size) == (problem.headline_mode, None)]
    first_seed = min((fit.seed for fit in fits), default=0)
    first_seed_fits = [fit for fit in fits if fit.seed == first_seed]
    training_counts = count_training_fits(data, first_seed_fits, problem.fold_count)
    discounted = find_discounted_rows(first_seed_fits, training_counts)
    predictions = _concatenate_predictions(_select_first_seed_results(problem, fits))
    excluded = find_gross_test_rows(data, predictions, discounted, training_counts)
    if not excluded:
        return Outliers(discounted)
    by_model = make_fit_table(problem, fits).groupby("model")
    return Outliers(discounted, excluded, {str(name): pool_rmse(rows) for name, rows in by_model})


def _select_first_seed_results(
    problem: ProblemInfo, fits: Sequence[Fit]
) -> dict[str, list[FitResult]]:
    """The first seed's full-size results in the headline mode, of each model with no failure."""
    fits = [fit for fit in fits if (fit.mode, fit.size) == (problem.headline_mode, None)]
    failed_models = {fit.model for fit in fits if isinstance(fit.outcome, FitFailure)}
    results: dict[str, list[FitResult]] = {}
    for fit in fits:
        is_selected = fit.seed == fits[0].seed and fit.model not in failed_models
        if is_selected and isinstance(fit.outcome, FitResult):
            results.setdefault(fit.model, []).append(fit.outcome)
    return results


def _concatenate_predictions(
    results: Mapping[str, Sequence[FitResult]],
) -> dict[str, HeldOutPredictions]:
    names = [each.name for each in fields(HeldOutPredictions)]
    return {
        model: HeldOutPredictions(
            *(np.concatenate([getattr(fold.predictions, name) for fold in folds]) for name in names)
        )
        for model, folds in results.items()
    }


def _drop_arrays(fit: Fit) -> Fit:
    if isinstance(fit.outcome, FitFailure):
        return fit
    return replace(
        fit, outcome=replace(fit.outcome, predictions=None, views={}, feature_sample=None)
    )


def _compare_by_size(table: pd.DataFrame, scheme: str) -> list[SizeComparison]:
    comparisons = []
    by_size = table.sort_values("size", ascending=False, kind="stable")
    for _, rows in by_size.groupby(["mode", "size"], sort=False):
        candidate, baseline = (rows[rows["model"] == name] for name in (DEEP_KERNEL, BASELINE))
        if len(candidate) and len(baseline):
            comparison = compare_paired(candidate, baseline, scheme)
            mode, size = rows["mode"].iloc[0], int(rows["size"].iloc[0])
            comparisons.append(SizeComparison(mode, size, comparison))
    return comparisons
