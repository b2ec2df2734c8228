#!/usr/bin/env bash
# Make project.tar.xz: a finished study with an active loop, as version 1 left it.
#   make_project.sh <export of commit cca9e1f>
# calls.txt lists each call of the simulator. The study sees library versions that no installation
# has, so that an import cannot succeed by assuming its own.
set -euo pipefail
library=$(realpath "$1")/workflow/lib
archive=$(dirname "$(realpath "$0")")/project.tar.xz
cd "$(mktemp -d)"

for name in filelock numpy scipy torch; do
    mkdir -p "site/$name-90.0.dist-info"
    printf 'Name: %s\nVersion: 90.0\n' "$name" >"site/$name-90.0.dist-info/METADATA"
done
echo 'CENTER = 13' >helper.py
echo 'OFFSET = 1' >plugin.py
echo 'scale: 25' >parameters.yaml
cat >model.py <<'END'
import json
from importlib import import_module
from pathlib import Path

import numpy as np
import yaml
from helper import CENTER

plugin = import_module("plugin")


def solve(a, b):
    with Path("calls.txt").open("a") as file:
        print(json.dumps([a, b]), file=file)
    if 16.5 < a < 17.3:
        raise ArithmeticError("no convergence")
    scale = yaml.safe_load(Path("parameters.yaml").read_text())["scale"]
    return {"bowl": (a - CENTER) ** 2 / scale + np.square(b) + plugin.OFFSET, "other": a}
END
cat >study.yaml <<'END'
name: old
problems:
  - simulator: model.py:solve
    inputs: { a: [10, 20], b: [-1, 1] }
    depends: [parameters.yaml]
    design: halton
    sizes: [21]
    target: bowl
    folds: 2
models: [gp]
seeds: [3]
active: { start: 6, batch: 2, runs: 9, test: 5, goal: minimize }
END

# The status is 1, since some runs fail.
PYTHONPATH=$library:$PWD/site python -m dklab run study.yaml --cores 1 || (($? == 1))
tar -cJf "$archive" --format=posix --owner=0 --group=0 --numeric-owner ./*.py ./*.yaml calls.txt \
    results/old results/cache/entries reports
