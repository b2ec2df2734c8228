"""Columns of ranges such as "2.3 to 2.9", which are read as their midpoints."""

import numpy as np
import pandas as pd

from dklab.io.cells import extract_groups, get_text, reject_cells

__all__ = ["is_range_column", "parse_ranges"]

NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"
# A hyphen needs spaces around it: without them it also joins the parts of codes and dates.
RANGE = rf"(?P<low>{NUMBER})(?:(?: +to +| +- +| *– *)(?P<high>{NUMBER}))?"
MIN_DISTINCT_COUNT = 20  # fewer ranges, such as age bands, are categories
MIN_RANGE_SHARE = 0.05  # fewer are stray cells in a column of numbers


def is_range_column(cells: pd.Series, sample: pd.Series) -> bool:
    """Whether all `cells` are numbers or ascending ranges; `sample` is a subset to test first."""
    text = get_text(sample)
    if not len(text) or text.str.contains(" to | - |–").mean() < MIN_RANGE_SHARE:
        return False
    text = get_text(cells)
    return text.nunique() > MIN_DISTINCT_COUNT and len(_compute_midpoints(text)) == len(text)


def parse_ranges(cells: pd.Series) -> np.ndarray:
    text = get_text(cells)
    midpoints = _compute_midpoints(text)
    reject_cells(text.drop(midpoints.index), "is neither a number nor a range such as '2 to 3'.")
    return midpoints.reindex(cells.index).to_numpy(float)


def _compute_midpoints(text: pd.Series) -> pd.Series:
    groups = extract_groups(text, RANGE)
    low = groups["low"].astype(float)
    high = groups["high"].where(groups["high"] != "", groups["low"]).astype(float)
    return ((low + high) / 2)[low <= high]
