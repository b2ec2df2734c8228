"""Start a rule's script: `python launcher.py SCRIPT PRELOAD_MODULE [ARGUMENT ...]`.

Importing torch takes longer than most jobs. So a local run starts one fork server, which imports
each module once, and a job's process only waits for the server's child. On a cluster or in a
conda environment there is no server, and the script runs in this process.

This file imports only the standard library, and is run by path.
"""

import _thread
import atexit
import gc
import json
import os
import runpy
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

__all__ = ["start_fork_server"]

ADDRESS_VARIABLE = "DKLAB_FORK_SERVER"
# Libraries size their thread pools on import, before a job's own environment applies.
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("GOTO_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
INTERRUPT_TIMEOUT = 2  # seconds for an orphaned job to remove its temporary files
STDIN = 0  # the server's; end of file there means that Snakemake has exited


@cache
def start_fork_server() -> None:
    """Serve the jobs that this process starts from now on, until it exits."""
    directory = tempfile.TemporaryDirectory(prefix="dklab-")  # private to this user
    address = str(Path(directory.name, "socket"))
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, "--serve", str(listener.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"),
        )
    os.environ[ADDRESS_VARIABLE] = address
    atexit.register(directory.cleanup)
    atexit.register(server.communicate)


class _ForkServer(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = 4096
    job: dict[str, Any]

    def process_request(self, request: Any, client_address: Any) -> None:
        with request.makefile("rb") as reader:
            self.job = json.loads(reader.readline())
        with suppress(Exception):  # the job repeats a failed import, and reports it
            runpy.run_path(self.job["arguments"][0])
            import_module(self.job["arguments"][1])
        gc.freeze()  # a collection in the child would copy every shared page
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Run the job, in the child."""
        self.socket.close()
        threading.Thread(target=_exit_when_orphaned, args=[request], daemon=True).start()
        os.environ.clear()
        os.environ.update(self.job["environment"])
        os.chdir(self.job["directory"])
        status = _run_script(self.job["arguments"])
        with suppress(OSError):
            request.sendall(bytes([status]))
        os._exit(status)


def _serve_jobs(listener_descriptor: int) -> None:
    with _ForkServer("", socketserver.BaseRequestHandler, bind_and_activate=False) as server:
        server.socket = socket.socket(fileno=listener_descriptor)
        while STDIN not in select.select([server.fileno(), STDIN], [], [])[0]:
            server.handle_request()
            server.collect_children()
    os._exit(0)  # unloading torch takes half a second


def _exit_when_orphaned(connection: socket.socket) -> None:
    select.select([connection.fileno(), STDIN], [], [])
    _thread.interrupt_main()
    time.sleep(INTERRUPT_TIMEOUT)
    os._exit(1)


def _submit_job(address: str, arguments: list[str]) -> int:
    job = {"arguments": arguments, "environment": dict(os.environ), "directory": str(Path.cwd())}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps(job).encode() + b"\n")
        if status := connection.recv(1):
            return status[0]
    print("dklab: The job's process crashed or was killed, perhaps for memory.", file=sys.stderr)
    return 1


def _run_script(arguments: list[str]) -> int:
    script, _, *script_arguments = arguments
    sys.argv = [script, *script_arguments]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as error:
        return error.code if isinstance(error.code, int) else 1
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        gc.freeze()
    return 0


def main(arguments: list[str]) -> None:
    library_root = Path(__file__).parents[2]
    # A checkout precedes any installed copy; site-packages must follow the standard library.
    is_installed = (library_root / "dklab" / "bundle").is_dir()
    sys.path.insert(len(sys.path) if is_installed else 0, str(library_root))
    gc.set_threshold(10_000)
    if arguments[0] == "--serve":
        _serve_jobs(int(arguments[1]))
    address = os.environ.pop(ADDRESS_VARIABLE, None)
    sys.exit(_submit_job(address, arguments) if address else _run_script(arguments))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        os._exit(130)
