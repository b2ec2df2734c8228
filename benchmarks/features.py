"""Time each feature through Python, the command line and Snakemake, in CPU seconds.

Each size has a table with skewed, discrete, dependent and partly missing inputs, on which nothing
was tuned. Python's times exclude imports; the others are whole processes with their descendants.
With --studies, time the default study twice and `compare` on all cores instead.
"""

import json
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from checkouts import Checkout, make_parser, open_checkouts
from dklab import (
    DeepKernelRegressor,
    GPRegressor,
    calibrate_parameters,
    compute_sobol_indices,
    load,
)
from timing import make_warped_table, print_header, print_row, use_one_thread

INTERFACES = "Python", "command", "snakemake"
PREDICTED_ROW_FACTOR = 10  # `predict` gets this many times the table's rows
OBSERVED = "target,value,std\ny,{},0.1\n"
MODEL_PATH = "m.safetensors"
COMMANDS = {
    "fit": f"fit table.csv --target y --model {{model}} --output {MODEL_PATH}",
    "load, and predict a row": f"predict {MODEL_PATH} row.csv",
    "predict": f"predict {MODEL_PATH} new.csv --output predicted.csv",
    "suggest 10": f"suggest {MODEL_PATH} --count 10",
    "sensitivity": f"sensitivity {MODEL_PATH}",
    "calibrate": f"calibrate {MODEL_PATH} --observed observed.csv",
    "export": f"export {MODEL_PATH} --output m.onnx",
    "distill": f"export {MODEL_PATH} --output m.onnx --distill",
}
RULES = {
    "fit": "fit_on_all_rows",
    "sensitivity": "sensitivity",
    "calibrate": "calibrate",
    "figures": "figures",
    "report": "render_report",
}

type Timings = dict[str, float]


def make_raw_table(row_count: int, input_count: int) -> pd.DataFrame:
    """The inputs after the first six are irrelevant."""
    rng = np.random.default_rng(row_count)
    size, region = rng.lognormal(0, 0.7, row_count), rng.integers(5, size=row_count)
    rate, age = rng.uniform(0, 1, row_count), rng.poisson(6, row_count)
    y = np.log1p(size) * (1 + (rate > 0.6)) + np.sin(age / 2 + region) / 2
    columns = {
        "size": size,
        "staff": rng.poisson(4 * size),
        "rate": rate,
        "age": age,
        "region": np.array(["North", "East", "South", "West", "Central"])[region],
        "score": np.where(rng.random(row_count) < 0.02, np.nan, rng.normal(size=row_count)),
    }
    columns |= {f"x{i}": rng.normal(size=row_count) for i in range(len(columns), input_count)}
    return pd.DataFrame(columns).assign(y=y + rng.normal(0, 0.1, row_count)).round(5)


def write_inputs(directory: Path, row_count: int, input_count: int) -> None:
    for name, count in (("table", row_count), ("new", PREDICTED_ROW_FACTOR * row_count)):
        make_raw_table(count, input_count).to_csv(directory / f"{name}.csv", index=False)
    pd.read_csv(directory / "new.csv", nrows=1).to_csv(directory / "row.csv", index=False)
    (directory / "observed.csv").write_text(OBSERVED.format(1.5))


def measure_library(model_name: str) -> None:
    """Write timings.json. This runs in a checkout's own process and working directory."""
    for module in ("onnxscript", "torch._dynamo"):
        import_module(module)
    use_one_thread()
    X, new_rows = pd.read_csv("table.csv"), pd.read_csv("new.csv")
    y, model = X.pop("y"), load(MODEL_PATH)
    estimator = {"gp": GPRegressor, "deep_kernel": DeepKernelRegressor}[model_name](warm_start=True)
    features: dict[str, Callable[[], Any]] = {
        "fit": lambda: estimator.fit(X, y),
        "`update_targets`": lambda: estimator.update_targets(y + X["rate"]),
        "warm start": lambda: estimator.fit(X, y + X["rate"]),
        "load, and predict a row": lambda: load(MODEL_PATH).predict(X[:1], return_std=True),
        "predict": lambda: model.predict(new_rows, return_std=True),
        "suggest 10": lambda: model.suggest(10),
        "sensitivity": lambda: compute_sobol_indices(model),
        "calibrate": lambda: str(calibrate_parameters(model, "observed.csv")),
        "export": lambda: model.export("m.onnx"),
        "distill": lambda: model.export("m.onnx", distill=True),
    }
    timings = {}
    for feature, run_feature in features.items():
        start = time.process_time()
        run_feature()
        timings[feature] = time.process_time() - start
    Path("timings.json").write_text(json.dumps(timings))


def time_library(checkout: Checkout, model_name: str) -> Timings:
    program = (
        f"import sys; sys.path.append({str(Path(__file__).resolve().parent)!r}); "
        f"import features; features.measure_library({model_name!r})"
    )
    checkout.run_python("-c", program)
    return json.loads((checkout.directory / "timings.json").read_text())


def time_commands(checkout: Checkout, model_name: str) -> Timings:
    return {
        feature: checkout.run_dklab(*command.format(model=model_name).split()).cpu_seconds
        for feature, command in COMMANDS.items()
    }


def time_workflow(checkout: Checkout, model_name: str) -> Timings:
    def run_snakemake(*arguments: str, title: str = "First") -> float:
        problem = {"table": "table.csv", "target": "y", "observed": "observed.csv", "sizes": []}
        study: dict[str, Any] = {"title": title, "problems": [problem], "models": [model_name]}
        study |= {"modes": ["teaching"], "seeds": 1, "folds": 2}
        (checkout.directory / "study.yaml").write_text(json.dumps(study))
        return checkout.run_python(
            *("-m", "snakemake", "--snakefile", str(checkout.path / "Snakefile"), "--cores", "1"),
            *("--configfile", "study.yaml", *arguments),
        ).cpu_seconds

    timings = {"a study of 2 folds": run_snakemake(), "rerun, nothing to do": run_snakemake()}
    timings["rerun, a new title"] = run_snakemake(title="Second")
    (checkout.directory / "observed.csv").write_text(OBSERVED.format(1.2))
    timings["rerun, a new observed value"] = run_snakemake(title="Second")
    for feature, rule in reversed(RULES.items()):  # so that no rule's inputs are out of date
        timings[feature] = run_snakemake("--forcerun", rule, "--until", rule, title="Second")
    return timings


def print_features(path: Path, shapes: list[tuple[int, int]], model_name: str) -> None:
    columns = {}
    for row_count, input_count in shapes:
        checkout = Checkout(path)
        write_inputs(checkout.directory, row_count, input_count)
        commands = time_commands(checkout, model_name)  # first, since it saves the model
        timings = time_library(checkout, model_name), commands, time_workflow(checkout, model_name)
        for interface, column in zip(INTERFACES, timings, strict=True):
            columns[f"{row_count:,} × {input_count}: {interface}"] = column
    print_header("feature", *columns)
    for feature in dict.fromkeys(feature for column in columns.values() for feature in column):
        print_row(feature, *(column.get(feature, "") for column in columns.values()))


def print_studies(checkouts: list[Checkout], row_counts: list[int]) -> None:
    def time_command(*arguments: str) -> None:
        usages = [checkout.run_dklab(*arguments) for checkout in checkouts]
        print_row(f"`dklab {' '.join(arguments)}`", *(value for usage in usages for value in usage))

    columns = ["seconds", "CPU seconds", "largest process, MB"]
    print_header(
        "command", *columns, *(f"other: {name}" for _ in checkouts[1:] for name in columns)
    )
    for _ in range(2):
        time_command("run")
    for row_count in row_counts:
        X, y = make_warped_table(row_count, seed=row_count)
        table = pd.DataFrame(X).add_prefix("x").assign(y=y).round(6)
        for checkout in checkouts:
            table.to_csv(checkout.directory / f"{row_count}.csv", index=False)
        time_command("compare", f"{row_count}.csv", "--target", "y")


def parse_shape(text: str) -> tuple[int, int]:
    row_count, input_count = map(int, text.split("x"))
    return row_count, max(input_count, 6)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "shapes", type=parse_shape, nargs="*", default=[(100, 6), (5000, 20)], metavar="ROWSxINPUTS"
    )
    parser.add_argument("--model", choices=["gp", "deep_kernel"], default="gp")
    parser.add_argument("--studies", type=int, nargs="*", metavar="ROWS")
    arguments = parser.parse_args()
    checkouts = open_checkouts(arguments.against)
    if arguments.studies is not None:
        print_studies(checkouts, arguments.studies)
        return
    for checkout in checkouts:
        print_features(checkout.path, arguments.shapes, arguments.model)


if __name__ == "__main__":
    main()
