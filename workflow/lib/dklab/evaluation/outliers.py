"""Rows with gross errors, which would otherwise dominate every model's scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dklab.data.dataset import Dataset
from dklab.data.splits import split_rows
from dklab.evaluation.metrics import is_covered
from dklab.evaluation.records import Fit, FitResult, HeldOutPredictions, Metrics

__all__ = [
    "count_training_fits",
    "exclude_test_rows",
    "find_discounted_rows",
    "find_gross_test_rows",
]

MAX_EXCLUDED_FRACTION = 0.05  # more rows than this are a heavy tail, and stay in the scores
UNFLAGGED_MARGIN = 3  # in ranges of the other rows, for a row that no fit could flag


def count_training_fits(data: Dataset, fits: Iterable[Fit], fold_count: int) -> np.ndarray:
    """For each row, the number of these fits' distinct splits that train on it."""
    counts = np.zeros(len(data.y), int)
    for seed, fold in {(fit.seed, fit.fold) for fit in fits}:
        counts[split_rows(data, seed, fold, fold_count)[0]] += 1
    return counts


def find_discounted_rows(fits: Iterable[Fit], training_counts: np.ndarray) -> list[int]:
    """The rows that some model discounted in most of its fits that trained on them."""
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for fit in fits:
        if isinstance(fit.outcome, FitResult):
            counts[fit.model].update(fit.outcome.details.outlier_indices)
    return sorted(
        {
            index
            for model_counts in counts.values()
            for index, count in model_counts.items()
            if count > training_counts[index] / 2
        }
    )


def find_gross_test_rows(
    data: Dataset,
    predictions: Mapping[str, HeldOutPredictions],
    discounted_rows: Sequence[int],
    training_counts: np.ndarray,
) -> list[int]:
    """The test rows to exclude from every model's scores.

    Such a row was discounted, and either every model misses its target by more than the whole
    range of the other targets, or one of its inputs is that far outside the others' range. A row
    at a jump or a peak of the function meets neither condition.
    """
    if not predictions:
        return []
    test_rows = next(iter(predictions.values())).row_indices
    errors = np.min([np.abs(each.observed - each.mean) for each in predictions.values()], axis=0)
    is_discounted = np.isin(np.arange(len(data.y)), discounted_rows)
    # The last period of a time split is in no training set, so no fit has examined it.
    is_reference = ~is_discounted & (training_counts > 0)
    if not is_reference.any():
        return []

    is_number = [column["kind"] == "number" for column in data.columns]
    reference, X = data.X[is_reference][:, is_number], data.X[test_rows][:, is_number]
    low, high = np.fmin.reduce(reference), np.fmax.reduce(reference)
    is_distant = (np.fmax(low - X, X - high) > high - low) & (high > low)
    target_range = np.ptp(data.y[is_reference])
    is_gross = np.where(
        is_discounted[test_rows],
        (errors > target_range) | is_distant.any(1),
        ~is_reference[test_rows] & (errors > UNFLAGGED_MARGIN * target_range),
    )
    if not target_range or is_gross.sum() > max(MAX_EXCLUDED_FRACTION * len(data.y), 2):
        return []
    return sorted(test_rows[is_gross].tolist())


def exclude_test_rows(fits: Iterable[Fit], row_indices: Sequence[int]) -> list[Fit]:
    """Score cross-validated fits again without these rows; drop a fit with no other test row."""
    rescored = []
    for fit in fits:
        if isinstance(fit.outcome, FitResult) and (original := fit.outcome.predictions):
            mask = ~np.isin(original.row_indices, row_indices)
            if not mask.any():
                continue
            subset = HeldOutPredictions(*(array[mask] for array in vars(original).values()))
            metrics = Metrics(
                rmse=float(np.sqrt(np.mean((subset.observed - subset.mean) ** 2))),
                nlpd=-subset.log_density.mean(),
                coverage95=is_covered(subset.cdf).mean(),
                crps=subset.crps.mean(),
            )
            outcome = replace(
                fit.outcome, test_row_count=int(mask.sum()), metrics=metrics, predictions=subset
            )
            fit = replace(fit, outcome=outcome)
        rescored.append(fit)
    return rescored
