"""Tests that find what a fitted GP has missed: an input, or a short length scale."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtrc

__all__ = ["find_dependent_inputs", "find_short_length_scale"]

FALSE_DISCOVERY_COUNT = 0.1  # expected, for each kind of test
BIN_COUNT = 6
MAX_JOINT_INPUT_COUNT = 6
MIN_NEIGHBOR_CORRELATION, MIN_NEIGHBOR_Z_SCORE = 0.2, 6.0


def find_dependent_inputs(x: np.ndarray, residuals: np.ndarray) -> list[int]:
    """Return the inputs on which the residuals depend, alone or in a product, strongest first."""
    row_count, input_count = x.shape
    residuals = (residuals - residuals.mean()) / (residuals.std() or 1)
    edges = np.quantile(x, np.arange(1, BIN_COUNT) / BIN_COUNT, axis=0)
    bins = (x > edges[:, None]).sum(0) + BIN_COUNT * np.arange(input_count)
    counts, sums = (
        np.bincount(bins.ravel(), weights, BIN_COUNT * input_count).reshape(input_count, -1)
        for weights in (None, np.repeat(residuals, input_count))
    )
    binned = chdtrc((counts > 0).sum(1).clip(2) - 1, (sums**2 / counts.clip(1)).sum(1))
    linear = chdtrc(1, (residuals @ x) ** 2 / row_count)
    # The sandwich variance keeps a heavy-tailed pair of columns from passing by chance.
    weighted = x * residuals[:, None]
    squared_z = (weighted.T @ x) ** 2 / (np.square(weighted).T @ np.square(x) + 1e-12)
    paired = chdtrc(1, squared_z.max(1)) * input_count
    expected_counts = np.min([binned, linear, paired], axis=0) * input_count
    order = np.argsort(expected_counts, kind="stable")
    return order[expected_counts[order] < FALSE_DISCOVERY_COUNT].tolist()


def find_short_length_scale(
    x: np.ndarray, residuals: np.ndarray, inputs: list[int]
) -> tuple[list[int], float] | None:
    """Look for correlation between the residuals of nearest neighbors, along each of `inputs` and
    along all. Return the inputs where it is strongest, and the distance between neighbors."""
    directions = [[index] for index in inputs]
    if 1 < len(inputs) <= MAX_JOINT_INPUT_COUNT:
        directions.append(inputs)
    residuals = (residuals - residuals.mean()) / (residuals.std() or 1)
    # Neighbors are often mutual, which doubles the variance of their mean product.
    threshold = max(MIN_NEIGHBOR_CORRELATION, MIN_NEIGHBOR_Z_SCORE / np.sqrt(len(x)))
    result = None
    for direction in directions:
        distances, neighbors = KDTree(x[:, direction]).query(x[:, direction], k=2)
        is_distinct = distances[:, 1] > 0
        correlation = np.mean(residuals * residuals[neighbors[:, 1]] * is_distinct)
        if correlation > threshold:
            threshold, result = correlation, (direction, float(distances[is_distinct, 1].mean()))
    return result
