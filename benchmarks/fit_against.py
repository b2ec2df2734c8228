"""A `standard` fit's CPU time on one thread, against a second checkout:

python benchmarks/fit_against.py CHECKOUT
"""

import json
import sys
from pathlib import Path

import numpy as np

from checkouts import open_checkouts
from predict import make_table
from suite import score_model
from timing import print_header, print_row, use_one_thread

CASES = [
    ("warped", 100),
    ("friedman", 150),
    ("regimes", 250),
    ("warped", 500),
    ("friedman", 1000),
    ("regimes", 2000),
    ("warped", 5000),
]
SEED, RESULT_NAME = 20, "scores.json"


def measure_fit(function: str, row_count: int) -> None:
    """Runs under either checkout, in its working directory."""
    use_one_thread()
    test_data = make_table(function, 2000, SEED + 2)
    score_model("gp", *make_table(function, 20, SEED), *test_data)  # loads code
    scores = score_model("deep_kernel", *make_table(function, row_count, SEED), *test_data)
    Path(RESULT_NAME).write_text(json.dumps(scores))


def main() -> None:
    checkouts, changes = open_checkouts(Path(sys.argv[1])), []
    print_header("function", "rows", "seconds", "speed-up", "RMSE ratio", "NLPD change")
    for function, row_count in CASES:
        code = (
            f"import sys; sys.path.append({str(Path(__file__).resolve().parent)!r}); "
            f"from fit_against import measure_fit; measure_fit({function!r}, {row_count})"
        )
        for checkout in checkouts:
            checkout.run_python("-c", code)
        new, old = (json.loads((each.directory / RESULT_NAME).read_text()) for each in checkouts)
        ratios = old["cpu_seconds"] / new["cpu_seconds"], new["rmse"] / old["rmse"]
        changes.append([*np.log(ratios), new["nlpd"] - old["nlpd"]])
        print_row(function, row_count, new["cpu_seconds"], *ratios, changes[-1][-1])
    *log_ratios, nlpd_change = np.mean(changes, 0)
    print_row("mean", "", "", *np.exp(log_ratios), nlpd_change)


if __name__ == "__main__":
    main()
