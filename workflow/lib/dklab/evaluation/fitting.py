"""One estimator on one split: fitted on the training rows alone, and scored on the test rows."""

import time
from dataclasses import dataclass
from inspect import signature
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dklab.data.dataset import Dataset
from dklab.data.splits import split_rows, subsample_rows
from dklab.estimators.prediction import Prediction
from dklab.estimators.table_adapter import TableAdapter
from dklab.evaluation.metrics import compute_metrics
from dklab.evaluation.records import (
    EstimatorSpec,
    FeatureSample,
    FitDetails,
    FitResult,
    HeldOutPredictions,
    Metrics,
    SplitSpec,
    ViewPrediction,
)
from dklab.io.columns import ConvertedTable
from dklab.preprocessing.applicability_domain import ApplicabilityDomain
from dklab.preprocessing.encoder import Encoder
lazy from dklab.estimators.low_rank import LowRankRegressor

__all__ = [
    "MAX_SAMPLE_ROW_COUNT",
    "FittedEstimator",
    "fit_and_score",
    "fit_estimator",
    "make_held_out_predictions",
]

MAX_SAMPLE_ROW_COUNT = 400  # for diagnostics
LABEL_PARAMETERS = {"group": "groups", "time": "times"}  # scheme: parameter of `fit`


@dataclass(frozen=True)
class FittedEstimator:
    """dklab's estimators take a table. Other models take the features of `adapter`."""

    model: Any
    adapter: TableAdapter
    seconds: float
    details: FitDetails

    def predict_distribution(self, matrix: np.ndarray) -> Any:
        if _is_table_estimator(self.model):
            return self.model.predict_distribution(ConvertedTable(matrix, self.adapter.columns))
        return self.adapter.predict_distribution(matrix, self.model.predict_distribution)

    def compute_features(self, matrix: np.ndarray) -> np.ndarray:
        if _is_table_estimator(self.model):
            return self.model.transform(ConvertedTable(matrix, self.adapter.columns))
        return self.adapter.compute_average(matrix, self.model.transform)


def _is_table_estimator(model: Any) -> bool:
    # Importing the base class would make other models' fits depend on the GP code, and on torch.
    return getattr(model, "accepts_tables", False)


def fit_estimator(data: Dataset, estimator: EstimatorSpec, indices: np.ndarray) -> FittedEstimator:
    """Fit the encoder and the estimator on the rows `indices` of `data`."""
    model = resolve_name(estimator.import_path)(**estimator.options, random_state=estimator.seed)
    labels = {}
    parameter = LABEL_PARAMETERS.get(data.scheme, "")
    if data.labels is not None and parameter:
        labels[parameter] = data.labels[indices]
    X, y = data.X[indices], data.y[indices]
    accepted_labels = labels if parameter in signature(model.fit).parameters else {}
    accepts_tables, targets = _is_table_estimator(model), data.targets[indices]
    if data.paths is not None:
        model = LowRankRegressor(model)
    start = time.perf_counter()
    if accepts_tables:
        adapter = model.fit(ConvertedTable(X, data.columns), targets, **accepted_labels).adapter_
    else:
        encoder, features = Encoder.fit_transform(X, data.columns, y, **labels)
        adapter = TableAdapter(data.columns, encoder, ApplicabilityDomain.fit(X, data.columns))
        model.fit(features, targets, **accepted_labels)
    seconds = time.perf_counter() - start

    # The published and external models have only `summary_`.
    weights = getattr(model, "family_weights_", None)
    details = FitDetails(
        model.summary_,
        tuple(int(indices[index]) for index in getattr(model, "outlier_indices_", ())),
        bool(getattr(model, "is_approximate_", False)),
        None if weights is None else float(weights.get("plain", 0)),
    )
    return FittedEstimator(model, adapter, seconds, details)


def fit_and_score(data: Dataset, estimator: EstimatorSpec, split: SplitSpec) -> FitResult:
    available, test = split_rows(data, estimator.seed, split.fold, split.fold_count)
    train = available
    if split.size:
        train = subsample_rows(available, split.size, None if split.in_order else estimator.seed)
    fitted = fit_estimator(data, estimator, train)
    if data.paths is not None:
        metrics, predictions = _score_paths(fitted, data, test)
        counts = len(train), len(test), len(available)
        return FitResult(*counts, metrics, fitted.seconds, fitted.details, predictions)
    model, y = fitted.model, data.y[test]
    prediction = fitted.predict_distribution(data.X[test])
    metrics = compute_metrics(prediction, y, None if data.truth is None else data.truth[test])

    views = {name: fitted.predict_distribution(points) for name, points in data.views.items()}
    is_cross_validated = data.scheme != "holdout"
    feature_sample = None
    is_first_fold = is_cross_validated and split.fold == 0 and not split.size
    if (views or is_first_fold) and hasattr(model, "transform"):
        inliers = np.setdiff1d(train, fitted.details.outlier_indices)
        sample = subsample_rows(inliers, MAX_SAMPLE_ROW_COUNT, 0)
        inputs = fitted.adapter.encoder.transform(data.X[sample])
        feature_sample = FeatureSample(
            inputs, fitted.compute_features(data.X[sample]), data.y[sample]
        )
    # A synthetic problem has up to 10,000 test rows for every seed; only seed 0's are stored.
    stores_predictions = is_cross_validated or estimator.seed == 0
    return FitResult(
        len(train),
        len(test),
        len(available),
        metrics,
        fitted.seconds + data.extras.get("seconds", 0),
        fitted.details,
        make_held_out_predictions(prediction, test, y) if stores_predictions else None,
        {name: ViewPrediction(view.mean, view.std) for name, view in views.items()},
        feature_sample,
    )


def _score_paths(
    fitted: FittedEstimator, data: Dataset, test: np.ndarray
) -> tuple[Metrics, HeldOutPredictions]:
    """Score each value like a row, except those that are the same in every run."""
    X, paths, positions = data.X[test], data.targets[test], data.list_stored_positions()
    accepts_tables = _is_table_estimator(fitted.model.estimator)
    prediction = fitted.model.predict_distribution(
        ConvertedTable(X, data.columns) if accepts_tables else fitted.adapter.encoder.transform(X)
    )
    is_varying = np.ptp(data.targets, axis=0) > 0
    metrics = compute_metrics(prediction.flatten_values(is_varying), paths[:, is_varying].ravel())
    return metrics, make_held_out_predictions(
        prediction.flatten_values(positions),
        test.repeat(len(positions)),
        paths[:, positions].ravel(),
    )


def make_held_out_predictions(
    prediction: Prediction, row_indices: np.ndarray, y: np.ndarray
) -> HeldOutPredictions:
    return HeldOutPredictions(
        row_indices,
        y,
        prediction.mean,
        prediction.std,
        *prediction.interval(),
        prediction.compute_pit(y),
        prediction.log_prob(y),
        prediction.crps(y),
    )
