"""Each rule's fingerprint: a digest of its settings, its code and its inputs' fingerprints.

A function's parameters after `plan` are the rule's wildcards. A job whose fingerprint changed runs
again, and takes the fits that did not change from the cache.
"""

from functools import cache
from typing import Any

from dklab.estimators.registry import DEEP_KERNEL
from dklab.problems.registry import get_import_path
from dklab.simulation.digests import hash_file
from dklab.study.cache_keys import (
    list_active_modules,
    list_calibration_modules,
    list_fit_modules,
    list_sensitivity_modules,
)
from dklab.study.config import SimulatorConfig, TableConfig
from dklab.study.fingerprints import compute_digest
from dklab.study.plan import StudyPlan
from dklab.study.problem_plan import MAIN_DESIGN, Shard
from dklab.utils.paths import PROJECT_ROOT, get_script_path


def _compute_job_fingerprint(plan: StudyPlan, script: str, *values: Any, modules: Any = ()) -> str:
    code = [plan.get_code(each).digest for each in (str(get_script_path(script)), *modules)]
    return compute_digest(code, values)


@cache
def compute_runs_fingerprint(plan: StudyPlan, problem: str, design: str, shard: int = 0) -> str:
    """The same for all shards of a design, whose settings determine the partition."""
    config, designs = plan.problems[problem].config, plan.problems[problem].designs
    assert isinstance(config, SimulatorConfig)
    simulator = plan.get_simulator(config), plan.get_simulator_digest(config)
    return _compute_job_fingerprint(plan, "simulate", simulator, designs[design])


@cache
def compute_data_fingerprint(plan: StudyPlan, problem: str) -> str:
    problem_plan = plan.problems[problem]
    config, modules = problem_plan.config, []
    source: list[Any]
    if isinstance(config, TableConfig):
        source = [plan.get_table_digest(config), config.path.suffixes, config.read_settings]
        source.append(config.sizes)
    elif isinstance(config, SimulatorConfig):
        source = [compute_runs_fingerprint(plan, problem, MAIN_DESIGN), config.sizes]
    else:
        source, modules = [problem_plan.dataset_seeds], [get_import_path(problem)]
    return _compute_job_fingerprint(plan, "data", source, config.folds, modules=modules)


@cache
def compute_teacher_fingerprint(plan: StudyPlan, problem: str) -> str:
    return _compute_job_fingerprint(
        plan, "teacher_feature", compute_data_fingerprint(plan, problem)
    )


@cache
def compute_feature_net_fingerprint(
    plan: StudyPlan, problem: str, model: str, mode: str, shard: int
) -> str:
    problem_plan = plan.problems[problem]
    seeds = problem_plan.list_shard_seeds(Shard(problem, model, mode, shard))
    options = problem_plan.get_feature_net_options(mode)
    teacher = compute_teacher_fingerprint(plan, problem)
    return _compute_job_fingerprint(plan, "train_feature_net", teacher, options, seeds)


@cache
def compute_fits_fingerprint(
    plan: StudyPlan, problem: str, model: str, mode: str, shard: int
) -> str:
    problem_plan = plan.problems[problem]
    match problem_plan.models[model].feature_source:
        case "teacher":
            data = compute_teacher_fingerprint(plan, problem)
        case "feature_net":
            data = compute_feature_net_fingerprint(plan, problem, model, mode, shard)
        case _:
            data = compute_data_fingerprint(plan, problem)
    return _compute_job_fingerprint(
        plan,
        "cross_validate",
        data,
        problem_plan.get_options(model, mode),
        problem_plan.config.seeds,
        problem_plan.shard_counts[model, mode],
        modules=list_fit_modules(problem_plan, model),
    )


@cache
def compute_active_loop_fingerprint(plan: StudyPlan, problem: str, seed: int = 0) -> str:
    """The same for all seeds."""
    problem_plan = plan.problems[problem]
    options = problem_plan.get_options(DEEP_KERNEL, problem_plan.headline_mode)
    values: Any = compute_data_fingerprint(plan, problem), plan.config.active, options
    if calibration := plan.config.get_loop_calibration(problem):
        values += plan.get_table_digest(calibration), list(calibration.targets.values())
    return _compute_job_fingerprint(plan, "choose_runs", values, modules=list_active_modules())


def _compute_active_loops_fingerprint(plan: StudyPlan, problem: str) -> Any:
    seeds = plan.problems[problem].active_seeds
    return seeds and [seeds, compute_active_loop_fingerprint(plan, problem)]


@cache
def compute_run_table_fingerprint(plan: StudyPlan, problem: str) -> str:
    inputs = (
        compute_data_fingerprint(plan, problem),
        _compute_active_loops_fingerprint(plan, problem),
    )
    return _compute_job_fingerprint(plan, "tabulate_runs", inputs)


@cache
def compute_summary_fingerprint(plan: StudyPlan, problem: str) -> str:
    problem_plan = plan.problems[problem]
    return _compute_job_fingerprint(
        plan,
        "aggregate_metrics",
        [compute_fits_fingerprint(plan, **vars(shard)) for shard in problem_plan.list_shards()],
        _compute_active_loops_fingerprint(plan, problem),
        list(problem_plan.models.items()),
        problem_plan.refit_models,
        plan.config.modes,
        problem_plan.max_failure_fraction,
    )


@cache
def compute_final_fit_fingerprint(plan: StudyPlan, problem: str) -> str:
    problem_plan = plan.problems[problem]
    modules = [
        module
        for model in problem_plan.refit_models
        for module in list_fit_modules(problem_plan, model, is_final=True)
    ]
    summary = compute_summary_fingerprint(plan, problem)
    return _compute_job_fingerprint(plan, "fit_on_all_rows", summary, modules=modules)


@cache
def compute_model_fingerprint(plan: StudyPlan, problem: str) -> str:
    config = plan.problems[problem].config
    assert isinstance(config, TableConfig | SimulatorConfig)
    return _compute_job_fingerprint(
        plan, "save_model", compute_final_fit_fingerprint(plan, problem), config.path
    )


@cache
def compute_sensitivity_fingerprint(plan: StudyPlan, problem: str) -> str:
    final_fit = compute_final_fit_fingerprint(plan, problem)
    modules = list_sensitivity_modules(plan.problems[problem])
    return _compute_job_fingerprint(plan, "compute_sensitivity", final_fit, modules=modules)


@cache
def compute_calibration_fingerprint(plan: StudyPlan, calibration: str) -> str:
    config = plan.config.calibrations[calibration]
    return _compute_job_fingerprint(
        plan,
        "calibrate",
        [compute_final_fit_fingerprint(plan, problem) for problem in config.targets],
        plan.get_table_digest(config),
        modules=list_calibration_modules(plan, calibration),
    )


@cache
def compute_figures_fingerprint(plan: StudyPlan, problem: str) -> str:
    return _compute_job_fingerprint(plan, "figures", compute_sensitivity_fingerprint(plan, problem))


@cache
def compute_tables_fingerprint(plan: StudyPlan) -> str:
    summaries = [(problem, compute_summary_fingerprint(plan, problem)) for problem in plan.problems]
    return _compute_job_fingerprint(plan, "write_tables", summaries, plan.config.active)


@cache
def compute_report_fingerprint(plan: StudyPlan) -> str:
    template_paths = sorted((PROJECT_ROOT / "workflow" / "report").glob("*.j2"))
    return _compute_job_fingerprint(
        plan,
        "render_report",
        [compute_figures_fingerprint(plan, problem) for problem in plan.problems],
        [compute_calibration_fingerprint(plan, name) for name in plan.config.calibrations],
        list(map(hash_file, template_paths)),
        plan.config.settings,
        plan.execution.device,
    )
