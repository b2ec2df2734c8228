"""Fits and reports built from given residuals, so that tests need not train a model."""

import numpy as np

from dklab.data.dataset import Dataset, make_number_columns
from dklab.data.splits import split_rows
from dklab.estimators.prediction import Prediction
from dklab.estimators.registry import MODELS, make_external_spec
from dklab.evaluation.fitting import make_held_out_predictions
from dklab.evaluation.metrics import compute_metrics
from dklab.evaluation.records import FinalFit, Fit, FitDetails, FitResult
from dklab.evaluation.summary import summarize_problem
from dklab.evaluation.summary_records import ProblemInfo
from dklab.reporting.records import ProblemFigures, ProblemReport

FOLD_COUNT = 10
DETAILS = FitDetails("")


def make_dataset(row_count=100, seed=0, **fields):
    X = np.random.default_rng(seed).uniform(size=(row_count, 3))
    y = np.sin(6 * X[:, 0]) + X[:, 1]
    columns = make_number_columns(["a", "b", "c"])
    return Dataset(X, y, columns, row_numbers=np.arange(row_count) + 2, **fields)


def make_fits(data, model, mean, std, seed_count=1, outlier_indices=(), is_approximate=False):
    """Cross-validation results of a model whose out-of-fold prediction is N(`mean`, `std`²)."""
    fits = []
    for seed, fold in np.ndindex(seed_count, FOLD_COUNT):
        train, test = split_rows(data, seed, fold, FOLD_COUNT)
        stds = np.broadcast_to(std, mean.shape)[test]
        prediction = Prediction.from_gaussian(mean[test], stds, stds)
        discounted = tuple(index for index in outlier_indices if index in train)
        result = FitResult(
            len(train),
            len(test),
            len(train),
            compute_metrics(prediction, data.y[test]),
            1.0,
            FitDetails("", discounted, is_approximate),
            make_held_out_predictions(prediction, test, data.y[test]),
        )
        fits.append(Fit(model, "smoke", seed, fold, None, result))
    return fits


def make_summary(data, fits, name="table", **arguments):
    models = {
        fit.model: MODELS.get(fit.model) or make_external_spec("package:Class", {}, 0)
        for fit in fits
    }
    problem = ProblemInfo(name, "", models, 144, FOLD_COUNT, "smoke", refit=True)
    return summarize_problem(problem, data, fits, **arguments)


def make_report(data, fits, final_details=DETAILS, **arguments):
    summary = make_summary(data, fits, **arguments)
    final_fit = FinalFit(b"", final_details) if summary.recommended_model else None
    return ProblemReport(summary, ProblemFigures("table"), final_fit, "my models/table.safetensors")
