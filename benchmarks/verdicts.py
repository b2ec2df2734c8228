"""How often the verdict is `helps`: python benchmarks/verdicts.py MODE TABLES PROBLEM [...]

Each table is 120 fresh rows of a built-in problem, compared as `dklab compare` would by default.
"""

import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import yaml

from dklab.problems.registry import get_import_path
from timing import print_header, print_row

ROW_COUNT, FIRST_SEED = 120, 1000
OUTPUT_DIRECTORY = Path("results", "verdicts")

if __name__ == "__main__":
    mode, table_count, *names = sys.argv[1:]
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    problems = []
    for name in names:
        for seed in range(FIRST_SEED, FIRST_SEED + int(table_count)):
            data, path = (
                resolve_name(get_import_path(name)).make_dataset(seed),
                OUTPUT_DIRECTORY / f"{name}-{seed}.csv",
            )
            table = pd.DataFrame(data.X[-ROW_COUNT:]).add_prefix("x").assign(y=data.y[-ROW_COUNT:])
            table.to_csv(path, index=False)
            problems.append({"table": str(path), "target": "y", "sizes": [], "refit": False})
    study = {"name": OUTPUT_DIRECTORY.name, "problems": problems, "models": ["gp", "deep_kernel"]}
    (OUTPUT_DIRECTORY / "study.yaml").write_text(
        yaml.safe_dump(study | {"modes": [mode], "seeds": 2})
    )
    command = [sys.executable, "-m", "dklab", "run", str(OUTPUT_DIRECTORY / "study.yaml")]
    subprocess.run(command, check=True, stdout=sys.stderr)

    verdicts, kinds = (
        pd.read_csv(OUTPUT_DIRECTORY / "verdicts.csv"),
        ("helps", "no clear difference", "hurts"),
    )
    print_header("problem", "tables", *kinds, "median RMSE ratio")
    for name, part in verdicts.groupby(verdicts["problem"].str.rpartition("-")[0], sort=False):
        counts = ((part["verdict"] == kind).sum() for kind in kinds)
        print_row(name, len(part), *counts, part["rmse_ratio"].median())
