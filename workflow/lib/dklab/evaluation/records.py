"""The records of one fit: what it is given, and its outcome. They import only NumPy."""

from dataclasses import dataclass, field
from math import nan
from typing import Any

import numpy as np


@dataclass(frozen=True)
class EstimatorSpec:
    """An estimator class and its constructor arguments. `seed` also draws the folds."""

    import_path: str
    options: dict[str, Any]
    seed: int


@dataclass(frozen=True)
class SplitSpec:
    """One of `fold_count` requested folds.

    `size` limits the training rows for a learning curve: to the first rows if `in_order`, else to
    a random subset.
    """

    fold: int
    fold_count: int
    size: int | None = None
    in_order: bool = False


@dataclass(frozen=True)
class Metrics:
    """Scores on test rows. The `obs_` scores need a known truth, and are NaN without one."""

    rmse: float
    nlpd: float
    coverage95: float
    crps: float
    obs_nlpd: float = nan
    obs_coverage95: float = nan


@dataclass(frozen=True)
class HeldOutPredictions:
    """Predictions for test rows, with one element per row in each array.

    Attributes
    ----------
    row_indices : into the dataset
    lower, upper : the bounds of the central 95% interval
    cdf, log_density, crps : of the predictive distribution at `observed`
    """

    row_indices: np.ndarray
    observed: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    cdf: np.ndarray
    log_density: np.ndarray
    crps: np.ndarray


@dataclass(frozen=True)
class ViewPrediction:
    """A fitted surface on the points of one of `Dataset.views`."""

    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class FeatureSample:
    """Some training rows: their encoded inputs, learned features and targets."""

    inputs: np.ndarray
    features: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class FitDetails:
    """What a fitted estimator reports about itself.

    Attributes
    ----------
    summary : its `summary_`
    outlier_indices : the dataset's rows that the fit discounted as gross errors
    is_approximate : the GP used inducing points or a subset of the rows
    baseline_weight : of the baseline GP in a deep kernel's mixture; None for other models
    """

    summary: str
    outlier_indices: tuple[int, ...] = ()
    is_approximate: bool = False
    baseline_weight: float | None = None


@dataclass(frozen=True)
class FitResult:
    """One estimator on one split. `available_row_count` counts training rows before subsampling."""

    train_row_count: int
    test_row_count: int
    available_row_count: int
    metrics: Metrics
    fit_seconds: float
    details: FitDetails
    predictions: HeldOutPredictions | None = None
    views: dict[str, ViewPrediction] = field(default_factory=dict)
    feature_sample: FeatureSample | None = None


@dataclass(frozen=True)
class FinalFit:
    """The fit on all rows: the saved model's bytes, and what it reports about itself."""

    model_file: bytes
    details: FitDetails


@dataclass(frozen=True)
class FitFailure:
    error: str


@dataclass(frozen=True)
class Fit:
    """An outcome with its position in the study. `size` is None at the full training size."""

    model: str
    mode: str
    seed: int
    fold: int
    size: int | None
    outcome: FitResult | FitFailure
