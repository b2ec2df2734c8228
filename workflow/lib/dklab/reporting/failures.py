"""A study's failures, each counted once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dklab.evaluation.failure_region import get_cause_key
from dklab.evaluation.records import Fit, FitFailure
from dklab.evaluation.summary_records import FailureRegion, RunFailure
from dklab.reporting.records import ProblemReport
from dklab.utils.formatting import format_count, format_percent

__all__ = ["Failures", "collect_failures"]

RUN = "simulator run"


@dataclass(frozen=True)
class Failures:
    """`counts` is by kind of failure. Fits or runs that failed for one cause share one message.

    `regions` say where each simulator fails, whether or not the study tolerates that.
    """

    counts: Counter[str]
    messages: list[str]
    regions: list[str]

    @property
    def has_fit_failures(self) -> bool:
        return bool(self.counts.keys() - {RUN})

    def format_counts(self) -> str:
        return "Failed: " + ", ".join(format_count(n, kind) for kind, n in self.counts.items())


def collect_failures(problems: Sequence[ProblemReport]) -> Failures:
    counts: Counter[str] = Counter()
    messages: list[str] = []

    def add_failure(kind: str, message: str, count: int = 1) -> None:
        counts[kind] += count
        messages.append(message)

    for report in problems:
        summary, name = report.summary, report.summary.problem.name
        if summary.data_error:  # its fits failed only in consequence
            add_failure("dataset", f"{name}: {summary.data_error}")
            continue
        fits_by_cause: dict[tuple[str, str], list[Fit]] = defaultdict(list)
        for fit in summary.fits:
            if isinstance(fit.outcome, FitFailure):
                fits_by_cause[fit.model, fit.outcome.error].append(fit)
        fit_counts = Counter(fit.model for fit in summary.fits)
        for (model, error), (first, *others) in fits_by_cause.items():
            position = f"mode {first.mode}, seed {first.seed}, fold {first.fold}"
            position += f", size {first.size}" if first.size else ""
            add_failure(
                "fit",
                f"{name}: {model} failed in {1 + len(others):,} of {fit_counts[model]:,} fits "
                f"({'first: ' if others else ''}{position}): {error}",
                1 + len(others),
            )
        if isinstance(report.final_fit, FitFailure):
            model, error = str(summary.recommended_model), report.final_fit.error
            add_failure("fit", f"{name}: {model} failed on all rows: {error}")
        if isinstance(report.sensitivity, FitFailure):
            add_failure(
                "sensitivity run", f"{name}: sensitivity failed: {report.sensitivity.error}"
            )
        for point in summary.active_points:
            if point.error:
                add_failure(
                    "fit",
                    f"{name}: the {point.design} design failed at {point.run_count} runs "
                    f"(seed {point.seed}): {point.error}",
                )

    # A run that lacks several targets has another message for each.
    runs = {
        (run.simulator, run.inputs or run.error): run
        for report in problems
        for run in report.summary.run_failures
    }
    runs_by_cause: dict[tuple[str, str], list[RunFailure]] = defaultdict(list)
    for run in runs.values():
        runs_by_cause[run.simulator, get_cause_key(run.error)].append(run)
    for run, *other_runs in runs_by_cause.values():
        run_label = format_count(1 + len(other_runs), "run") if other_runs else "A run"
        position = f"{', the first' if other_runs else ''} at {run.inputs}"
        message = f"{run_label} of {run.simulator} failed{position}: {run.error}"
        add_failure(RUN, message, 1 + len(other_runs))
    regions = filter(None, (report.summary.failure_region for report in problems))
    return Failures(counts, messages, list(dict.fromkeys(map(_describe_region, regions))))


def _describe_region(region: FailureRegion) -> str:
    is_failed, is_in_rule = region.is_failed, region.is_in_rule
    text = f"{is_failed.sum():,} of {len(is_failed):,} runs of {region.simulator} failed"
    text += f" ({format_percent(is_failed.mean())})"
    if region.rule:
        text += f", among them {is_failed[is_in_rule].sum():,} of the {is_in_rule.sum():,}"
        text += f" with {region.rule}"
    if region.is_tolerated:
        return f"{text}. That is within max_failure_fraction; a typical one {region.cause}"
    return f"{text}. If such failures are expected, raise max_failure_fraction."
