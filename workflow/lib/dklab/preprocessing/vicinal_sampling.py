"""Synthetic rows that resemble the training rows, for comparing or distilling models."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

__all__ = ["find_binary_columns", "sample_vicinal_rows"]

NEIGHBOR_COUNT = 16
OVERSHOOT = 0.3  # of the segment between two rows


def find_binary_columns(rows: np.ndarray) -> np.ndarray:
    return ((rows == rows.min(0)) | (rows == rows.max(0))).all(0)


def sample_vicinal_rows(
    rows: np.ndarray,
    is_discrete: np.ndarray,
    count: int,
    rng: np.random.Generator,
    scales: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Draw each row from the enlarged box between a training row and one of its neighbors.

    The discrete columns all come from one of the two, so that indicators stay consistent.
    `scales` (count, 1) shrink each box towards its training row.
    """
    low, high = rows.min(0), rows.max(0)
    scaled = (rows - low) / np.where(high > low, high - low, 1)
    anchors, positions = np.unique_inverse(rng.integers(len(rows), size=count))
    search = NearestNeighbors(n_neighbors=min(NEIGHBOR_COUNT + 1, len(rows)), algorithm="brute")
    neighbors = search.fit(scaled).kneighbors(scaled[anchors], return_distance=False)
    ranks = rng.integers(min(1, len(rows) - 1), neighbors.shape[1], size=count)
    start, end = rows[anchors[positions]], rows[neighbors[positions, ranks]]
    shares = rng.uniform(-OVERSHOOT, 1 + OVERSHOOT, start.shape) * scales
    shares[:, is_discrete] = rng.integers(2, size=(count, 1))
    return (start + shares * (end - start)).clip(low, high)
