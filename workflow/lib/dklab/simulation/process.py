"""The parent's side of a simulator's worker process."""

import json
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dklab.simulation.dependencies import Dependencies
from dklab.simulation.digests import DIGEST_LENGTH
from dklab.simulation.input_space import Point
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.user_code import UserCode
from dklab.utils.errors import make_unknown_name_error

__all__ = ["WorkerProcess"]

WORKER_PATH = Path(__file__).with_name("worker.py")
# Kills its process group when its input closes, which happens however the parent ends.
WATCHDOG_COMMAND = ("/bin/sh", "-c", "read line; kill -s KILL 0")
THREAD_VARIABLES = tuple(
    f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA", "JULIA")
)
MIN_IMPORT_TIMEOUT_SECONDS = 600
EXIT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.2


class WorkerProcess:
    """A process that has imported the simulator, and calls it on request until it is closed.

    Attributes
    ----------
    import_error : why the simulator cannot be called, if so
    """

    def __init__(self, spec: SimulatorSpec, code: UserCode, thread_count: int = 1) -> None:
        self._spec, self._code, self._thread_count = spec, code, thread_count
        self._loaded_files: dict[str, str] = {}
        self._package_names = set(code.package_names)
        self._dependencies: Dependencies | None = None
        self._is_idle = False
        with ExitStack() as resources:
            self._start_process(resources)
            self.import_error = self._wait_for_import()
            self._resources = resources.pop_all()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call_function(self, point: Point) -> dict[str, Any]:
        """Return {"result": ...} or {"error": ...}. A crash or a timeout ends the process."""
        self._is_idle = False
        with suppress(BrokenPipeError):  # the reply will name the exit status
            self._requests.write(json.dumps(point).encode() + b"\n")
        return self._read_reply(self._spec.timeout or math.inf)

    def get_dependencies(self) -> Dependencies:
        """Return all that the process has loaded so far, since any of it may affect a result."""
        entries = [json.loads(line) for line in self._load_log.readlines()]
        for entry in entries:
            self._package_names.add(entry.get("package", ""))
            if "path" in entry:
                self._add_loaded_file(Path(entry["path"]), entry["sha256"][:DIGEST_LENGTH])
        if entries or self._dependencies is None:
            self._dependencies = Dependencies.from_loaded(
                self._code.directory, self._loaded_files, self._package_names - {""}
            )
        return self._dependencies

    def close(self) -> None:
        """End the process and its children. Calling this again does nothing."""
        with self._resources, suppress(subprocess.TimeoutExpired):
            self._requests.close()
            if self._is_idle:  # a normal exit flushes the files that the simulator left open
                self._process.wait(EXIT_TIMEOUT_SECONDS)

    def _start_process(self, resources: ExitStack) -> None:
        self._load_log = resources.enter_context(tempfile.NamedTemporaryFile(prefix="dklab-"))  # noqa: SIM115
        request_read, request_write = os.pipe()
        reply_read, reply_write = os.pipe()
        self._requests = resources.enter_context(os.fdopen(request_write, "wb", buffering=0))
        self._replies = resources.enter_context(os.fdopen(reply_read, "rb", buffering=0))
        self._started_at = time.time()
        watchdog = subprocess.Popen(WATCHDOG_COMMAND, stdin=subprocess.PIPE, process_group=0)
        resources.enter_context(watchdog)
        spec = self._spec
        arguments = (
            request_read,
            reply_write,
            spec.path.resolve(),
            spec.function_name,
            *spec.command,
        )
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-X", "faulthandler", WORKER_PATH, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                pass_fds=(request_read, reply_write),
                process_group=watchdog.pid,
                env=os.environ
                | dict.fromkeys(THREAD_VARIABLES, str(self._thread_count))
                | {
                    "DKLAB_SIMULATOR_DIRECTORY": str(self._code.directory),
                    "DKLAB_SIMULATOR_LOAD_LOG": self._load_log.name,
                },
            )
        finally:
            os.close(request_read)
            os.close(reply_write)
        resources.callback(self._kill_process)

    def _kill_process(self) -> None:
        self._process.kill()
        self._process.wait()

    def _wait_for_import(self) -> str | None:
        spec = self._spec
        reply = self._read_reply(max(spec.timeout or math.inf, MIN_IMPORT_TIMEOUT_SECONDS))
        if "functions" in reply:
            kind = f"function in {spec.path}:"
            error = make_unknown_name_error(kind, spec.function_name, reply["functions"])
            return f"was not called. {error}"
        if "error" in reply:
            return f"was not called: importing {spec.path} {reply['error']}"
        return None

    def _read_reply(self, timeout: float) -> dict[str, Any]:
        deadline, reply = time.monotonic() + timeout, bytearray()
        poller = select.poll()
        poller.register(self._replies, select.POLLIN)
        while not reply.endswith(b"\n"):
            if (remaining := deadline - time.monotonic()) <= 0:
                self._kill_process()
                return {"error": f"exceeded timeout={timeout:g} seconds"}
            # The pipe alone cannot show a crash: a forked child may still hold it open.
            was_alive = self.is_alive
            wait_seconds = min(remaining, POLL_INTERVAL_SECONDS) * was_alive
            if poller.poll(1000 * wait_seconds) and (chunk := self._replies.read(2**16)):
                reply += chunk
            elif not was_alive:
                return {"error": _describe_exit(self._process.returncode)}
            else:
                time.sleep(0.001)  # the pipe closes shortly before the process ends
        self._is_idle = True
        return json.loads(reply)

    def _add_loaded_file(self, path: Path, digest: str) -> None:
        if path in self._code.file_digests:
            self._code.check_digest(path, digest)
        # Code that the simulator generated or compiled in this process is an output.
        elif path.exists() and not self._started_at <= path.stat().st_ctime <= time.time():
            self._loaded_files[str(path)] = digest


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended its process with exit status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
