"""The speed and accuracy of exports in onnxruntime, against GPyTorch's `fast_pred_var`:

    python benchmarks/export.py ONNXRUNTIME_PYTHON [--cache DIR]

The models are those of predict.py, whose cache holds them under DIR/current. Times are CPU time on
one thread, for the mean and the sd.
"""

import argparse
import json
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gpytorch
import numpy as np

from peers import fit_gpytorch_dkl
from predict import CASES, load_model, make_table, measure_cpu_seconds
from timing import print_header, print_row, use_one_thread

ROW_COUNT, MAX_GPYTORCH_ROW_COUNT = 2000, 1500  # more training rows would only slow GPyTorch
RUNTIME_PROGRAM = """
import json, sys, timeit, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
inputs = {"X": numpy.array(json.load(sys.stdin))}
run = lambda: session.run(None, inputs)[0]
seconds = numpy.median(timeit.repeat(run, timer=time.process_time, number=1))
print(json.dumps([run().tolist(), seconds]))
"""


def measure_case(index: int, python: str, cache: Path, path: Path) -> list[float]:
    function, train_count, _ = CASES[index]
    model, (X, y) = load_model(index, cache), make_table(function, ROW_COUNT, 30)
    training = make_table(function, min(train_count, MAX_GPYTORCH_ROW_COUNT), 10)
    peer = fit_gpytorch_dkl(*training, seed=0, steps=0)  # its speed does not depend on training
    with gpytorch.settings.fast_pred_var():  # small batches are its fastest
        batches = np.array_split(X, ROW_COUNT // 250)
        peer_seconds = measure_cpu_seconds(lambda: list(map(peer, batches)), 5)
    training_seconds = measure_cpu_seconds(partial(model.export, path, distill=True))
    command = [python, "-c", RUNTIME_PROGRAM, str(path)]
    mean, seconds = json.loads(
        subprocess.check_output(command, input=json.dumps(X.tolist()).encode())
    )
    errors = [np.sqrt(np.mean((each - y) ** 2)) for each in (np.array(mean), model.predict(X))]
    return [
        seconds / ROW_COUNT * 1e6,
        peer_seconds / seconds,
        errors[0] / errors[1],
        training_seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has onnxruntime")
    parser.add_argument("--cache", type=Path)
    arguments, rows = parser.parse_args(), []
    use_one_thread()
    print_header("model", "µs a row", "speed-up", "RMSE ratio", "distillation, s")
    with TemporaryDirectory() as temporary:
        cache, path = arguments.cache or Path(temporary), Path(temporary, "model.onnx")
        for index, (function, train_count, _) in enumerate(CASES):
            rows.append(measure_case(index, arguments.python, cache / "current", path))
            print_row(f"{function}, {train_count:,} rows", *(f"{value:.3f}" for value in rows[-1]))
    print_row("geometric mean", *(f"{value:.3f}" for value in np.exp(np.log(rows).mean(0))))


if __name__ == "__main__":
    main()
