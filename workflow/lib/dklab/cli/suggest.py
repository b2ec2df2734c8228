"""`dklab suggest`: the inputs to run next, as CSV."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from dklab.cli.arguments import parse_restrictions
from dklab.cli.output import write_stdout
from dklab.data.dataset import is_declared
from dklab.io.csv_output import to_csv
from dklab.io.limits import IN_MEMORY_LIMITS
from dklab.io.options import ReadOptions
from dklab.io.readers import read_chunks
from dklab.surrogates.table_model import TableModel, load_single_target_model

__all__ = ["run_command"]


def run_command(arguments: Namespace) -> None:
    restrictions = parse_restrictions(arguments)
    model = load_single_target_model(arguments.model)
    chunks = [
        chunk
        for path in map(Path, arguments.pending)
        for chunk in read_chunks(path, model.feature_names_in_, ReadOptions(), IN_MEMORY_LIMITS)
    ]
    points = model.suggest(
        arguments.count,
        arguments.goal,
        arguments.seed,
        **restrictions,
        pending=pd.concat(chunks) if chunks else None,
        return_scores=True,
    )
    if len(points) < arguments.count:
        print(f"Only {len(points)} allowed points remain to be observed.", file=sys.stderr)
    sys.stderr.writelines(f"{note}\n" for note in _list_caveats(model, points))
    write_stdout([to_csv(points)])


def _list_caveats(model: TableModel, points: pd.DataFrame) -> Iterator[str]:
    matrix, total = model.converter.to_matrix(points), len(points)
    if model.history and (count := model.history.predict_failures(matrix).sum()):
        yield f"{count} of {total} suggested runs are likely to fail; no allowed point is safer."
    # A simulator's declared space is there to be explored.
    if not is_declared(model.columns) and (count := model.domain.is_outside(matrix).sum()):
        yield (
            f"{count} of {total} suggestions lie outside the training data. If the inputs cannot "
            "vary independently, restrict them with --constraint, --bounds or --fix."
        )
