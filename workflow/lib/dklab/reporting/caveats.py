"""What a reader must know to interpret a problem's verdict and scores."""

from collections.abc import Iterable, Iterator

import numpy as np

from dklab.estimators.registry import BASELINE, DEEP_KERNEL, MODELS
from dklab.evaluation.comparison import MIN_LOG_RATIO
from dklab.evaluation.records import FinalFit
from dklab.evaluation.summary_records import ProblemSummary, RankingRow
from dklab.reporting.records import ProblemReport
from dklab.utils.formatting import format_count, format_number, format_percent

__all__ = ["list_caveats"]

MAX_LISTED_ROW_COUNT = 20
MIN_R_SQUARED = 0.05
# Errors are heavy-tailed when this fraction of the rows has over half of the squared error, and
# each of those rows has an error above this multiple of the other rows' RMSE.
TAIL_FRACTION, MIN_TAIL_RATIO = 0.03, 5


def list_caveats(report: ProblemReport) -> list[str]:
    summary = report.summary
    ranked = [row for row in summary.headline_ranking if row.rank]
    if not ranked:
        return []
    reference = summary.get_row(summary.recommended_model or ranked[0].model)
    assert reference is not None
    return [
        *_describe_approximation(summary),
        *_describe_other_models(summary, ranked[0]),
        *_describe_outliers(report, reference),
        *_describe_errors(summary, reference.model),
    ]


def _describe_approximation(summary: ProblemSummary) -> Iterator[str]:
    if any(result.details.is_approximate for result in summary.list_results(BASELINE)):
        yield (
            "At this size the baseline GP is an approximation (inducing points or a subset of the "
            "rows), and an exact GP might score better."
        )


def _describe_other_models(summary: ProblemSummary, best: RankingRow) -> Iterator[str]:
    """Report what the verdict on two models would hide about the others."""
    rmse, deep_kernel = format_number(best.rmse.overall), summary.get_row(DEEP_KERNEL)
    has_verdict = deep_kernel is not None and deep_kernel.versus_baseline is not None
    pair = [row for row in summary.headline_ranking if row.model in (BASELINE, DEEP_KERNEL)]
    if best.model not in MODELS:
        yield (
            f"The external model {best.model} is the most accurate (RMSE {rmse}, coverage "
            f"{format_percent(best.coverage95.overall)}). dklab does not save external models, so "
            "fit it yourself to use it."
        )
    elif (
        has_verdict
        and summary.recommended_model in (None, best.model)  # otherwise the advice explains it
        and best.rmse.overall < pair[0].rmse.overall * np.exp(-MIN_LOG_RATIO)
    ):
        yield f"{best.model} has a lower RMSE than both: {rmse}."

    # The advice covers the recommended model's intervals.
    miscalibrated = [
        f"{row.model} {format_percent(row.coverage95.overall)}"
        for row in summary.headline_ranking
        if row.has_poor_coverage
        and row.model != summary.recommended_model
        and row in (pair or [best])
    ]
    if miscalibrated:
        yield f"Too few held-out rows lie in the 95% intervals: {', '.join(miscalibrated)}."


def _describe_outliers(report: ProblemReport, reference: RankingRow) -> Iterator[str]:
    summary, outliers = report.summary, report.summary.outliers
    if outliers.excluded_indices:
        yield (
            f"Check {_format_rows(summary, outliers.excluded_indices)}: a target or input there is "
            "far outside all the others. The scores here exclude such rows for every model; with "
            f"them, as in metrics.csv, the RMSE of {reference.model} is "
            f"{format_number(outliers.rmse_on_all_rows[reference.model])}."
        )
    discounted = set(outliers.discounted_indices)
    if isinstance(report.final_fit, FinalFit):
        discounted |= set(report.final_fit.details.outlier_indices)
    if others := discounted - set(outliers.excluded_indices):
        yield (
            f"Check {_format_rows(summary, others)}: training discounted a target or input there "
            "as an outlier. The scores include such rows."
        )


def _describe_errors(summary: ProblemSummary, model: str) -> Iterator[str]:
    if model not in summary.predictions:
        return
    predictions = summary.predictions[model]
    if len(np.unique(predictions.row_indices)) < len(predictions.row_indices):
        return  # the errors of a path's values differ in scale by nature
    squares = (predictions.observed - predictions.mean) ** 2
    order = np.argsort(-squares)
    tail_count = _count_tail_rows(squares[order])
    tail, others = order[:tail_count], order[tail_count:]
    if tail_count:
        yield (
            f"The errors of {model} are heavy-tailed: "
            f"{format_percent(squares[tail].sum() / squares.sum())} of its squared error is in "
            f"{_format_rows(summary, predictions.row_indices[tail])}, and its RMSE elsewhere is "
            f"{format_number(np.sqrt(squares[others].mean()))}."
        )
    min_squared_error = min(
        np.mean((each.observed - each.mean)[others] ** 2) for each in summary.predictions.values()
    )
    # A model that estimates a heavy tail's mean loses to a constant on the other rows.
    if min_squared_error > (1 - MIN_R_SQUARED) * predictions.observed[others].var() and (
        squares.mean() > (1 - MIN_R_SQUARED) * predictions.observed.var()
    ):
        yield (
            "No model predicts held-out rows much better than a constant: the target's sd is "
            f"{format_number(predictions.observed.std())}."
        )


def _count_tail_rows(descending_squares: np.ndarray) -> int:
    for count in range(max(round(TAIL_FRACTION * len(descending_squares)), 1), 0, -1):
        tail, others = descending_squares[:count], descending_squares[count:]
        if tail.sum() > others.sum() and tail[-1] > MIN_TAIL_RATIO**2 * others.mean():
            return count
    return 0


def _format_rows(summary: ProblemSummary, indices: Iterable[int]) -> str:
    assert summary.row_numbers is not None
    numbers = sorted(summary.row_numbers[list(indices)])
    text = ", ".join(map(str, numbers[:MAX_LISTED_ROW_COUNT]))
    if len(numbers) > MAX_LISTED_ROW_COUNT:
        return f"{format_count(len(numbers), 'row')} ({text}, ...)"
    return f"row {text}" if len(numbers) == 1 else f"rows {text}"
