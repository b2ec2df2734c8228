"""A simulator as a study's config describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from dklab.simulation.command import check_placeholders, find_command_files
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace
from dklab.utils.errors import InputError
lazy from dklab.data.splits import MIN_ROW_COUNT

__all__ = ["Design", "SimulatorSpec"]


@dataclass(frozen=True)
class SimulatorSpec:
    """A function in the user's file or an external command, and where to run it.

    Attributes
    ----------
    path, function_name : for a command, its script or program, and that file's stem
    target : the key to predict if the function returns a dict, otherwise the result's name
    run_count : the size of the design
    depends : data files that the function reads
    seconds : the estimated duration of a run
    timeout : seconds after which a run is stopped
    command : arguments with `{input}` placeholders; empty for a function
    thread_count, memory_mb : what one run needs
    initial_runs : a table of runs that the user already has
    """

    path: Path
    function_name: str
    space: InputSpace
    target: str
    run_count: int
    design: Design = field(default_factory=Design)
    depends: tuple[Path, ...] = ()
    seconds: float = 1
    timeout: float | None = None
    command: tuple[str, ...] = ()
    thread_count: int = 1
    memory_mb: int = 0
    initial_runs: Path | None = None

    @classmethod
    def from_config(cls, problem: Mapping[str, Any]) -> Self:
        """Read a problem's mapping, which has passed the schema and has at most one target."""
        space = InputSpace.from_config(problem["inputs"], problem.get("constraints", ()))
        depends = [Path(name).expanduser() for name in problem.get("depends", [])]
        if ("simulator" in problem) == ("command" in problem):
            raise InputError("A problem with `inputs` needs either `simulator` or `command`.")
        if command := tuple(problem.get("command", ())):
            check_placeholders(command, space.names)
            path, *other_files = find_command_files(command)
            function_name, depends = path.stem, [*other_files, *depends]
        else:
            filename, _, function_name = problem["simulator"].rpartition(":")
            path = Path(filename).expanduser()
        if (run_count := max(problem["sizes"])) < MIN_ROW_COUNT:
            raise InputError(
                f"The largest of the sizes of {function_name!r} is {run_count}; "
                f"it must be {MIN_ROW_COUNT} or more."
            )
        if run_count > (point_count := space.count_points()):
            raise InputError(
                f"The largest of the sizes of {function_name!r} is {run_count}, but its inputs "
                f"have only {point_count:.0f} combinations."
            )
        initial_runs = problem.get("initial_runs")
        return cls(
            path=path,
            function_name=function_name,
            space=space,
            target=problem.get("target", function_name),
            run_count=run_count,
            design=Design(problem.get("design", "sobol")),
            depends=tuple(depends),
            seconds=problem.get("seconds", 1),
            timeout=problem.get("timeout"),
            command=command,
            thread_count=problem.get("threads", 1),
            memory_mb=problem.get("mem_mb", 0),
            initial_runs=None if initial_runs is None else Path(initial_runs).expanduser(),
        )
