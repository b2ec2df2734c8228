"""The accuracy tables of the docs: python benchmarks/accuracy.py results/NAME/metrics.csv [TABLES]

Given the directory of the tables, this shows means over folds and the NLPD of y divided by its sd,
as papers on large tables do. Otherwise it shows medians.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from timing import print_header, print_row

if __name__ == "__main__":
    print_header(
        "problem", "mode", "repeats", "RMSE", "gp's", "ratio", "NLPD", "gp's", "coverage", "seconds"
    )
    for (problem, mode), fits in pd.read_csv(sys.argv[1]).groupby(["problem", "mode"], sort=False):
        average = "median"
        if sys.argv[2:]:
            average = "mean"
            fits["nlpd"] -= np.log(pd.read_csv(Path(sys.argv[2], f"{problem}.csv.gz"))["y"].std())
        deep_kernel_fits = fits[fits["model"] == "deep_kernel"]
        averages = (
            fits.groupby("model")[["rmse", "nlpd"]].agg(average).reindex(["deep_kernel", "gp"])
        )
        candidate_rmse, baseline_rmse = averages["rmse"]
        coverage = np.average(deep_kernel_fits["coverage95"], weights=deep_kernel_fits["n_test"])
        print_row(
            problem,
            mode,
            len(deep_kernel_fits),
            candidate_rmse,
            baseline_rmse,
            f"{candidate_rmse / baseline_rmse:.2f}",
            *averages["nlpd"],
            f"{coverage:.1%}",
            deep_kernel_fits["fit_seconds"].median(),
        )
