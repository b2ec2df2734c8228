"""The fits of one problem, and their division into shards.

Shards depend on the config and on a table's size in bytes alone, so the job graph is known before
any data are read, and is the same on any number of cores.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from dklab.data.splits import select_fold_count
from dklab.estimators.registry import BASELINE, DEEP_KERNEL, MODELS, MODES, ModelSpec
from dklab.evaluation.records import EstimatorSpec, Fit, FitFailure, FitResult, SplitSpec
from dklab.evaluation.summary_records import ProblemInfo
from dklab.problems.registry import get_import_path
from dklab.problems.synthetic import SyntheticProblem
from dklab.simulation.spec import Design, SimulatorSpec
from dklab.study.config import (
    BuiltInConfig,
    ProblemConfig,
    SimulatorConfig,
    StudyConfig,
    TableConfig,
)
from dklab.study.datasets import DatasetSummary
from dklab.utils.errors import InputError

__all__ = ["MAIN_DESIGN", "FitSpec", "ProblemPlan", "Shard"]

VERDICT_MODELS = (BASELINE, DEEP_KERNEL)
MAIN_DESIGN = "design"
EFFORT_COST = {"quick": 0.3, "standard": 1, "thorough": 4}
MIN_SHARD_SECONDS = 4
MAX_SHARD_SECONDS = 3600
MAX_SHORT_SHARD_COUNT = 16
TABLE_BYTES_PER_ROW = 50
MAX_ESTIMATED_ROW_COUNT = 2_000_000


@dataclass(frozen=True)
class Shard:
    """The wildcards of one cross-validation job."""

    problem: str
    model: str
    mode: str
    shard: int


@dataclass(frozen=True)
class FitSpec:
    """One fit: on a split or, if `split` is None, on all rows."""

    model: str
    mode: str
    estimator: EstimatorSpec
    split: SplitSpec | None

    @property
    def label(self) -> str:
        if self.split is None:
            return f"{self.model}, all rows"
        size = f", {self.split.size} rows" if self.split.size else ""
        return f"{self.model}, seed {self.estimator.seed}, fold {self.split.fold}{size}"

    def make_fit(self, outcome: FitResult | FitFailure) -> Fit:
        assert self.split is not None
        split = self.split
        return Fit(self.model, self.mode, self.estimator.seed, split.fold, split.size, outcome)


@dataclass(frozen=True, eq=False)
class ProblemPlan:
    config: ProblemConfig
    study: StudyConfig
    device: str
    table_byte_count: int

    @property
    def name(self) -> str:
        return self.config.name

    @cached_property
    def built_in(self) -> Any:
        is_built_in = isinstance(self.config, BuiltInConfig)
        return resolve_name(get_import_path(self.name)) if is_built_in else None

    @property
    def formula(self) -> SyntheticProblem | None:
        return self.built_in if isinstance(self.built_in, SyntheticProblem) else None

    @property
    def simulator(self) -> SimulatorSpec:
        assert isinstance(self.config, SimulatorConfig)
        return self.config.spec

    @property
    def max_failure_fraction(self) -> float:
        return self.config.max_failure_fraction if isinstance(self.config, SimulatorConfig) else 0

    @property
    def has_reproduction_figures(self) -> bool:
        return bool(self.formula and self.formula.views)

    @cached_property
    def fitted_seeds(self) -> list[int]:
        """The published figures show seed 0, whether or not the study scores it."""
        return (
            sorted({*self.config.seeds, 0}) if self.has_reproduction_figures else self.config.seeds
        )

    @property
    def dataset_seeds(self) -> list[int]:
        """Only a formula's rows depend on the seed."""
        return self.fitted_seeds if self.formula else [0]

    def get_dataset_seed(self, seed: int) -> int:
        return seed if self.formula else 0

    @property
    def headline_mode(self) -> str:
        return max(self.study.modes, key=list(MODES).index)

    @cached_property
    def models(self) -> dict[str, ModelSpec]:
        if self.study.models is None:
            if not self.built_in:
                return {name: spec for name, spec in MODELS.items() if spec.savable}
            published = self.formula.published_models if self.formula else ()
            return {name: MODELS[name] for name in (*published, *VERDICT_MODELS)}
        has_teacher = self.formula is not None and self.formula.teacher is not None
        models = self.study.models
        if not (usable := {n: s for n, s in models.items() if has_teacher or not s.feature_source}):
            raise InputError(
                f"{', '.join(models)} cannot run on {self.name!r}, which has no teacher feature. "
                "Add another model, or remove that problem."
            )
        return usable

    @property
    def refit_models(self) -> list[str]:
        """The candidates for the fit on all rows."""
        if self.formula or (isinstance(self.config, TableConfig) and not self.config.refit):
            return []
        return [name for name, spec in self.models.items() if spec.savable]

    @property
    def saves_model(self) -> bool:
        return bool(self.refit_models) and not self.built_in

    @property
    def active_seeds(self) -> list[int]:
        can_run = self.formula or isinstance(self.config, SimulatorConfig)
        return self.config.seeds if self.study.active and can_run else []

    def get_options(self, model: str, mode: str) -> dict[str, Any]:
        """The constructor arguments of a built-in model, or of one of this problem's."""
        spec = self.models.get(model) or MODELS[model]
        offered = {"effort": MODES[mode].effort, "device": self.device}
        return {
            **spec.options,
            **{key: offered[key] for key in spec.study_options},
            **(self.formula.published_models.get(model, {}) if self.formula else {}),
            **self.study.model_settings.get(model, {}),
        }

    def get_feature_net_options(self, mode: str) -> dict[str, Any]:
        budget = MODES[mode]
        return {"epochs": budget.epochs, "batch_size": budget.batch_size, **self.study.feature_net}

    def get_fitted_mode(self, model: str, mode: str) -> str:
        """The study's first mode in which `model` is the same as in `mode`; they share one job."""
        if self.models[model].feature_source == "feature_net":
            return mode
        options = self.get_options(model, mode)
        return next(m for m in self.study.modes if self.get_options(model, m) == options)

    @cached_property
    def shard_counts(self) -> dict[tuple[str, str], int]:
        """By model and mode."""
        row_count, fold_count = self.estimate_size()
        fit_count = fold_count * len(self.fitted_seeds)
        return {
            (model, mode): _count_shards(fit_count, self.estimate_seconds(model, mode, row_count))
            for model in self.models
            for mode in self.study.modes
            if self.get_fitted_mode(model, mode) == mode
        }

    def list_shards(self) -> list[Shard]:
        return [
            Shard(self.name, model, mode, index)
            for (model, mode), count in self.shard_counts.items()
            for index in range(count)
        ]

    def list_shard_seeds(self, shard: Shard) -> list[int]:
        """A formula has one fit for each seed, so its shards partition the seeds."""
        return self.fitted_seeds[shard.shard :: self.shard_counts[shard.model, shard.mode]]

    def list_fits(self, shard: Shard, summary: DatasetSummary) -> list[FitSpec]:
        in_order = isinstance(self.config, SimulatorConfig)
        splits = [
            (seed, SplitSpec(fold, summary.requested_fold_count, None, in_order))
            for seed in self.fitted_seeds
            for fold in range(summary.fold_count)
        ]
        if shard.model in VERDICT_MODELS:  # one seed suffices for their learning curve
            count = summary.curve_fold_count
            splits += [
                (
                    self.config.seeds[0],
                    SplitSpec(fold, count or summary.requested_fold_count, size, in_order),
                )
                for size in reversed(summary.curve_sizes)
                for fold in range(count or summary.fold_count)
            ]
        shard_count = self.shard_counts[shard.model, shard.mode]
        return [
            self.make_fit_spec(shard.model, shard.mode, seed, split)
            for seed, split in splits[shard.shard :: shard_count]
        ]

    def make_fit_spec(self, model: str, mode: str, seed: int, split: SplitSpec | None) -> FitSpec:
        estimator = EstimatorSpec(
            self.models[model].import_path, self.get_options(model, mode), seed
        )
        return FitSpec(model, mode, estimator, split)

    def make_final_fit_spec(self, model: str) -> FitSpec:
        return self.make_fit_spec(model, self.headline_mode, 0, None)

    def estimate_size(self) -> tuple[int, int]:
        """Return the number of training rows and of folds, without reading any data."""
        if self.formula:
            return self.formula.train_row_count, 1
        if isinstance(self.config, TableConfig):
            row_count = min(self.table_byte_count // TABLE_BYTES_PER_ROW, MAX_ESTIMATED_ROW_COUNT)
        elif isinstance(self.config, SimulatorConfig):
            row_count = self.config.sizes[-1]
        else:
            row_count = self.built_in.row_count
        return row_count, select_fold_count(self.config.folds, row_count)

    def estimate_seconds(self, model: str, mode: str, row_count: int) -> float:
        """The rough cost of one fit on a fast core."""
        spec = self.models.get(model) or MODELS[model]
        effort = EFFORT_COST[MODES[mode].effort] if "effort" in spec.study_options else 1
        growth = (row_count / 500) ** (2 if row_count < 500 else 1)
        return spec.estimated_seconds * effort * (0.05 + growth)

    def count_fits(self, fold_count: int) -> int:
        """Count cross-validation fits and active-learning rounds, for the limit on a study."""
        fit_count = len(self.models) * len(self.study.modes) * len(self.config.seeds) * fold_count
        round_count = len(self.study.active.list_rounds()) if self.study.active else 0
        return fit_count + round_count * len(self.active_seeds)

    def list_active_designs(self, seed: int) -> Iterator[tuple[str, tuple[Design, int]]]:
        if self.study.active and isinstance(self.config, SimulatorConfig):
            for design, run_count in self.study.active.list_designs(seed):
                yield f"active-{design.kind}-{design.seed}", (design, run_count)

    @cached_property
    def designs(self) -> dict[str, tuple[Design, int]]:
        """A simulator's designs with their numbers of runs, by directory name."""
        if not isinstance(self.config, SimulatorConfig):
            return {}
        active = (each for seed in self.active_seeds for each in self.list_active_designs(seed))
        return {MAIN_DESIGN: (self.config.spec.design, self.config.spec.run_count), **dict(active)}

    def partition_runs(self, design: str) -> list[range]:
        """Contiguous ranges of run indices, since a learning curve takes the first rows."""
        run_count = self.designs[design][1]
        count = _count_shards(run_count, self.simulator.seconds)
        return [range(run_count * i // count, run_count * (i + 1) // count) for i in range(count)]

    def make_info(self, summary: DatasetSummary) -> ProblemInfo:
        return ProblemInfo(
            name=self.name,
            description=summary.description,
            models=self.models,
            train_row_count=summary.train_row_count,
            fold_count=summary.requested_fold_count,
            headline_mode=self.headline_mode,
            refit=bool(self.refit_models),
            is_built_in=self.built_in is not None,
            goal=self.study.active.goal if self.study.active else "error",
            has_notebook_scores=bool(self.formula and "rbf_gp" in self.formula.published_models),
        )


def _count_shards(item_count: int, seconds_per_item: float) -> int:
    seconds = item_count * seconds_per_item
    short_count = min(int(seconds / MIN_SHARD_SECONDS), MAX_SHORT_SHARD_COUNT)
    return min(item_count, max(1, short_count, math.ceil(seconds / MAX_SHARD_SECONDS)))
