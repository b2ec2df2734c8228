"""`dklab compare`: write a study of one table, and start the workflow on it."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

import yaml

from dklab.cli.run import run_snakemake
from dklab.study.config_parser import RESERVED_NAMES, get_problem_name, parse_config
from dklab.study.explanation import get_dataset_summary
from dklab.study.lock import acquire_results_lock
from dklab.study.origins import check_saved_models
from dklab.study.ownership import OwnedFiles
from dklab.study.plan import StudyPlan
from dklab.utils.atomic_write import write_atomically
from dklab.utils.errors import InputError, make_unknown_name_error

__all__ = ["run_command"]

TABLE_KEYS = (
    *("table", "ignore", "keep", "categorical", "fold", "group", "time", "folds"),
    *("decimal", "date_order", "encoding", "sheet"),
)
STUDY_KEYS = ["name", "problems", "models", "modes", "seeds"]
MAX_REPEATED_ROW_COUNT = 300


def run_command(arguments: Namespace) -> NoReturn:
    own_options = arguments.options["compare"]
    for option in arguments.snakemake:
        if option.startswith("--") and get_close_matches(option, own_options, cutoff=0.8):
            raise make_unknown_name_error("option", option, own_options)
    problem = {key: value for key in TABLE_KEYS if (value := getattr(arguments, key)) is not None}
    problem["target"] = list(dict.fromkeys(arguments.target))
    study: dict[str, Any] = {
        "name": arguments.name or get_problem_name(problem),
        "problems": [problem],
        "models": arguments.models or "auto",
        "modes": [arguments.mode],
        "seeds": 1 if arguments.seeds is None else arguments.seeds,
    }
    if arguments.title is not None:
        study["title"] = arguments.title
    plan = StudyPlan(parse_config(study | {"name": arguments.name or "unnamed"}))
    summary, *_ = [get_dataset_summary(plan, each) for each in plan.problems.values()]
    if summary and arguments.seeds is None and not (arguments.fold or arguments.time):
        # Repeats stabilize the verdict where test folds are small, and there they are cheap.
        study["seeds"] = 2 if summary.train_row_count <= MAX_REPEATED_ROW_COUNT else 1

    # Held until the study ends, so that a simultaneous command sees this one's model.
    acquire_results_lock(plan.results_directory)
    if arguments.name is None:
        plan = next(_find_available_plans(plan, study["name"]))
    else:
        _check_name_available(plan)
    path = plan.directory / "study.yaml"
    write_atomically(path, _format_study(study | {"name": plan.config.name}))
    run_snakemake(path, arguments.snakemake)


def _format_study(study: Mapping[str, Any]) -> str:
    return yaml.safe_dump(study, sort_keys=False)


def _find_available_plans(plan: StudyPlan, stem: str) -> Iterator[StudyPlan]:
    for number in count(2 if stem.lower() in RESERVED_NAMES else 1):
        name = stem if number == 1 else f"{stem}-{number}"
        renamed = replace(plan, config=replace(plan.config, name=name))
        try:
            _check_name_available(renamed)
        except InputError:
            continue
        yield renamed


def _check_name_available(plan: StudyPlan) -> None:
    check_saved_models(plan)
    published_paths = [plan.directory / name for name in ("metrics.csv", "verdicts.csv")]
    model_paths = map(plan.get_model_path, plan.problems)
    OwnedFiles(plan).check_writable([plan.report_path, *published_paths, *model_paths])
    if (path := plan.directory / "study.yaml").exists() and not _is_generated_study(path):
        raise InputError(f"{path} was not written by `dklab compare`. Give another --name.")


def _is_generated_study(path: Path) -> bool:
    """Whether the file is exactly what this command writes for some arguments."""
    try:
        text = path.read_text()
        study = yaml.safe_load(text)
    except OSError, ValueError, RecursionError, yaml.YAMLError:
        return False
    has_keys = isinstance(study, dict) and list(study) in (STUDY_KEYS, [*STUDY_KEYS, "title"])
    return has_keys and _format_study(study) == text
