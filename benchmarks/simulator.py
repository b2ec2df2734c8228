"""What dklab adds to a simulator's run: the worker process, the lock and the store."""

import os
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from dklab.simulation.runner import SimulatorRunner
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.store import compute_fingerprint

RUN_COUNT = 2000
PROBLEM = {"simulator": "model.py:solve", "inputs": {"a": [0, 1], "b": [0, 1]}, "sizes": [20]}


def measure_overhead() -> None:
    Path("model.py").write_text("import numpy\ndef solve(a, b):\n    return a * b\n")
    spec = SimulatorSpec.from_config(PROBLEM)
    points = spec.design.make_points(spec.space, range(RUN_COUNT))
    for label in ("new run", "stored run"):
        start, cpu_start = time.perf_counter(), sum(os.times()[:4])
        with SimulatorRunner(spec, "runs") as runner:
            runner.run_points(points)
        wall_seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[:4]) - cpu_start
        print(
            f"{label}: {1000 * wall_seconds / RUN_COUNT:.2f} ms, "
            f"{1000 * cpu_seconds / RUN_COUNT:.2f} ms of CPU, with the worker's start"
        )
    start = time.perf_counter()
    compute_fingerprint(spec, "runs")
    print(f"fingerprint: {1000 * (time.perf_counter() - start):.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        measure_overhead()
