"""Print the moments of a synthetic panel, with their standard errors and correlations."""

import sys

import pandas as pd
from model import compute_moments, draw_shocks, simulate_panel

ECONOMY_COUNT = 40


def make_observed(beta, rho, seed):
    panel = simulate_panel(beta, rho, draw_shocks(ECONOMY_COUNT, seed))
    moments = pd.DataFrame(compute_moments(*panel))
    table = pd.DataFrame({"value": moments.mean(), "std": moments.sem()}).join(moments.corr())
    return table.rename_axis("target")


if __name__ == "__main__":
    make_observed(beta=0.96, rho=0.85, seed=1).to_csv(sys.stdout, float_format="%.6g")
