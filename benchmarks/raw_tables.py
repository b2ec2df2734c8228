"""Real tables, given to the estimators as pandas reads them, beside default CatBoost.

    python benchmarks/raw_tables.py DIRECTORY --peer-python PYTHON

DIRECTORY has a TABLE.csv.gz for each of TABLES. A split permutes the rows that have a target,
trains on three quarters of them but at most 500, and tests on the next 2,000. A --reference file
has the columns table, seed and catboost, an RMSE.

To compare with a checkout whose estimators take only numbers, run this with its library on
PYTHONPATH and `--encode --output old.csv`, and then pass `--baseline old.csv`.
"""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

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

# Each table's target, and the columns to ignore.
TABLES: dict[str, tuple[str, Any]] = {
    "bikeshare": ("bikers", ["casual", "registered"]),
    "california_housing": ("median_house_value", []),
    "cpu": ("TDP", ["Name"]),
    "crossed_barrel": ("toughness", []),
    "hitters": ("Salary", []),
    "la_homes": ("price", ["spa"]),
    "p3ht": ("Conductivity (measured) (S/cm)", []),
    "wage": ("wage", ["logwage", "region"]),
}
# Outputs of real simulators, run only if --tables names them: a target, and the range of inputs.
SIMULATOR_TABLES: dict[str, tuple[str, Any]] = {
    "sim_cardiac_heart": ("EDV,lv", slice("PCa", "TrefLvRv")),
    "sim_climate_holden": ("SAT", slice("OHD", "PLS")),
    "sim_nervi_truss": ("deflection", slice("Span", "bc_X_position")),
}
MAX_TRAIN_ROW_COUNT, MAX_TEST_ROW_COUNT = 500, 2000
COLUMNS = [
    "table",
    "seed",
    "model",
    "rmse",
    "ratio",
    "nlpd",
    "coverage",
    "below_zero",
    "cpu_seconds",
]


def encode_columns(X: pd.DataFrame, train: np.ndarray) -> np.ndarray:
    """Encode as a study did before target encoding: 40 indicators at most, and medians."""
    features = []
    for _, cells in X.items():
        values = cells
        if not pd.api.types.is_numeric_dtype(cells):
            dates = pd.to_datetime(cells, format="%m/%d/%y", errors="coerce")
            candidates = (
                pd.to_numeric(cells.str.removesuffix("+"), errors="coerce"),
                (dates - pd.Timestamp(0)).dt.days,
            )
            values = next((each for each in candidates if each.count() == cells.count()), cells)
        if pd.api.types.is_numeric_dtype(values):
            features.append(values.fillna(values.iloc[train].median()))
        else:
            features += [values == level for level in values.iloc[train].value_counts().index[:40]]
        if values.iloc[train].isna().any():
            features.append(values.isna())
    return np.column_stack(features).astype(float)


def score_split(name: str, seed: int, arguments: Namespace) -> Iterator[dict]:
    target, columns = (TABLES | SIMULATOR_TABLES)[name]
    table = pd.read_csv(arguments.directory / f"{name}.csv.gz").dropna(subset=target)
    X = table.drop(columns=[target, *columns]) if name in TABLES else table.loc[:, columns]
    y = table[target].to_numpy(float)
    order = np.random.default_rng(seed).permutation(len(y))
    train_count = min(MAX_TRAIN_ROW_COUNT, int(0.75 * len(y)))
    train, test = order[:train_count], order[train_count:][:MAX_TEST_ROW_COUNT]
    key = {"table": name, "seed": seed}
    if arguments.reference is None:
        text_names = X.select_dtypes(exclude="number").columns
        cells = X.fillna(dict.fromkeys(text_names, "missing")).to_numpy(object)
        mean, _, seconds = run_peer(
            arguments.peer_python,
            "catboost",
            X=cells[train],
            y=y[train],
            X_test=cells[test],
            categories=X.columns.get_indexer(text_names),
        )
        peer = {"rmse": compute_rmse(mean, y[test]), "cpu_seconds": seconds}
    else:
        peer = {"rmse": get_reference_error(arguments.reference, "catboost", **key)}
    yield key | peer | {"model": "catboost", "ratio": peer["rmse"] / peer["rmse"]}
    rows = encode_columns(X, train) if arguments.encode else X.iloc
    for model in arguments.models:
        scores = score_model(model, rows[train], y[train], rows[test], y[test])
        yield key | scores | {"model": model, "ratio": scores["rmse"] / peer["rmse"]}


def print_summary(fits: pd.DataFrame, baseline: pd.DataFrame | None) -> None:
    fits = fits.set_index(["model", "table", "seed"])
    means = ["nlpd", "coverage", "below_zero", "cpu_seconds"]
    if baseline is not None:
        fits["nlpd_change"] = fits["nlpd"] - baseline.set_index(fits.index.names)["nlpd"]
        means.append("nlpd_change")
    averages = {"ratio": compute_geometric_mean} | dict.fromkeys(means, "mean")
    tables = fits.groupby(["model", "table"]).agg(averages)
    print_table(tables)
    models = tables.groupby("model")
    extremes = {"max_ratio": models["ratio"].max(), "min_coverage": models["coverage"].min()}
    print_table(models.agg(averages).assign(**extremes))


def main() -> None:
    parser = make_parser(__doc__, "catboost", seeds=[0, 1, 2])
    parser.add_argument(
        "--tables", nargs="+", choices=TABLES | SIMULATOR_TABLES, default=list(TABLES)
    )
    parser.add_argument("--encode", action="store_true", help="pass arrays, not dataframes")
    parser.add_argument("--baseline", type=pd.read_csv, help="an earlier --output, for the NLPD")
    arguments = parser.parse_args()
    use_one_thread()
    print_header(*COLUMNS)
    records = []
    for name in arguments.tables:
        for seed in arguments.seeds:
            for record in score_split(name, seed, arguments):
                records.append(record)
                print_row(*(record.get(column, "") for column in COLUMNS))
        if arguments.output:
            pd.DataFrame(records).to_csv(arguments.output, index=False)
    print_summary(pd.DataFrame(records), arguments.baseline)


if __name__ == "__main__":
    main()
