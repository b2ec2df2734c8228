"""CPU time and peak memory of `load_table` on a generated CSV file.

Usage: python benchmarks/reader.py FILE [ROW_COUNT] [COLUMN_COUNT]. A first run writes FILE, and
later runs read it, so that another checkout can be measured on the same bytes.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dklab.io.table_loader import load_table

CHUNK_ROW_COUNT = 20_000


def write_table(path: Path, row_count: int = 2_000_000, column_count: int = 20) -> None:
    """Write floats with six decimals, one category column and a target."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, row_count, CHUNK_ROW_COUNT):
            size = min(CHUNK_ROW_COUNT, row_count - start)
            X = rng.normal(size=(column_count - 2, size)).round(6)
            columns: dict[str, np.ndarray] = {f"x{index}": values for index, values in enumerate(X)}
            columns["region"] = rng.choice(["north", "south", "east", "west"], size)
            columns["y"] = (np.sin(X[0]) + X[1]).round(6)
            options = pyarrow.csv.WriteOptions(include_header=start == 0, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def main() -> None:
    path = Path(sys.argv[1])
    if not path.exists():
        write_table(path, *map(int, sys.argv[2:]))
    start = time.process_time()
    data = load_table(path, {"target": "y"})
    seconds = time.process_time() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{len(data.y):,} rows, {len(data.columns)} inputs: {seconds:.1f} CPU s, {gigabytes:.1f} GB"
    )


if __name__ == "__main__":
    main()
