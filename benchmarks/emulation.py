"""Emulation of the duqling suite's noise-free functions, beside egobox on one thread.

    python benchmarks/emulation.py DIRECTORY --peer-python PYTHON

DIRECTORY has a FUNCTION.npz for each function, with designs X_<rows>_<seed>, their
y_<rows>_<seed>, and X_test and y_test. The error is RMSE / sd(y_test). The score is the geometric
mean of its ratio to egobox's, with each ratio clipped to [0.1, 10]. A --reference file has the
columns function, row_count, seed and egobox; designs that it lacks are left out of the score.
"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from peer_process import run_peer
from suite import (
    compute_geometric_mean,
    compute_rmse,
    get_reference_error,
    make_parser,
    print_table,
    score_model,
)
from timing import print_header, print_row, use_one_thread

COLUMNS = ["function", "seed", "model", "error", "ratio", "coverage", "cpu_seconds"]


def score_design(path: Path, seed: int, arguments: Namespace) -> Iterator[dict]:
    with np.load(path) as file:
        X, y = (file[f"{name}_{arguments.rows}_{seed}"] for name in "Xy")
        X_test, y_test = file["X_test"], file["y_test"]
    key = {"function": path.stem, "row_count": arguments.rows, "seed": seed}
    if arguments.reference is None:
        mean, std, seconds = run_peer(
            arguments.peer_python, "egobox", X=X, y=y, X_test=X_test, seed=seed
        )
        peer = {
            "error": compute_rmse(mean, y_test) / y_test.std(),
            "coverage": np.mean(np.abs(mean - y_test) <= 1.96 * std),
            "cpu_seconds": seconds,
        }
    else:
        peer = {"error": get_reference_error(arguments.reference, "egobox", **key)}
    yield key | peer | {"model": "egobox", "ratio": peer["error"] / peer["error"]}
    for name in arguments.models:
        scores = score_model(name, X, y, X_test, y_test)
        error = scores["rmse"] / y_test.std()
        yield key | scores | {"model": name, "error": error, "ratio": error / peer["error"]}


def summarize_fits(fits: pd.DataFrame) -> pd.DataFrame:
    by_model = fits.assign(clipped=fits["ratio"].clip(0.1, 10)).groupby("model", sort=False)
    coverages = fits.groupby(["model", "function"])["coverage"].mean().groupby("model")
    return by_model.agg(
        score=("clipped", compute_geometric_mean),
        scored_designs=("clipped", "count"),
        cpu_seconds=("cpu_seconds", "mean"),
    ).assign(min_coverage=coverages.min(), max_coverage=coverages.max())


def main() -> None:
    parser = make_parser(__doc__, "egobox", seeds=[0, 1])
    parser.add_argument("--rows", type=int, default=100, help="of a design")
    parser.add_argument("--functions", nargs="+", help="default: all in the directory")
    arguments = parser.parse_args()
    names = arguments.functions or sorted(path.stem for path in arguments.directory.glob("*.npz"))
    if not names:
        parser.error(f"{arguments.directory} has no .npz files.")
    use_one_thread()
    print_header(*COLUMNS)
    records = []
    for name in names:
        for seed in arguments.seeds:
            for record in score_design(arguments.directory / f"{name}.npz", seed, arguments):
                records.append(record)
                print_row(*(record.get(column, "") for column in COLUMNS))
        if arguments.output:
            pd.DataFrame(records).to_csv(arguments.output, index=False)
    print_table(summarize_fits(pd.DataFrame(records)))


if __name__ == "__main__":
    main()
