"""A problem's results in sentences. The terminal and the report show the same ones."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dklab.estimators.registry import BASELINE, DEEP_KERNEL
from dklab.evaluation.comparison import MIN_NLPD_GAIN
from dklab.evaluation.records import FinalFit
from dklab.evaluation.summary_records import Comparison, ProblemSummary, RankingRow
from dklab.reporting.caveats import list_caveats
from dklab.reporting.failures import collect_failures
from dklab.reporting.overview import is_baseline_in_effect
from dklab.reporting.records import ProblemReport
from dklab.utils.formatting import format_count, format_number, format_percent

__all__ = ["Finding", "format_findings", "has_fit_failures", "make_finding"]

MAX_TERMINAL_FAILURE_COUNT = 5


@dataclass(frozen=True)
class Finding:
    """`sentence` states the verdict; `advice` is about the saved model, which `command` uses."""

    problem: str
    verdict: str | None
    sentence: str
    evidence: str
    advice: list[str]
    caveats: list[str]
    command: str


def make_finding(report: ProblemReport) -> Finding:
    summary, name = report.summary, report.summary.problem.name
    deep_kernel = summary.get_row(DEEP_KERNEL)
    comparison = deep_kernel.versus_baseline if deep_kernel else None
    if comparison is None:
        sentence = f"No model could be ranked on {name}."
        if (ranking := summary.headline_ranking) and ranking[0].rank:
            rmse = format_number(ranking[0].rmse.overall)
            sentence = f"On {name}, {ranking[0].model} has the lowest RMSE: {rmse}."
        has_both = {BASELINE, DEEP_KERNEL} <= summary.problem.models.keys()
        evidence = "" if has_both else "A verdict needs both gp and deep_kernel among the models."
    elif comparison.verdict == "failed":
        sentence, evidence = f"There is no verdict on {name}, because fits failed.", ""
    else:
        sentence = _format_verdict(name, comparison)
        evidence = _format_evidence(summary, comparison)

    advice, command = [], ""
    if isinstance(report.final_fit, FinalFit):
        advice = list(_list_advice(summary, report.final_fit))
        if report.model_path:
            command = shlex.join(["dklab", "predict", report.model_path, "new_rows.csv"])
    elif report.final_fit:
        advice = [f"No model was saved: {summary.recommended_model} failed on all rows."]
    elif summary.problem.refit and summary.headline_ranking and not summary.recommended_model:
        advice = ["No model was saved: none of the ranked models can be."]
    advice += _describe_best_run(summary)
    verdict = comparison.verdict if comparison else None
    return Finding(name, verdict, sentence, evidence, advice, list_caveats(report), command)


def format_findings(problems: Sequence[ProblemReport]) -> str:
    """The terminal's closing text."""
    lines = []
    for finding in map(make_finding, problems):
        details = [finding.evidence, *finding.caveats, *finding.advice]
        lines += [finding.sentence, *(f"  {line}" for line in details if line)]
        lines += [f"    {finding.command}"] if finding.command else []
    failures = collect_failures(problems)
    lines += failures.regions
    if failures.messages:
        lines.append(f"{failures.format_counts()}.")
        lines += [f"  {message}" for message in failures.messages[:MAX_TERMINAL_FAILURE_COUNT]]
        if len(failures.messages) > MAX_TERMINAL_FAILURE_COUNT:
            lines.append("  The report lists the others.")
    return "\n".join(lines)


def has_fit_failures(problems: Sequence[ProblemReport]) -> bool:
    """Whether anything but a simulator run failed."""
    return collect_failures(problems).has_fit_failures


def _describe_best_run(summary: ProblemSummary) -> list[str]:
    points = [point for point in summary.active_points if point.best_inputs]
    if summary.problem.goal == "error" or not points:
        return []
    is_minimizing = summary.problem.goal == "minimize"
    best = min(points, key=lambda point: point.best if is_minimizing else -point.best)
    extreme = "lowest" if is_minimizing else "highest"
    return [f"The {extreme} value that `active` found is {best.best:.6g}, at {best.best_inputs}."]


def _format_verdict(name: str, comparison: Comparison) -> str:
    """State the verdict with the score that decided it, and no change that may be chance."""
    ratio, nlpd = comparison.rmse_ratio, comparison.nlpd_difference
    change = (
        f"{format_percent(abs(1 - ratio.value))} {'lower' if ratio.value < 1 else 'higher'} than"
    )
    if not 0.1 < ratio.value < 2:
        change = f"{format_number(ratio.value, 2)} times"
    rmse_clause = f"RMSE is {change} the baseline GP's"

    if "rmse" in comparison.deciding_scores:
        return f"A deep kernel {comparison.verdict} on {name}: its {rmse_clause}."
    nlpd_clause = f"predictive density (NLPD) is clearly {'better' if nlpd.value < 0 else 'worse'}"
    if comparison.deciding_scores:
        return (
            f"A deep kernel {comparison.verdict} on {name}, by NLPD alone: its {nlpd_clause} "
            "than the baseline GP's, but the difference in RMSE may be chance."
        )
    opening = f"There is no clear difference between a deep kernel and the baseline GP on {name}"
    is_rmse_clear, is_nlpd_clear = ratio.low > 1 or ratio.high < 1, nlpd.low > 0 or nlpd.high < 0
    if comparison.split_count < 2:
        return f"{opening}: one split cannot rule out chance, so add seeds."
    if is_rmse_clear and is_nlpd_clear and (ratio.value < 1) != (nlpd.value < 0):
        return f"{opening}: the deep kernel's {rmse_clause}, but its {nlpd_clause}."
    if is_nlpd_clear and abs(nlpd.value) > MIN_NLPD_GAIN:
        return f"{opening} in RMSE, though the deep kernel's {nlpd_clause}."
    return f"{opening}."


def _format_evidence(summary: ProblemSummary, comparison: Comparison) -> str:
    rmse = {row.model: format_number(row.rmse.overall) for row in summary.headline_ranking}
    intervals = "95% intervals, " if comparison.split_count > 1 else ""
    return (
        f"RMSE {rmse[DEEP_KERNEL]} for deep_kernel and {rmse[BASELINE]} for gp, "
        f"ratio {comparison.format_rmse_ratio()}; "
        f"NLPD difference {comparison.format_nlpd_difference()} "
        f"[{intervals}{format_count(comparison.split_count, 'split')}, "
        f"mode {summary.problem.headline_mode}]."
    )


def _list_advice(summary: ProblemSummary, final_fit: FinalFit) -> Iterator[str]:
    row = summary.get_row(str(summary.recommended_model))
    assert row is not None
    weight = final_fit.details.baseline_weight or 0
    display_name = row.model
    if is_baseline_in_effect(final_fit):
        yield (
            f"The saved model is in effect the baseline GP: on all rows, {row.model} gave that GP "
            f"{format_percent(weight)} of its weight."
        )
        if not (baseline := summary.get_row(BASELINE)) or baseline.failure_count:
            yield f"The scores of {row.model} describe other mixtures, and may not hold for it."
            return
        row, display_name = baseline, "the baseline GP"

    rmse, coverage = format_number(row.rmse.overall), format_percent(row.coverage95.overall)
    test_rows = "the other held-out rows" if summary.outliers.excluded_indices else "held-out rows"
    if row.has_poor_coverage:
        yield (
            f"Use {display_name} for point predictions only: its RMSE on {test_rows} is {rmse}, "
            f"but its 95% intervals are too narrow, and cover only {coverage} of them."
        )
        calibrated = [each for each in summary.list_savable_rows() if not each.has_poor_coverage]
        if calibrated:
            yield f"For intervals, prefer {_format_scores(calibrated[0])}."
    else:
        yield (
            f"Keep {display_name}: its RMSE on {test_rows} is {rmse}, and its 95% intervals "
            f"cover {coverage} of them."
        )

    best = summary.list_savable_rows()[0]
    if display_name == row.model != best.model:
        reason = "but its intervals are too narrow"
        if not best.has_poor_coverage:
            reason = "but the simpler model is within 3% of it"
        yield f"{_format_scores(best)} has a lower RMSE, {reason}."
    elif (
        display_name == DEEP_KERNEL
        and row.versus_baseline
        and row.versus_baseline.verdict != "helps"
    ):
        yield "It was chosen for its measured scores, though its lead is not established."


def _format_scores(row: RankingRow) -> str:
    rmse, coverage = format_number(row.rmse.overall), format_percent(row.coverage95.overall)
    return f"{row.model} (RMSE {rmse}, coverage {coverage})"
