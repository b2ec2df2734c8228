"""The program in which a simulator runs.

    worker.py REQUEST_FD REPLY_FD FILE FUNCTION [COMMAND ...]

It replies once when the file is imported, and then once to each point, in JSON lines. It imports
only the standard library, so every other module in the process is the simulator's dependency.
Each is appended to a log file as it loads, which a crash cannot lose and child processes share.
"""

import hashlib
import json
import math
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any
lazy import subprocess

LIBRARY_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
# The interpreter, the operating system and dklab itself are not the user's dependencies.
IGNORED_DIRECTORIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")),
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/System"),
    str(Path(__file__).parents[1]),
)
MAX_ERROR_LENGTH = 500


class CommandError(Exception):
    """Its message is the whole cause of the failure."""


def is_library_file(path: Path) -> bool:
    return not LIBRARY_DIRECTORY_NAMES.isdisjoint(path.parts)


def is_ignored_file(path: Path) -> bool:
    return any(map(path.is_relative_to, IGNORED_DIRECTORIES))


def find_package_name(path: Path) -> str | None:
    """Return the top-level package that holds `path`, by the closest entry of `sys.path`."""
    roots = map(str, sys.path)
    relative_paths = [path.relative_to(root) for root in roots if path.is_relative_to(root)]
    closest = min((relative.parts for relative in relative_paths), key=len, default=())
    return closest[0].partition(".")[0] if closest else None


def install_audit_hook(simulator_directory: Path, load_log: str) -> None:
    """Log every module, shared library and program that this process loads from now on."""
    seen_names: set[Any] = set()
    logged_entries: set[str] = set()

    def log_file(name: Any) -> None:
        if not isinstance(name, str | os.PathLike) or name in seen_names:
            return
        seen_names.add(name)
        path, entry = Path(name).absolute(), {}
        if not is_library_file(path):
            if is_ignored_file(path) or not path.is_file():
                return
            entry["path"] = str(path)
            entry["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
        if is_library_file(path) or not path.is_relative_to(simulator_directory):
            entry["package"] = find_package_name(path) or ""
        if (line := json.dumps(entry) + "\n") not in logged_entries:
            logged_entries.add(line)
            with Path(load_log).open("a") as file:
                file.write(line)

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            log_file(getattr(arguments[0], "co_filename", None))
        elif event == "import":
            log_file(arguments[1])  # set for an extension module only
        elif event == "ctypes.dlopen":
            log_file(arguments[0])
        elif event == "subprocess.Popen":
            program = os.fsdecode(arguments[0])
            if "/" in program and program != sys.executable:
                log_file(Path(os.fsdecode(arguments[2] or "."), program))

    sys.addaudithook(handle_event)


def disable_user_bytecode() -> None:
    """Compile the user's modules from source: a .pyc outlives an edit of equal size and date."""
    get_cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = Path(loader.path)
        if is_library_file(path) or is_ignored_file(path):
            return get_cached_code(loader, name)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def get_module_name(path: Path) -> str:
    """Prefer the name by which child processes and neighboring modules can import the file."""
    is_usable = "." not in path.stem and path.stem not in sys.stdlib_module_names
    return path.stem if is_usable else "_simulator"


def import_file(path: Path) -> Any:
    spec = spec_from_file_location(get_module_name(path), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def to_json_value(value: Any) -> Any:
    """Convert an output to numbers, text and lists. An array of one element becomes a number."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return to_json_value(value[0]) if len(value) == 1 else list(map(to_json_value, value))
    if value is None or isinstance(value, str):
        return value
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return repr(value)


def describe_exception(error: BaseException) -> str:
    traceback.print_exception(error)
    return f"raised {type(error).__name__}: {error}"[:MAX_ERROR_LENGTH]


def run_command(command: Sequence[str], /, **point: Any) -> Any:
    """Run a program without a shell, and parse the last line of its output."""
    placeholder = re.compile("|".join(re.escape(f"{{{name}}}") for name in point))
    arguments = [placeholder.sub(lambda match: str(point[match[0][1:-1]]), a) for a in command]
    last_line = ""
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, errors="replace") as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            last_line = line.strip() or last_line
    if (status := process.returncode) != 0:
        raise CommandError(
            f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        )
    for parse in (float, json.loads):
        with suppress(ValueError):
            return parse(last_line)
    raise CommandError(f"printed {last_line!r:.80} as its last line, not a number or JSON")


def call_function(function: Callable[..., Any], point: Mapping[str, Any]) -> dict[str, Any]:
    try:
        result = function(**point)
        if isinstance(result, Mapping):
            return {"result": {str(key): to_json_value(value) for key, value in result.items()}}
        if isinstance(value := to_json_value(result), list):
            return {"result": value}
        with suppress(TypeError, ValueError):
            if math.isfinite(number := float(value)):
                return {"result": number}
        return {"error": f"returned {result!r:.80}, not a finite number, an array or a dict"}
    except CommandError as error:
        return {"error": str(error)}
    except (Exception, SystemExit) as error:
        return {"error": describe_exception(error)}


def handle_requests(
    request_fd: int, reply_fd: int, path: Path, function_name: str, command: Sequence[str]
) -> None:
    def send_reply(reply: Mapping[str, Any]) -> None:
        with suppress(OSError, ValueError):  # the simulator may have closed it
            sys.stdout.flush()
        print(json.dumps(reply), file=replies, flush=True)

    with os.fdopen(request_fd) as requests, os.fdopen(reply_fd, "w") as replies:
        try:
            if command:
                namespace = {function_name: partial(run_command, command)}
            else:
                sys.path.insert(0, str(path.parent))
                namespace = vars(import_file(path))
        except (Exception, SystemExit) as error:
            return send_reply({"error": describe_exception(error)})
        if not callable(function := namespace.get(function_name)):
            return send_reply({"functions": [n for n, item in namespace.items() if callable(item)]})
        working_directory = Path.cwd()  # as the import left it
        send_reply({})
        for request in requests:
            os.chdir(working_directory)
            send_reply(call_function(function, json.loads(request)))


# A child process that `multiprocessing` starts afresh imports this file as __mp_main__.
if __name__ in ("__main__", "__mp_main__"):
    disable_user_bytecode()
    install_audit_hook(
        Path(os.environ["DKLAB_SIMULATOR_DIRECTORY"]), os.environ["DKLAB_SIMULATOR_LOAD_LOG"]
    )
if __name__ == "__main__":
    request_fd, reply_fd, filename, function_name, *command = sys.argv[1:]
    sys.argv = [filename]  # the simulator may parse its command line
    handle_requests(int(request_fd), int(reply_fd), Path(filename), function_name, command)
