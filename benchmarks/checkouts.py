"""Timing commands in this checkout and, side by side, in another."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    largest_process_mb: int


class Checkout:
    """A copy of the project, with a temporary working directory."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self._temporary_directory.name)

    def run_python(self, *arguments: str) -> Usage:
        """The CPU time and the memory include all of the command's descendants."""
        environment = os.environ | {"PYTHONPATH": str(self.path / "workflow" / "lib")}
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            command = [sys.executable, "-P", *arguments]
            process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            wall_seconds = time.perf_counter() - start
            if status:
                log.seek(0)
                sys.exit(f"{log.read().decode()}\n{command} failed in {self.path}")
        return Usage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024)

    def run_dklab(self, *arguments: str) -> Usage:
        return self.run_python("-m", "dklab", *arguments)


def make_parser(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also time this checkout")
    return parser


def open_checkouts(other_path: Path | None) -> list[Checkout]:
    return [Checkout(path) for path in (Path(__file__).parents[1], other_path) if path]
