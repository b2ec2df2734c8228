"""A simulator that is an external program: its arguments, and the files that they name."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from dklab.utils.errors import InputError

__all__ = ["check_placeholders", "find_command_files"]

# Any other file among the arguments may be an output, which must stay out of a run's key.
SCRIPT_SUFFIXES = {".do", ".jar", ".jl", ".js", ".lua", ".m", ".mod", ".pl", ".py", ".r", ".sh"}


def check_placeholders(command: Sequence[str], input_names: Sequence[str]) -> None:
    for name in input_names:
        if not any(f"{{{name}}}" in argument for argument in command[1:]):
            raise InputError(
                f'No argument of command={list(command)} contains "{{{name}}}", so the program '
                f"would never see input {name!r}."
            )


def find_command_files(command: Sequence[str]) -> list[Path]:
    """Return the scripts among the arguments and the program, the main one first.

    A program on the PATH is left out if it is given a script, since it is then an interpreter.
    """
    program, *arguments = command
    scripts = [
        path
        for path in map(Path, arguments)
        if path.suffix.lower() in SCRIPT_SUFFIXES and path.is_file()
    ]
    if scripts and "/" not in program:
        return scripts
    if (program_path := shutil.which(program)) is None:
        raise InputError(f"The program {program!r} of `command` is missing or not executable.")
    return [*scripts, Path(program_path)]
