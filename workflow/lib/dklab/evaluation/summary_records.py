"""The records of a problem's aggregated fits. They import only NumPy."""

from dataclasses import asdict, dataclass, field
from math import nan
from typing import Literal

import numpy as np

from dklab.data.dataset import Column
from dklab.evaluation.records import FeatureSample, Fit, FitResult, HeldOutPredictions
from dklab.utils.formatting import format_interval
lazy from dklab.estimators.registry import ModelSpec

type Verdict = Literal["helps", "hurts", "no clear difference", "failed"]


@dataclass(frozen=True)
class ActivePoint:
    """One point of an active-learning curve. `error` is not empty if its fit failed."""

    design: Literal["sobol", "chosen"]
    seed: int
    run_count: int
    rmse: float = nan
    best: float = nan
    best_inputs: str = ""
    error: str = ""


@dataclass(frozen=True)
class RunFailure:
    """One failed simulator run. It is the same record for each target of that simulator."""

    simulator: str
    inputs: str
    error: str


@dataclass(frozen=True)
class FailureRegion:
    """All runs of a simulator that has failed ones.

    Attributes
    ----------
    input_indices : into `columns`, by how well they separate the failures
    rule : such as "a ≥ 0.7 and b ≤ 2"; "" if no simple rule describes the failures
    is_in_rule : (rows,)
    cause : an example of the most frequent error
    is_tolerated : by `max_failure_fraction`
    """

    simulator: str
    columns: list[Column]
    rows: np.ndarray
    is_failed: np.ndarray
    input_indices: list[int]
    rule: str
    is_in_rule: np.ndarray
    cause: str
    is_tolerated: bool


@dataclass(frozen=True)
class ProblemInfo:
    """What the study's configuration says about a problem.

    Attributes
    ----------
    train_row_count : the nominal size of a full training set, the `size` of metrics.csv
    fold_count : the requested number of folds
    headline_mode : the mode that findings and the recommendation use
    refit : whether a model is to be recommended and fitted on all rows
    goal : of the active-learning loop
    has_notebook_scores : whether the `obs_` metrics are reported
    """

    name: str
    description: str
    models: dict[str, ModelSpec]
    train_row_count: int
    fold_count: int
    headline_mode: str
    refit: bool
    is_built_in: bool = False
    goal: str = "error"
    has_notebook_scores: bool = False


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its 95% interval, whose bounds are NaN for a single split."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """A model against the baseline GP on the same splits.

    `deciding_scores` names those of "rmse" and "nlpd" whose intervals earned `helps` or `hurts`.
    """

    verdict: Verdict
    rmse_ratio: Estimate
    nlpd_difference: Estimate
    split_count: int
    deciding_scores: tuple[str, ...] = ()

    def format_rmse_ratio(self) -> str:
        return format_interval(**asdict(self.rmse_ratio), is_ratio=True)

    def format_nlpd_difference(self) -> str:
        return format_interval(**asdict(self.nlpd_difference))


@dataclass(frozen=True)
class Statistics:
    """A score over splits: pooled over all test rows, and the spread of its values."""

    overall: float
    std: float
    median: float
    min: float
    max: float


@dataclass(frozen=True)
class RankingRow:
    """One model in one mode. A model with a failed fit or an oracle feature has no rank."""

    model: str
    rank: int | None
    fit_count: int
    failure_count: int
    uses_oracle_feature: bool
    has_poor_coverage: bool
    rmse: Statistics
    nlpd: Statistics
    coverage95: Statistics
    crps: Statistics
    obs_nlpd: Statistics
    obs_coverage95: Statistics
    fit_seconds: Statistics
    versus_baseline: Comparison | None


@dataclass(frozen=True)
class SizeComparison:
    """The deep kernel against the baseline GP in one mode, at one training size."""

    mode: str
    size: int
    comparison: Comparison


@dataclass(frozen=True)
class Outliers:
    """Rows with gross values, as indices into the dataset.

    Attributes
    ----------
    discounted_indices : the rows that training discounted
    excluded_indices : the test rows that rankings and verdicts exclude
    rmse_on_all_rows : by model, in the headline mode, if any row is excluded
    """

    discounted_indices: list[int] = field(default_factory=list)
    excluded_indices: list[int] = field(default_factory=list)
    rmse_on_all_rows: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ProblemSummary:
    """A problem's fits, aggregated.

    Attributes
    ----------
    fits : scored on all test rows, without their arrays
    rescored_fits : the same without `outliers.excluded_indices`, if there are any
    target_std : of the held-out values that RMSE is measured on; for a path, around its mean path
    row_numbers : of each row in the user's file
    rankings : by mode, at the full size
    comparisons : for each mode, the largest size first
    predictions : by model, out of fold, for the first seed in the headline mode
    feature_sample : of the deep kernel, on the first fold
    data_error : why there are no data, or ""
    """

    problem: ProblemInfo
    fits: list[Fit]
    rescored_fits: list[Fit] = field(default_factory=list)
    target: str = ""
    target_std: float = nan
    scheme: str = "random"
    notes: list[str] = field(default_factory=list)
    row_numbers: np.ndarray | None = None
    rankings: dict[str, list[RankingRow]] = field(default_factory=dict)
    comparisons: list[SizeComparison] = field(default_factory=list)
    recommended_model: str | None = None
    predictions: dict[str, HeldOutPredictions] = field(default_factory=dict)
    feature_sample: FeatureSample | None = None
    outliers: Outliers = field(default_factory=Outliers)
    active_points: list[ActivePoint] = field(default_factory=list)
    run_failures: list[RunFailure] = field(default_factory=list)
    failure_region: FailureRegion | None = None
    data_error: str = ""

    @property
    def headline_ranking(self) -> list[RankingRow]:
        return self.rankings.get(self.problem.headline_mode, [])

    def get_row(self, model: str) -> RankingRow | None:
        return next((row for row in self.headline_ranking if row.model == model), None)

    def list_savable_rows(self) -> list[RankingRow]:
        models = self.problem.models
        return [row for row in self.headline_ranking if row.rank and models[row.model].savable]

    def list_results(self, model: str | None = None) -> list[FitResult]:
        """The full-size results in the headline mode, of one model or of all."""
        return [
            fit.outcome
            for fit in self.fits
            if (fit.mode, fit.size) == (self.problem.headline_mode, None)
            and model in (None, fit.model)
            and isinstance(fit.outcome, FitResult)
        ]
