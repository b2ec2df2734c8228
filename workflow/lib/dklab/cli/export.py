"""`dklab export`: a saved model as ONNX."""

from argparse import Namespace
from pathlib import Path

from dklab.cli.output import check_distinct_path
from dklab.serialization.model_file import load

__all__ = ["run_command"]


def run_command(arguments: Namespace) -> None:
    model, output = load(arguments.model), Path(arguments.output)
    check_distinct_path("--output", output, [arguments.model])
    for report in model.export(output, arguments.distill) or []:
        print(report)
