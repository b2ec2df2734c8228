"""`dklab calibrate`: posterior samples of the inputs as CSV, and the findings on standard error."""

import sys
import warnings
from argparse import Namespace
from pathlib import Path

from dklab.analysis.calibration.observations import read_observations
from dklab.cli.arguments import parse_restrictions
from dklab.cli.output import STDOUT_PATH, check_distinct_path, write_stdout
from dklab.io.csv_output import check_csv_path, to_csv
from dklab.io.options import ReadOptions
from dklab.surrogates.calibration import CalibrationWarning, calibrate_parameters
from dklab.utils.atomic_write import replace_atomically, write_atomically
from dklab.utils.errors import InputError
lazy from dklab.reporting.figures.calibration import plot_implausibility, plot_posterior

__all__ = ["run_command"]

OUTPUT_OPTIONS = ("output", "summary", "corner", "implausibility")
IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def run_command(arguments: Namespace) -> None:
    restrictions, paths = parse_restrictions(arguments), _get_output_paths(arguments)
    observations = read_observations(arguments.observed, ReadOptions.from_settings(vars(arguments)))
    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):  # printed below
        calibration = calibrate_parameters(
            arguments.models,
            observations,
            **restrictions,
            sample_count=arguments.samples,
            seed=arguments.seed,
        )
    print(calibration, file=sys.stderr)
    for option, path in paths.items():
        if option in ("corner", "implausibility"):
            figure = (plot_posterior if option == "corner" else plot_implausibility)(calibration)
            with replace_atomically(path) as temporary_path:
                figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=150)
        else:
            table = calibration.samples if option == "output" else calibration.summary.reset_index()
            write_atomically(path, to_csv(table))
    if "output" not in paths:
        write_stdout([to_csv(calibration.samples)])


def _get_output_paths(arguments: Namespace) -> dict[str, Path]:
    paths = {name: Path(text) for name in OUTPUT_OPTIONS if (text := getattr(arguments, name))}
    if arguments.output == STDOUT_PATH:
        del paths["output"]
    used_paths = [Path(name) for name in (arguments.observed, *arguments.models)]
    for option, path in paths.items():
        check_distinct_path(f"--{option}", path, used_paths)
        used_paths.append(path)
        if option in ("output", "summary"):
            check_csv_path(path)
        elif path.suffix.lower() not in IMAGE_SUFFIXES:
            raise InputError(f"--{option} takes a file that ends in {IMAGE_SUFFIXES}, not {path}.")
    return paths
