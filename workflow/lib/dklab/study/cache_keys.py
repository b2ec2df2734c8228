"""What each kind of cached fit depends on."""

from collections.abc import Sequence
from typing import Any

from dklab.estimators.registry import DEEP_KERNEL, MODELS
from dklab.problems.registry import get_import_path
from dklab.study.cache import CacheKey
from dklab.study.datasets import DatasetSummary
from dklab.study.fingerprints import compute_digest
from dklab.study.plan import StudyPlan
from dklab.study.problem_plan import FitSpec, ProblemPlan

__all__ = [
    "FEATURE_NET_MODULE",
    "list_active_modules",
    "list_calibration_modules",
    "list_fit_modules",
    "list_sensitivity_modules",
    "make_cache_key",
    "make_feature_net_key",
    "make_fit_key",
]

TEACHER_MODULE = "dklab.reproductions.teacher"
FEATURE_NET_MODULE = "dklab.reproductions.feature_net"
UNKNOWN_DATA = "unknown"  # in a dry run, of data that no job has produced yet


def list_fit_modules(problem: ProblemPlan, model: str, is_final: bool = False) -> list[str]:
    spec = problem.models[model]
    driver = "dklab.evaluation.final_fit" if is_final else "dklab.evaluation.fitting"
    return [driver, spec.import_path, *([] if model in MODELS else [spec.options["class_path"]])]


def list_active_modules() -> list[str]:
    model_path = MODELS[DEEP_KERNEL].import_path
    return ["dklab.analysis.active_learning", "dklab.estimators.low_rank", model_path]


def list_sensitivity_modules(problem: ProblemPlan) -> list[str]:
    return ["dklab.analysis.sensitivity.indices", *_list_final_model_modules(problem)]


def list_calibration_modules(plan: StudyPlan, calibration: str) -> list[str]:
    problem = plan.problems[next(iter(plan.config.calibrations[calibration].targets))]
    modules = "dklab.surrogates.calibration", "dklab.reporting.calibration"
    return [*modules, *_list_final_model_modules(problem)]


def _list_final_model_modules(problem: ProblemPlan) -> list[str]:
    """A model file names its classes, so no import statement leads to their code."""
    model_paths = [problem.models[model].import_path for model in problem.refit_models]
    return ["dklab.evaluation.final_fit", *model_paths]


def make_cache_key(plan: StudyPlan, settings: Any, modules: Sequence[str], data: str) -> CacheKey:
    code = [plan.get_code(module) for module in modules]
    return CacheKey(
        settings=compute_digest(settings),
        code=compute_digest([each.source_digest for each in code]),
        libraries=compute_digest([each.library_versions for each in code]),
        data=data,
    )


def make_fit_key(
    plan: StudyPlan, problem: ProblemPlan, summary: DatasetSummary, spec: FitSpec
) -> CacheKey:
    seed = spec.estimator.seed
    match problem.models[spec.model].feature_source:
        case "teacher":
            data = _compute_teacher_digest(plan, problem, summary, seed)
        case "feature_net":
            data = compute_digest(make_feature_net_key(plan, problem, summary, spec.mode, seed))
        case _:
            data = summary.digests.get(str(problem.get_dataset_seed(seed)), UNKNOWN_DATA)
    modules = list_fit_modules(problem, spec.model, is_final=spec.split is None)
    return make_cache_key(plan, [spec.estimator, spec.split], modules, data)


def make_feature_net_key(
    plan: StudyPlan, problem: ProblemPlan, summary: DatasetSummary, mode: str, seed: int
) -> CacheKey:
    data = _compute_teacher_digest(plan, problem, summary, seed)
    settings = [problem.get_feature_net_options(mode), seed]
    return make_cache_key(plan, settings, [FEATURE_NET_MODULE], data)


def _compute_teacher_digest(
    plan: StudyPlan, problem: ProblemPlan, summary: DatasetSummary, seed: int
) -> str:
    code = [plan.get_code(each).digest for each in (TEACHER_MODULE, get_import_path(problem.name))]
    return compute_digest(summary.digests.get(str(seed), UNKNOWN_DATA), code)
