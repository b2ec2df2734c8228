"""`dklab clean`."""

from argparse import Namespace
from pathlib import Path

from dklab.study.clean import delete_unused_fits

__all__ = ["run_command"]


def run_command(arguments: Namespace) -> None:
    file_count, byte_count = delete_unused_fits(Path("results"), arguments.dry_run)
    verb = "Would free" if arguments.dry_run else "Freed"
    print(f"{verb} {byte_count / 1e6:.1f} MB in {file_count:,} files.")
