"""`dklab sensitivity`: a saved model's sensitivity indices, as CSV."""

import sys
from argparse import Namespace

from dklab.analysis.sensitivity.indices import compute_sobol_indices
from dklab.cli.arguments import parse_bounds
from dklab.cli.output import write_stdout
from dklab.io.csv_output import to_csv
from dklab.serialization.model_file import load
from dklab.utils.errors import InputError

__all__ = ["run_command"]


def run_command(arguments: Namespace) -> None:
    bounds = parse_bounds(arguments.bounds)
    result = compute_sobol_indices(load(arguments.model), bounds=bounds, seed=arguments.seed)
    if arguments.table == "path" and result.path.empty:
        raise InputError(f"--path needs a model of an array, and {arguments.model} is not one.")
    print(result.describe_measure(), file=sys.stderr)
    write_stdout([to_csv(result.get_labeled_table(arguments.table))])
