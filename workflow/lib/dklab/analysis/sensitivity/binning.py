"""Grouping rows by the value of one input."""

import numpy as np

__all__ = ["assign_bins"]


def assign_bins(values: np.ndarray, is_category: bool, bin_count: int) -> np.ndarray:
    """Return each row's bin, counted from 0 in the order of the values.

    Bins are about equally full. Missing values get the last one, and each category or each of up
    to `bin_count` distinct numbers gets its own.
    """
    is_missing = np.isnan(values)
    _, _, bins, counts = np.unique_all(values[~is_missing])
    if not is_category and len(counts) > bin_count:
        midranks = (counts.cumsum() - counts / 2) / counts.sum()
        bins = np.unique_inverse((bin_count * midranks).astype(int)).inverse_indices[bins]
    result = np.full(len(values), bins.max(initial=-1) + 1)
    result[~is_missing] = bins
    return result
