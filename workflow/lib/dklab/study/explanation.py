"""The lines before a run that say what will be fitted, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count

from dklab.estimators.registry import MODELS
from dklab.simulation.runs import Run
from dklab.simulation.store import RunStore
from dklab.study.cache import CacheKey
from dklab.study.cache_keys import make_feature_net_key, make_fit_key
from dklab.study.config import MAX_FIT_COUNT, SimulatorConfig, TableConfig
from dklab.study.datasets import (
    DatasetSummary,
    build_datasets,
    summarize_simulator,
)
from dklab.study.job_fingerprints import (
    compute_active_loop_fingerprint,
    compute_data_fingerprint,
    compute_final_fit_fingerprint,
    compute_runs_fingerprint,
)
from dklab.study.manifests import Manifest, make_job_id
from dklab.study.plan import StudyPlan
from dklab.study.problem_plan import ProblemPlan, Shard
from dklab.utils.errors import InputError
lazy from dklab.estimators.external import load_regressor_class
lazy from dklab.simulation.runner import SimulatorRunner
lazy from dklab.simulation.tables import collect_runs
lazy from dklab.study.observed import read_study_observations

__all__ = ["check_fit_count", "describe_plan", "get_dataset_summary"]

MAX_REASON_COUNT = 8
CACHED = "cached"


def check_fit_count(fit_count: int) -> None:
    if fit_count > MAX_FIT_COUNT:
        raise InputError(f"This study asks for {fit_count:,} fits; the limit is {MAX_FIT_COUNT:,}.")


def get_dataset_summary(plan: StudyPlan, problem: ProblemPlan) -> DatasetSummary | None:
    """Return the summary that the `data` job has written or will write, if that is cheap.

    So a mistake in an ordinary table stops the run before any job.
    """
    config = problem.config
    manifest = plan.manifests.load(make_job_id("data", {"problem": problem.name}))
    if manifest.has_outputs(compute_data_fingerprint(plan, problem.name)):
        return DatasetSummary.load(plan.get_summary_path(problem.name))
    runs: list[Run] = []
    if isinstance(config, SimulatorConfig):
        runner = SimulatorRunner(plan.get_simulator(config), plan.runs_directory)
        runs = runner.read_design(config.spec.design, range(config.spec.run_count)) or []
        if not runs:
            collect_runs(config.spec, [])  # a mistake in `initial_runs` stops the study here
            return summarize_simulator(config)
    if isinstance(config, TableConfig) and not plan.get_table(config).is_previewed:
        return None
    summary, datasets = build_datasets(problem, runs)
    if plan.cache.directory.exists():  # otherwise no fit is cached, and the digests do not matter
        for _ in datasets:
            pass
    return summary


def describe_plan(plan: StudyPlan) -> str:
    for calibration in plan.config.calibrations.values():
        if not plan.get_table(calibration).is_generated:
            read_study_observations(calibration)  # a mistake stops the study before any run
    summaries = {
        name: get_dataset_summary(plan, problem) for name, problem in plan.problems.items()
    }
    check_fit_count(
        sum(plan.problems[n].count_fits(s.fold_count) for n, s in summaries.items() if s)
    )
    notes, remarks = [], []
    counted_runs: Counter[object] = Counter()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, problem in plan.problems.items():
        if summary := summaries[name]:
            notes += [f"{name}: {note}" for note in summary.notes]
            for reason, kind in _Explainer(plan, problem, summary, counted_runs).classify_work():
                counts[reason][kind] += 1
        else:
            remarks.append(f"  {name}: not counted, since a job will read its table first")
        if loop_count := _count_pending_loops(plan, problem):
            remarks.append(f"  {name}: {loop_count} × active loop, reusing its cached rounds")
    cached_count = counts.pop(CACHED, Counter()).total()
    pending_kinds = {kind for kinds in counts.values() for kind in kinds}
    for name, spec in (plan.config.models or {}).items():
        if name not in MODELS and (name in pending_kinds or None in summaries.values()):
            load_regressor_class(spec.options["class_path"])  # raises for a mistake in `class`
    pending_count = sum(kinds.total() for kinds in counts.values())
    heading = f"{pending_count:,} to fit or simulate, {cached_count:,} cached."
    reasons = [
        f"  {reason}: " + ", ".join(f"{number} × {kind}" for kind, number in kinds.items())
        for reason, kinds in counts.items()
    ]
    heading = f"Study {plan.config.name}: {heading}"
    return "\n".join([*notes, heading, *reasons[:MAX_REASON_COUNT], *remarks])


def _count_pending_loops(plan: StudyPlan, problem: ProblemPlan) -> int:
    return sum(
        not plan.manifests.load(
            make_job_id("choose_runs", {"problem": problem.name, "seed": seed})
        ).is_current(compute_active_loop_fingerprint(plan, problem.name), plan.cache)
        for seed in problem.active_seeds
    )


@dataclass
class _Explainer:
    """Classifies each fit and run of a problem as cached, or by the reason that it is not."""

    plan: StudyPlan
    problem: ProblemPlan
    summary: DatasetSummary
    counted_runs: Counter[object]

    def classify_work(self) -> Iterator[tuple[str, str]]:
        """Yield the reason and the kind of work."""
        yield from self._classify_runs()
        fits = list(self._classify_fits())
        yield from fits
        if self.problem.refit_models:
            reason = next((reason for reason, _ in fits if reason != CACHED), None)
            yield self._classify_final_fit(reason), "the recommended model on all rows"

    def _is_forced(self, rule: str) -> bool:
        return self.plan.execution.force_all or rule in self.plan.execution.forced_targets

    def _classify_key(self, rule: str, label: str, key: CacheKey, before: Manifest) -> str:
        if self._is_forced(rule):
            return "forced"
        if self.plan.cache.has_entry(key):
            return CACHED
        if (old_key := before.cache_keys.get(label)) is None:
            return "new"
        if changed := [
            n for n, old, new in zip(key._fields, old_key, key, strict=True) if old != new
        ]:
            return f"{' and '.join(changed)} changed"
        return "failed last time" if label in before.failures else "missing from the cache"

    def _merge_manifests(self, rule: str, model: str, mode: str) -> Manifest:
        """A fit moves between shards when their number or the seeds change."""
        merged = Manifest()
        for index in count():
            job_id = make_job_id(rule, vars(Shard(self.problem.name, model, mode, index)))
            if not (manifest := self.plan.manifests.load(job_id)).files:
                break
            merged.cache_keys |= manifest.cache_keys
            merged.failures += manifest.failures
        return merged

    def _classify_fits(self) -> Iterator[tuple[str, str]]:
        plan, problem, summary = self.plan, self.problem, self.summary
        load_previous = cache(self._merge_manifests)
        for shard in problem.list_shards():
            model = problem.models[shard.model]
            if model.feature_source == "feature_net":
                before = load_previous(rule := "train_feature_net", shard.model, shard.mode)
                for seed in problem.list_shard_seeds(shard):
                    key = make_feature_net_key(plan, problem, summary, shard.mode, seed)
                    yield self._classify_key(rule, f"seed {seed}", key, before), "feature net"
            before = load_previous(rule := f"fit_{model.stage}", shard.model, shard.mode)
            for spec in problem.list_fits(shard, summary):
                key = make_fit_key(plan, problem, summary, spec)
                yield self._classify_key(rule, spec.label, key, before), shard.model

    def _classify_final_fit(self, pending_reason: str | None) -> str:
        """Which model is refitted is unknown until all are scored, so any cached one counts."""
        rule = "fit_on_all_rows"
        before = self.plan.manifests.load(make_job_id(rule, {"problem": self.problem.name}))
        if self.problem.designs and self.problem.active_seeds and not self._is_forced(rule):
            # Its rows include the chosen runs, so its key is unknown until those are made.
            fingerprint = compute_final_fit_fingerprint(self.plan, self.problem.name)
            return CACHED if before.is_current(fingerprint, self.plan.cache) else "new"
        reasons = {}
        for spec in map(self.problem.make_final_fit_spec, self.problem.refit_models):
            key = make_fit_key(self.plan, self.problem, self.summary, spec)
            reasons[spec.label] = self._classify_key(rule, spec.label, key, before)
        fallback = CACHED if CACHED in reasons.values() else pending_reason or "new"
        previous = [reason for label, reason in reasons.items() if label in before.cache_keys]
        return "forced" if self._is_forced(rule) else next(iter(previous), fallback)

    def _classify_runs(self) -> Iterator[tuple[str, str]]:
        for name, (design, run_count) in self.problem.designs.items():
            spec = self.plan.get_simulator(self.problem.config)
            # Targets, and designs of different sizes, share runs.
            identity = (spec.path, spec.function_name, spec.command, str(spec.space), design)
            indices = range(self.counted_runs[identity], run_count)
            self.counted_runs[identity] += len(indices)
            yield from ((reason, "simulator") for reason in self._classify_design(name, indices))

    def _classify_design(self, name: str, indices: range) -> list[str]:
        plan, problem = self.plan, self.problem
        spec = plan.get_simulator(problem.config)
        if self._is_forced("simulate"):
            return ["forced"] * len(indices)
        manifests = [
            plan.manifests.load(
                make_job_id("simulate", {"problem": problem.name, "design": name, "shard": shard})
            )
            for shard in range(len(problem.partition_runs(name)))
        ]
        fingerprint = compute_runs_fingerprint(plan, problem.name, name)
        if all(manifest.is_current(fingerprint, plan.cache) for manifest in manifests):
            return [CACHED] * len(indices)
        missing_reason = "new, or the simulator changed" if manifests[0].files else "new"
        if not manifests[0].files and (plan.cache.directory.parent / "entries").is_dir():
            missing_reason = "new, unless an earlier version stored it"
        store, reasons = RunStore(spec, plan.runs_directory), []
        for point in problem.designs[name][0].make_points(spec.space, indices):
            errors = [run.check_target(spec.target).error for run in store.read_point(point)]
            reasons.append(
                CACHED if None in errors else "failed last time" if errors else missing_reason
            )
        return reasons
