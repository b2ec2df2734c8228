"""Time, memory and error as rows grow: python benchmarks/scaling.py EFFORT ROWS [ROWS ...]"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor

from dklab import DeepKernelRegressor
from dklab.evaluation.metrics import compute_metrics
from timing import make_warped_table, print_header, print_row, time_call, use_one_thread


def measure_case(effort: str, rows: int) -> None:
    use_one_thread()
    X, y = make_warped_table(rows)
    model, seconds = time_call(DeepKernelRegressor(effort).fit, X, y)
    X_test, y_test = make_warped_table(10_000, seed=1)
    scores = compute_metrics(model.predict_distribution(X_test), y_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print_row(
        f"{rows:,}",
        seconds,
        peak,
        (X.nbytes + y.nbytes) / 2**20,
        scores.rmse,
        scores.coverage95,
    )


if __name__ == "__main__":
    print_header("rows", "seconds", "peak MB", "data MB", "RMSE", "coverage")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # so that each peak is its own
        for rows in sys.argv[2:]:
            pool.submit(measure_case, sys.argv[1], int(rows)).result()
