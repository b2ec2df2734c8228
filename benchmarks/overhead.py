"""Measure what the workflow costs beyond its fits, and how long it takes to do nothing."""

import shutil

from checkouts import Checkout, Usage, make_parser, open_checkouts
from timing import print_header, print_row

# `make_dataset` was `dataset` in version 0.1, which --against may name.
BARE_LOOP = """
import os; os.environ["OMP_NUM_THREADS"] = "1"
import sys
from dklab import GPRegressor
from dklab.problems.friedman1 import PROBLEM
make_dataset = getattr(PROBLEM, "make_dataset", None) or PROBLEM.dataset
for seed in range(int(sys.argv[1])):
    data = make_dataset(seed)
    model = GPRegressor(random_state=seed).fit(data.X[:150], data.y[:150])
    model.predict_distribution(data.X[150:]).log_prob(data.y[150:])
"""


def run_study(checkout: Checkout, problem: str, model: str, seeds: int, cores: int = 2) -> Usage:
    settings = f"problems=[{problem}]", f"models=[{model}]", f"seeds={seeds}"
    return checkout.run_dklab("run", "--cores", str(cores), "--config", *settings)


def measure_overhead(checkout: Checkout, fit_count: int, cached_counts: list[int]) -> None:
    print_header(f"measure, in {checkout.path.name}", "seconds", "ratio")
    print_row("`dklab --help`", checkout.run_dklab("--help").wall_seconds, "")
    bare_seconds = checkout.run_python("-c", BARE_LOOP, str(fit_count)).cpu_seconds
    print_row(f"{fit_count:,} fits in a bare loop, CPU", bare_seconds, "")
    parallel = run_study(checkout, "friedman1", "gp", fit_count)
    print_row(
        "the same as a study on 2 cores, CPU",
        parallel.cpu_seconds,
        parallel.cpu_seconds / bare_seconds,
    )
    shutil.rmtree(checkout.directory / "results")
    serial = run_study(checkout, "friedman1", "gp", fit_count, cores=1)
    print_row("on 1 core, wall", serial.wall_seconds, "")
    print_row(
        "on 2 cores, wall", parallel.wall_seconds, serial.wall_seconds / parallel.wall_seconds
    )
    for count in cached_counts:
        run_study(checkout, "warmup", "rbf_gp", count)
        seconds = run_study(checkout, "warmup", "rbf_gp", count).wall_seconds
        print_row(f"nothing to do, {count:,} fits cached", seconds, "")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--fits", type=int, default=1000)
    parser.add_argument("--cached", type=int, nargs="*", default=[2500, 10_000], metavar="COUNT")
    arguments = parser.parse_args()
    for checkout in open_checkouts(arguments.against):
        measure_overhead(checkout, arguments.fits, arguments.cached)


if __name__ == "__main__":
    main()
