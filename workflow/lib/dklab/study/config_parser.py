"""From the mapping that Snakemake loads to a `StudyConfig`, or to an error that names the key."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError

from dklab.estimators.registry import MODELS, MODES, ModelSpec, make_external_spec
from dklab.problems.registry import BUILT_IN
from dklab.simulation.active_config import ActiveConfig
from dklab.simulation.spec import SimulatorSpec
from dklab.study.config import (
    MAX_FIT_COUNT,
    BuiltInConfig,
    CalibrationConfig,
    ProblemConfig,
    SimulatorConfig,
    StudyConfig,
    TableConfig,
)
from dklab.study.study_file import check_config_size
from dklab.utils.errors import InputError, make_unknown_name_error
from dklab.utils.paths import PROJECT_ROOT

__all__ = ["RESERVED_NAMES", "get_problem_name", "load_default_config", "parse_config"]

SCHEMA_PATH = PROJECT_ROOT / "workflow" / "schemas" / "config.schema.yaml"
TEXT_KEYS = (
    *("name", "title", "data_dir", "table", "sheet", "target"),
    *("ignore", "keep", "categorical", "fold", "group", "time", "command"),
    *("constraints", "initial_runs", "observed"),
)
# JSON Schema accepts 5.0 as an integer, and `range` does not.
INTEGER_KEYS = (
    *("seeds", "folds", "sizes", "hidden_layers", "latent_dim"),
    *("start", "batch", "runs", "test", "threads", "mem_mb"),
)
RESERVED_NAMES = ("cache", "logs")  # directories of results/ that belong to no study
MAX_PROBLEM_COUNT = 1000


def load_default_config() -> dict[str, Any]:
    return yaml.safe_load((PROJECT_ROOT / "config" / "config.yaml").read_bytes())


def parse_config(overrides: Mapping[str, Any]) -> StudyConfig:
    """Validate `overrides` on top of config/config.yaml."""
    check_config_size(overrides)
    settings = _restore_types({**load_default_config(), **overrides})
    validator = Draft202012Validator(yaml.safe_load(SCHEMA_PATH.read_bytes()))
    # A misspelt key also leaves a required one missing, and is the better error to report.
    errors = sorted(validator.iter_errors(settings), key=lambda e: e.validator == "required")
    if errors:
        raise _convert_schema_error(errors[0])
    _check_names("mode", settings["modes"], MODES)
    if settings["name"].lower() in RESERVED_NAMES:
        raise InputError(f"A study cannot be called {settings['name']!r}. Choose another name.")
    return StudyConfig(
        name=settings["name"],
        problems=_parse_problems(settings),
        models=None if settings["models"] == "auto" else _parse_models(settings["models"]),
        modes=settings["modes"],
        model_settings=settings["model_settings"],
        feature_net=settings["feature_net"],
        active=None
        if settings["active"] is None
        else ActiveConfig.from_mapping(settings["active"]),
        calibrations=_parse_calibrations(settings),
        device=settings["device"],
        settings=settings,
    )


def get_problem_name(problem: str | Mapping[str, Any]) -> str:
    if isinstance(problem, str):
        return problem
    if "name" in problem:
        return problem["name"]
    if "inputs" in problem:
        return _make_slug(SimulatorSpec.from_config(problem).function_name)
    stem = re.sub(r"(?i)(\.[a-z]\w{1,6})?(\.(gz|bz2|xz|zip))?$", "", Path(problem["table"]).name)
    return _make_slug(stem)


def _make_slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-_")[:50] or "table"


def _parse_models(entries: Iterable[str | Mapping[str, Any]]) -> dict[str, ModelSpec]:
    _check_names("model", [entry for entry in entries if isinstance(entry, str)], MODELS)
    _check_unique("models", [e if isinstance(e, str) else e["name"] for e in entries])
    models: dict[str, ModelSpec] = {}
    for entry in entries:
        if isinstance(entry, str):
            models[entry] = MODELS[entry]
            continue
        name, params = entry["name"], entry.get("params", {})
        if name.lower() in MODELS:
            raise InputError(f"The model name {name!r} is built in. Choose another `name`.")
        try:
            json.dumps(params)
        except TypeError as error:
            raise InputError(f"The `params` of model {name!r} must be JSON: {error}.") from error
        models[name] = make_external_spec(entry["class"], params, len(models.keys() - MODELS))
    return models


def _parse_problems(settings: Mapping[str, Any]) -> list[ProblemConfig]:
    problems: list[ProblemConfig] = []
    seed_count = 0
    for entry in settings["problems"]:
        for problem in _split_by_target(entry):
            problems.append(_parse_problem(problem, settings))
            if len(problems) > MAX_PROBLEM_COUNT:
                raise InputError(f"A study may have at most {MAX_PROBLEM_COUNT:,} problems.")
            if (seed_count := seed_count + len(problems[-1].seeds)) > MAX_FIT_COUNT:
                raise InputError(f"This study asks for more than {MAX_FIT_COUNT:,} fits.")
    _check_unique("problems", [problem.name for problem in problems])
    return problems


def _parse_calibrations(settings: Mapping[str, Any]) -> dict[str, CalibrationConfig]:
    calibrations = []
    is_loop_goal = (settings["active"] or {}).get("goal") == "calibrate"
    for entry in settings["problems"]:
        name, keys = get_problem_name(entry), {} if isinstance(entry, str) else entry
        if "observed" not in keys:
            if is_loop_goal and "table" not in keys:
                raise InputError(
                    f"The goal calibrate needs a simulator with `observed`, and {name!r} has none."
                )
            continue
        if not keys.get("refit", True):
            raise InputError(f"Problem {name!r} has `observed`, so it cannot have `refit: false`.")
        directory = settings["data_dir"] if "table" in keys else "."
        path = Path(directory, Path(keys["observed"]).expanduser()).expanduser()
        problems: list[Any] = [_parse_problem(each, settings) for each in _split_by_target(entry)]
        calibrations.append((name, CalibrationConfig(path, {p.name: p.target for p in problems})))
    _check_unique("calibrated problems", [name for name, _ in calibrations])
    return dict(calibrations)


def _split_by_target(problem: Any) -> Iterable[Any]:
    """Yield one problem for each target. No target is an input of another."""
    if isinstance(problem, str) or not isinstance(targets := problem.get("target"), list):
        yield problem
        return
    has_distinct_slugs = len({_make_slug(name).lower() for name in targets}) == len(targets)
    for number, target in enumerate(targets, 1):
        changes: dict[str, Any] = {"target": target}
        if len(targets) > 1:
            suffix = _make_slug(target) if has_distinct_slugs else number
            changes["name"] = f"{get_problem_name(problem)}-{suffix}"
            if "table" in problem:
                other_targets = [name for name in targets if name != target]
                changes["ignore"] = [*problem.get("ignore", []), *other_targets]
        yield problem | changes


def _parse_problem(problem: str | Mapping[str, Any], study: Mapping[str, Any]) -> ProblemConfig:
    overrides = {} if isinstance(problem, str) else problem
    seeds = overrides.get("seeds", study["seeds"])
    common = {
        "name": get_problem_name(problem),
        "seeds": sorted(seeds) if isinstance(seeds, list) else list(range(seeds)),
        "folds": overrides.get("folds", study["folds"]),
    }
    if isinstance(problem, str):
        _check_names("problem", [problem], BUILT_IN)
        return BuiltInConfig(**common)
    if "inputs" in problem:
        spec = SimulatorSpec.from_config(problem)
        return SimulatorConfig(
            **common,
            path=spec.path,
            target=spec.target,
            sizes=sorted(problem["sizes"]),
            run_settings=dict(problem),
            max_failure_fraction=problem.get("max_failure_fraction", 0),
        )
    split_keys = [key for key in ("fold", "group", "time") if key in problem]
    if len(split_keys) > 1:
        raise InputError(f"Rows can be split one way only, but {split_keys} are all given.")
    study_keys = ("name", "table", "sizes", "seeds", "refit", "folds", "observed")
    return TableConfig(
        **common,
        path=Path(study["data_dir"], Path(problem["table"]).expanduser()).expanduser(),
        target=problem["target"],
        read_settings={key: value for key, value in problem.items() if key not in study_keys},
        sizes=problem.get("sizes", "auto"),
        refit=problem.get("refit", True),
    )


def _restore_types(value: Any, key: str | None = "") -> Any:
    """Undo the strings that `--config` makes of nested values, and that YAML makes of 1e-3.

    `key` is None inside a mapping whose keys are the user's own names.
    """
    if isinstance(value, Mapping):
        if key == "inputs":
            return {str(name): _restore_input_types(item) for name, item in value.items()}
        is_user_keyed = key is None or key == "params"
        return {
            str(name): _restore_types(item, None if is_user_keyed else str(name))
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_restore_types(item, key) for item in value]
    if key in TEXT_KEYS:
        return str(value) if isinstance(value, int | float) else value
    if isinstance(value, float) and value.is_integer() and key in INTEGER_KEYS:
        return int(value)
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"-?\d{1,30}(\.\d*)?([eE][-+]?\d+)?", value):
        return int(value) if value.lstrip("-").isdigit() else _restore_types(float(value), key)
    return {"true": True, "false": False}.get(value.lower(), value)


def _restore_input_types(entry: Any) -> Any:
    """A category's quoted values stay text, except for numbers such as 1e-3."""
    if not isinstance(entry, Mapping) or not isinstance(values := entry.get("values"), list):
        return _restore_types(entry, None)
    is_number = re.compile(r"-?\d+(\.\d*)?[eE][-+]?\d+").fullmatch
    return {**entry, "values": [float(v) if is_number(str(v)) else v for v in values]}


def _convert_schema_error(error: ValidationError) -> InputError:
    location = ".".join(map(str, error.absolute_path))
    schema: Any = error.schema
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        unknown_key = next(key for key in instance if key not in schema["properties"])
        kind = f"key in {location}:" if location else "key"
        return make_unknown_name_error(kind, unknown_key, schema["properties"])
    if error.validator == "enum":
        return make_unknown_name_error(f"value of {location}:", instance, map(str, schema["enum"]))
    message = error.message if len(error.message) < 200 else f"... {error.message[-200:]}"
    return InputError(f"In the config, {location}: {message}. {schema.get('description', '')}")


def _check_names(kind: str, names: Iterable[str], valid_names: Iterable[str]) -> None:
    for name in names:
        if name not in valid_names:
            raise make_unknown_name_error(kind, name, valid_names)


def _check_unique(kind: str, names: Iterable[str]) -> None:
    """Names become paths, which some file systems compare without case."""
    for name, count in Counter(map(str.lower, names)).items():
        if count > 1:
            raise InputError(f"Two {kind} are called {name!r}. Give each a `name` of its own.")
