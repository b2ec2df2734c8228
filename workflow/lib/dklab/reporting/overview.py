"""A problem's row in the report's opening table: the model to keep, and how good it is."""

from dataclasses import dataclass
from math import nan

from dklab.estimators.registry import BASELINE
from dklab.evaluation.ranking import select_recommended_model
from dklab.evaluation.records import FinalFit
from dklab.evaluation.summary_records import RankingRow
from dklab.reporting.records import ProblemReport

__all__ = ["GRADES", "Overview", "is_baseline_in_effect", "make_overview"]

MIN_PURE_BASELINE_WEIGHT = 0.95  # a mixture with this much baseline GP is reported as that GP
GRADES = {"very accurate": 0.99, "accurate": 0.9, "rough": 0.5}  # by their least R²
LOWEST_GRADE = "poor"


@dataclass(frozen=True)
class Overview:
    """`scores` are those of the model to keep; `relative_error` is RMSE over the target's sd."""

    scores: RankingRow
    relative_error: float
    remark: str

    @property
    def r_squared(self) -> float:
        return 1 - self.relative_error**2

    @property
    def grade(self) -> str:
        return next((name for name, low in GRADES.items() if self.r_squared >= low), LOWEST_GRADE)


def is_baseline_in_effect(final_fit: object) -> bool:
    weight = final_fit.details.baseline_weight if isinstance(final_fit, FinalFit) else None
    return (weight or 0) >= MIN_PURE_BASELINE_WEIGHT


def make_overview(report: ProblemReport) -> Overview | None:
    """Return None if no model is ranked."""
    summary, ranking = report.summary, report.summary.headline_ranking
    ranked = [row for row in ranking if row.rank]
    if not ranked:
        return None
    scores = summary.get_row(select_recommended_model(ranking, summary.problem.models) or "")
    scores = scores or ranked[0]
    remark = "" if report.model_path or summary.problem.is_built_in else "not saved"
    baseline = summary.get_row(BASELINE)
    if is_baseline_in_effect(report.final_fit) and baseline and baseline.rank:
        scores, remark = baseline, f"saved within {scores.model}"
    relative_error = scores.rmse.overall / summary.target_std if summary.target_std > 0 else nan
    return Overview(scores, relative_error, remark)
