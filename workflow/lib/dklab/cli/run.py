"""`dklab run`: Snakemake on dklab's workflow, in the current directory."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from snakemake.cli import args_to_api, parse_args
from snakemake.exceptions import print_exception

from dklab.study.study_file import check_study_file
from dklab.utils.paths import PROJECT_ROOT

__all__ = ["run_command", "run_snakemake"]

YAML_FILE = r"[^=]*\.ya?ml"
TARGET = r"(results|reports)/.*|all(_\w+)?"
FILE_OPTIONS = ("--configfile", "--configfiles", "--profile", "--workflow-profile")


def run_command(arguments: Namespace) -> NoReturn:
    options = list(arguments.snakemake)
    index = _find_study_file(options)
    run_snakemake(None if index is None else _resolve_shipped_path(options.pop(index)), options)


def _find_study_file(options: Sequence[str]) -> int | None:
    """The study file is the first argument, or a YAML file that is no option's value."""
    current_option = ""
    for index, word in enumerate(options):
        if word.startswith("-"):
            current_option = word
        elif re.fullmatch(YAML_FILE, word):
            if current_option not in FILE_OPTIONS:
                return index
        elif index == 0 and not re.fullmatch(TARGET, word):
            return index
        elif current_option.endswith("profile"):  # which takes one value
            current_option = ""
    return None


def run_snakemake(study_path: Path | None, options: Sequence[str]) -> NoReturn:
    """Run Snakemake in this process, so that signals and the exit status are its own."""
    argv = ["--snakefile", str(PROJECT_ROOT / "Snakefile"), *_resolve_profiles(options)]
    try:
        parser, settings = parse_args(argv)
    except Exception as error:
        print_exception(error)
        sys.exit(2)
    settings.configfile = [*filter(None, [study_path]), *(settings.configfile or [])]
    for path in settings.configfile:  # before Snakemake expands the aliases in them
        check_study_file(Path(path))
    if settings.cores is None and settings.jobs is None:
        settings.cores = os.process_cpu_count()
    # Recovery relies on these, and a profiles/default in this directory replaces dklab's.
    settings.nolock = settings.keep_going = True
    settings.rerun_incomplete = not settings.ignore_incomplete
    sys.stdout.flush()
    sys.exit(0 if args_to_api(settings, parser) else 1)


def _resolve_shipped_path(name: str) -> Path:
    """A path in the current directory or, failing that, among the files that come with dklab."""
    shipped_path = PROJECT_ROOT / name
    return shipped_path if not Path(name).exists() and shipped_path.exists() else Path(name)


def _resolve_profiles(options: Sequence[str]) -> Iterator[str]:
    for previous, word in zip(["", *options], options, strict=False):
        option, separator, value = word.partition("=")
        if previous in ("--profile", "--workflow-profile"):
            yield str(_resolve_shipped_path(word))
        elif separator and option in ("--profile", "--workflow-profile"):
            yield f"{option}={_resolve_shipped_path(value)}"
        else:
            yield word
