"""Where a command writes: standard output, or a file that is none of its inputs."""

import sys
from collections.abc import Iterable
from pathlib import Path

from dklab.utils.errors import InputError

__all__ = ["STDOUT_PATH", "check_distinct_path", "write_stdout"]

# It can be redirected to a file, which must be appended to and not replaced.
STDOUT_PATH = "/dev/stdout"


def write_stdout(chunks: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.flush()


def check_distinct_path(option: str, output: Path, used_paths: Iterable[str | Path]) -> None:
    for path in map(Path, used_paths):
        is_linked = output.exists() and path.exists() and output.samefile(path)
        if is_linked or output.resolve() == path.resolve():
            raise InputError(f"{option} would overwrite {path}. Choose another file.")
