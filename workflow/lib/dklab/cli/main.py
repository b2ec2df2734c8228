"""The command line. Each command's code is imported only when it runs, so `--help` is instant."""

import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from dklab.cli.parser import build_parser
from dklab.utils.errors import InputError, make_unknown_name_error
from dklab.utils.garbage_collection import defer_garbage_collection

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> None:
    arguments, extra = build_parser().parse_known_args(argv)
    try:
        if extra and arguments.command not in ("run", "compare"):
            raise make_unknown_name_error("option", extra[0], arguments.options[arguments.command])
        arguments.snakemake = extra
        with defer_garbage_collection():
            resolve_name(f"dklab.cli.{arguments.command}:run_command")(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"dklab: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
