"""`dklab predict`: a saved model on a table, in blocks of rows, one on each core."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dklab.cli.output import STDOUT_PATH, check_distinct_path, write_stdout
from dklab.estimators.prediction import Prediction
from dklab.io.column_names import find_column
from dklab.io.csv_output import append_columns, check_csv_path, to_csv
from dklab.io.options import ReadOptions
from dklab.io.readers import read_chunks
from dklab.io.screening import find_totals_row
from dklab.surrogates.table_model import TableModel, load_target_models
from dklab.utils.atomic_write import replace_atomically
from dklab.utils.errors import InputError
from dklab.utils.parallel import get_thread_count, map_in_threads, share_malloc_arena

__all__ = ["run_command"]

STATISTIC_NAMES = ("mean", "std", "lower", "upper")
BLOCK_ROW_COUNT, MAX_PATH_LINE_COUNT = 4096, 20_000  # in one task
MAX_ACTIVE_ROW_COUNT = 16_384  # in all threads; a row can take 7 kB


def run_command(arguments: Namespace) -> None:
    share_malloc_arena()
    models = load_target_models(arguments.model)
    options = ReadOptions.from_settings(vars(arguments))
    csv_chunks = _iter_csv_chunks(models, Path(arguments.table), options)
    if arguments.output in (None, STDOUT_PATH):
        write_stdout(csv_chunks)
        return
    output = Path(arguments.output)
    check_distinct_path("--output", output, [arguments.table, arguments.model])
    check_csv_path(output, header_suffix="outside")
    with replace_atomically(output) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(csv_chunks)


class InputBlock(NamedTuple):
    cells: pd.DataFrame
    matrix: np.ndarray
    is_first: bool


class OutputBlock(NamedTuple):
    csv: bytes
    row_count: int
    outside_count: int
    imputed_count: int


def _iter_csv_chunks(
    models: Sequence[TableModel], path: Path, options: ReadOptions
) -> Iterator[bytes]:
    row_count = outside_count = imputed_count = 0
    blocks = _read_blocks(models[0], path, options)
    for block in map_in_threads(partial(_predict_block, models), blocks):
        yield block.csv
        row_count += block.row_count
        outside_count += block.outside_count
        imputed_count += block.imputed_count
    if not row_count:
        raise InputError(f"{path} has a header but no rows.")
    if outside_count:
        options.notes.append(
            f"{outside_count:,} of {row_count:,} rows lie outside the training data."
        )
    if imputed_count:
        options.notes.append(
            f"{imputed_count:,} of {row_count:,} rows have a missing input or a new category; "
            "their intervals cover its plausible values."
        )
    sys.stderr.writelines(f"{note}\n" for note in dict.fromkeys(options.notes))


def _read_blocks(model: TableModel, path: Path, options: ReadOptions) -> Iterator[InputBlock]:
    path_size = max(MAX_PATH_LINE_COUNT // (model.path_length or 1), 1)
    size = min(BLOCK_ROW_COUNT, MAX_ACTIVE_ROW_COUNT // get_thread_count(), path_size)
    is_first = True
    for chunk in read_chunks(path, model.feature_names_in_, options):
        if chunk.empty:
            continue
        matrix = model.converter.to_matrix(chunk, options)
        pa.default_memory_pool().release_unused()  # trims the heap, which the text has fragmented
        if is_first and (totals := find_totals_row(matrix, model.columns)):
            options.notes.append(f"Row {chunk.index[totals[0]]} holds totals of the other rows.")
        if options.decimal == ",":  # the output must not mix the two decimal marks
            for values, column in zip(matrix.T, model.columns, strict=True):
                if column["kind"] == "number" and "format" not in column:
                    chunk.isetitem(find_column(column["name"], chunk.columns), values)
        for rows in (slice(start, start + size) for start in range(0, len(chunk), size)):
            yield InputBlock(chunk.iloc[rows], matrix[rows], is_first)
            is_first = False


def _predict_block(models: Sequence[TableModel], block: InputBlock) -> OutputBlock:
    cells, matrix, outputs = block.cells, block.matrix, dict[str, np.ndarray]()
    for model in models:
        prefix = f"{model.target}_" if len(models) > 1 else ""
        statistics = model.summarize_rows(matrix, _summarize_prediction)
        outputs |= {prefix + name: v for name, v in zip(STATISTIC_NAMES, statistics, strict=True)}
    is_outside = outputs["outside"] = np.any([m.find_outside_rows(matrix) for m in models], 0)
    if length := models[0].path_length:  # a line for each value
        indices, positions = np.divmod(np.arange(len(cells) * length), length)
        cells = cells.iloc[indices].reset_index(drop=True)
        outputs = {"position": positions} | outputs | {"outside": is_outside[indices]}
    csv = to_csv(append_columns(cells, outputs), header=block.is_first)
    is_imputed = np.any([model.domain.find_unknown_cells(matrix) for model in models], (0, 2))
    return OutputBlock(csv, len(matrix), int(is_outside.sum()), int(is_imputed.sum()))


def _summarize_prediction(prediction: Prediction) -> tuple[np.ndarray, ...]:
    return prediction.mean, prediction.std, *prediction.interval(0.95)
