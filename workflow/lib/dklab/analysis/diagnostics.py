"""Measurements of what a fitted model has learned, and of where it is unreliable."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

__all__ = [
    "FeatureCollapse",
    "compute_coverage_by_region",
    "compute_principal_features",
    "measure_feature_collapse",
]

MAX_MERGED_DISTANCE = 0.2  # in length scales; the kernel then correlates two rows above 0.95


@dataclass(frozen=True)
class FeatureCollapse:
    """One element for each pair of rows.

    Merging distant rows with equal targets is the purpose of a feature map. A merge is misleading
    when the targets differ by more than one standard deviation.
    """

    input_distances: np.ndarray
    feature_distances: np.ndarray
    is_distant: np.ndarray
    is_merged: np.ndarray
    is_misleading: np.ndarray


def compute_principal_features(features: np.ndarray) -> tuple[np.ndarray, float]:
    """The first two principal components, and the fraction of the variance along the first."""
    centered = np.column_stack([features - features.mean(0), np.zeros(len(features))])
    vectors, singular_values, _ = np.linalg.svd(centered, full_matrices=False)
    variances = singular_values**2
    return vectors[:, :2] * singular_values[:2], float(variances[0] / (variances.sum() or np.inf))


def measure_feature_collapse(
    inputs: np.ndarray, features: np.ndarray, y: np.ndarray
) -> FeatureCollapse:
    input_distances = pdist(inputs / np.where(inputs.std(0) > 0, inputs.std(0), 1))
    feature_distances = pdist(features)
    is_distant = input_distances >= np.median(input_distances)
    is_merged = is_distant & (feature_distances < MAX_MERGED_DISTANCE)
    is_misleading = is_merged & (pdist(y[:, None]) > y.std())
    return FeatureCollapse(input_distances, feature_distances, is_distant, is_merged, is_misleading)


def compute_coverage_by_region(
    values: np.ndarray, is_covered: np.ndarray, region_count: int = 4
) -> list[tuple[float, float, float]]:
    """Partition the rows at quantiles of `values`; return each region's bounds and coverage."""
    is_present = ~np.isnan(values)
    values, is_covered = values[is_present], is_covered[is_present]
    if not is_present.any():
        return []
    boundaries = np.quantile(values, np.arange(1, region_count) / region_count)
    regions = np.searchsorted(boundaries, values)
    masks = [regions == index for index in np.unique(regions)]
    return [(values[mask].min(), values[mask].max(), is_covered[mask].mean()) for mask in masks]
