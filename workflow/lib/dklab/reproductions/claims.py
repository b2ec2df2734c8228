"""What the two publications report, beside what this study measures."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dklab.estimators.registry import BASELINE, DEEP_KERNEL
from dklab.evaluation.records import FitResult
from dklab.evaluation.summary_records import ProblemSummary, RankingRow
from dklab.utils.formatting import format_number

__all__ = ["Claim", "check_claims"]


@dataclass(frozen=True)
class Source:
    credit: str
    claim: str
    score: str
    power: int  # that turns RMSE into the score
    published: dict[str, float]
    model: str  # that the claim is about


NOTEBOOK = (
    "Simon Scheidegger, Deep Learning for Solving and Estimating Dynamic Models in Economics and "
    "Finance, lecture 14, notebook 08"
)
SOURCES = {
    "warmup": Source(
        NOTEBOOK,
        "An RBF GP fits a smooth curve well.",
        "RMSE",
        1,
        {"rbf_gp": 0.0505},
        "rbf_gp",
    ),
    "hidden_regime": Source(
        NOTEBOOK,
        "A GP on a learned feature beats GPs on the raw inputs.",
        "RMSE",
        1,
        {"rbf_gp": 0.3720, "matern_gp": 0.1414, "teacher_gp": 0.1180, "learned_feature_gp": 0.1279},
        "learned_feature_gp",
    ),
    "mccormick": Source(
        "Andrea Ruglioni, Deep kernel learning (blog post, 2024)",
        "A deep kernel has a fifth of an RBF GP's squared error.",
        "MSE",
        2,
        {"gpytorch_gp": 4.20, "gpytorch_dkl": 0.80},
        "gpytorch_dkl",
    ),
}
OUTCOMES = {
    "helps": "The published model also beats the baseline GP",
    "hurts": "The baseline GP beats the published model",
    "no clear difference": "The published model does not clearly differ from the baseline GP",
}


@dataclass(frozen=True)
class ClaimRow:
    """One model's score: as published (if it was), at seed 0, and over all seeds."""

    model: str
    published: float | None
    seed_zero: float
    median: float
    min: float
    max: float

    @property
    def is_in_range(self) -> bool:
        return bool(self.published and round(self.min, 4) <= self.published <= round(self.max, 4))


@dataclass(frozen=True)
class Claim:
    problem: str
    mode: str
    source: Source
    rows: list[ClaimRow]
    outcome: str


def check_claims(summaries: Iterable[ProblemSummary]) -> Iterator[Claim]:
    for summary in summaries:
        name = summary.problem.name
        if name not in SOURCES or not summary.problem.is_built_in:
            continue
        source = SOURCES[name]
        mode = "published" if "published" in summary.rankings else summary.problem.headline_mode
        ranking = {row.model: row for row in summary.rankings[mode]}
        if not ranking.keys() & source.published:
            continue
        seed_zero = {
            fit.model: fit.outcome.metrics.rmse
            for fit in summary.fits
            if (fit.mode, fit.seed) == (mode, 0) and isinstance(fit.outcome, FitResult)
        }
        rows = []
        for model in (*source.published, BASELINE, DEEP_KERNEL):
            if model in ranking:
                rmse = ranking[model].rmse
                errors = np.array([seed_zero.get(model, np.nan), rmse.median, rmse.min, rmse.max])
                rows.append(ClaimRow(model, source.published.get(model), *errors**source.power))
        yield Claim(name, mode, source, rows, _format_outcome(name, source, ranking))


def _format_outcome(problem: str, source: Source, ranking: Mapping[str, RankingRow]) -> str:
    comparison = ranking[source.model].versus_baseline if source.model in ranking else None
    text = ""
    if comparison and comparison.verdict in OUTCOMES:
        text = (
            f"{OUTCOMES[comparison.verdict]}: the RMSE of {source.model} is "
            f"{comparison.format_rmse_ratio()} times that of gp, and its NLPD differs by "
            f"{comparison.format_nlpd_difference()}."
        )
    if problem == "hidden_regime":
        best = float(np.fmin.reduce([row.rmse.min for row in ranking.values()]))
        result = "passes" if best < 1 else "fails"
        text += (
            f" The notebook's check that the best RMSE is under 1 {result} ({format_number(best)})."
        )
    return text
