"""What a job asks a scheduler for. The parameters after `plan` are a rule's wildcards."""

from typing import NamedTuple

from dklab.estimators.registry import DEEP_KERNEL
from dklab.study.config import SimulatorConfig, TableConfig
from dklab.study.datasets import DatasetSummary
from dklab.study.plan import StudyPlan
from dklab.study.problem_plan import Shard

# A worker with torch, and the two Snakemake processes that a Slurm job starts, take 1,300 MB.
BASE_MEMORY_MB = 1800
MAX_DENSE_ROW_COUNT = 4000  # beyond this the GP heads are sparse
FEATURE_NET_EPOCHS_PER_SECOND = 2000
ACTIVE_ROUND_SECONDS = 2
POSTERIOR_SECONDS_PER_TARGET = 2
MAX_BATCH_THREAD_COUNT = 8  # which almost any node has


class Cost(NamedTuple):
    """A rough estimate, for a fast core."""

    seconds: float = 0
    row_count: int = 0
    uses_gpu: bool = False
    thread_count: int = 1
    simulator_memory_mb: int = 0

    def get_memory_mb(self, attempt: int) -> int:
        matrix_mb = min(self.row_count, MAX_DENSE_ROW_COUNT) ** 2 // 16_000
        memory_mb = BASE_MEMORY_MB + self.row_count // 500 + matrix_mb + self.simulator_memory_mb
        return memory_mb * 2 ** (attempt - 1)

    def get_minutes(self, attempt: int) -> int:
        """Five minutes, and five times the estimate."""
        return int(5 + self.seconds / 12) * attempt


def _get_size(plan: StudyPlan, problem: str) -> tuple[int, int]:
    """Training rows and folds. Snakemake asks again when the job's inputs exist."""
    try:
        summary = DatasetSummary.load(plan.get_summary_path(problem))
    except OSError, ValueError:
        return plan.problems[problem].estimate_size()
    return summary.train_row_count, summary.fold_count


def _uses_gpu(plan: StudyPlan, problem: str, model: str) -> bool:
    problem_plan = plan.problems[problem]
    return problem_plan.get_options(model, problem_plan.headline_mode).get("device") == "cuda"


def estimate_small_job(plan: StudyPlan, **wildcards: object) -> Cost:
    return Cost()


def estimate_runs(plan: StudyPlan, problem: str, design: str, shard: int) -> Cost:
    problem_plan = plan.problems[problem]
    spec, run_count = problem_plan.simulator, len(problem_plan.partition_runs(design)[shard])
    return Cost(run_count * spec.seconds, 0, False, spec.thread_count, spec.memory_mb)


def estimate_data(plan: StudyPlan, problem: str) -> Cost:
    config = plan.problems[problem].config
    row_count = plan.problems[problem].estimate_size()[0] if isinstance(config, TableConfig) else 0
    return Cost(row_count / 10_000, row_count)


def estimate_summary(plan: StudyPlan, problem: str) -> Cost:
    row_count = _get_size(plan, problem)[0]
    return Cost(row_count / 10_000, row_count)


def estimate_feature_net(plan: StudyPlan, problem: str, model: str, mode: str, shard: int) -> Cost:
    problem_plan = plan.problems[problem]
    seed_count = len(problem_plan.list_shard_seeds(Shard(problem, model, mode, shard)))
    epochs = problem_plan.get_feature_net_options(mode)["epochs"]
    return Cost(seed_count * epochs / FEATURE_NET_EPOCHS_PER_SECOND)


def estimate_fits(plan: StudyPlan, problem: str, model: str, mode: str, shard: int) -> Cost:
    problem_plan = plan.problems[problem]
    row_count, fold_count = _get_size(plan, problem)
    # The learning curve costs about as much as one more seed.
    fit_count = fold_count * (len(problem_plan.fitted_seeds) + 1)
    seconds = problem_plan.estimate_seconds(model, mode, row_count)
    seconds *= max(1, fit_count / problem_plan.shard_counts[model, mode])
    return Cost(seconds, row_count, _uses_gpu(plan, problem, model))


def estimate_final_fit(plan: StudyPlan, problem: str) -> Cost:
    problem_plan, row_count = plan.problems[problem], _get_size(plan, problem)[0]
    models, mode = problem_plan.refit_models, problem_plan.headline_mode
    seconds = max(problem_plan.estimate_seconds(model, mode, row_count) for model in models)
    return Cost(2 * seconds, row_count, any(_uses_gpu(plan, problem, model) for model in models))


def estimate_active_loop(plan: StudyPlan, problem: str, seed: int) -> Cost:
    problem_plan, active = plan.problems[problem], plan.config.active
    assert active is not None
    fit_seconds = problem_plan.estimate_seconds(
        DEEP_KERNEL, problem_plan.headline_mode, active.runs
    )
    seconds = len(active.list_rounds()) * (ACTIVE_ROUND_SECONDS + fit_seconds)
    run_count = active.runs
    if calibration := plan.config.get_loop_calibration(problem):
        # Each choice, also that of the test runs, fits every target and samples a posterior.
        choice_seconds = len(calibration.targets) * (fit_seconds + POSTERIOR_SECONDS_PER_TARGET)
        seconds += len(active.list_run_counts()) * choice_seconds
        run_count += active.test
    cost = Cost(seconds, 2 * active.runs, _uses_gpu(plan, problem, DEEP_KERNEL))
    if not isinstance(problem_plan.config, SimulatorConfig):
        return cost
    spec, worker_count = problem_plan.simulator, 1
    if active.batch * spec.seconds > ACTIVE_ROUND_SECONDS:  # else idle cores would await the fits
        worker_count = max(1, min(active.batch, MAX_BATCH_THREAD_COUNT // spec.thread_count))
    return cost._replace(
        seconds=seconds + run_count * spec.seconds,
        thread_count=worker_count * spec.thread_count,
        simulator_memory_mb=worker_count * spec.memory_mb,
    )
