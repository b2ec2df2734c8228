"""The recommended model on all rows."""

import numpy as np

from dklab.analysis.run_history import RunHistory
from dklab.analysis.user_inputs import make_input_space
from dklab.data.dataset import Dataset
from dklab.evaluation.fitting import MAX_SAMPLE_ROW_COUNT, fit_estimator
from dklab.evaluation.records import EstimatorSpec, FinalFit, FitDetails
from dklab.io.columns import ConvertedTable
from dklab.serialization.model_file import to_bytes
from dklab.surrogates.table_model import TableModel

__all__ = ["fit_on_all_rows", "fit_table_model"]


def fit_table_model(data: Dataset, estimator: EstimatorSpec) -> tuple[TableModel, FitDetails]:
    fitted = fit_estimator(data, estimator, np.arange(len(data.y)))
    space = make_input_space(data.columns, fitted.adapter.domain, data.constraints)
    history = RunHistory.fit(space, data.X, data.y, data.failed_X, fitted.details.outlier_indices)
    return TableModel(fitted.model, data.target, history), fitted.details


def fit_on_all_rows(data: Dataset, estimator: EstimatorSpec) -> FinalFit:
    model, details = fit_table_model(data, estimator)
    rows = np.delete(data.X, list(details.outlier_indices), axis=0)[:MAX_SAMPLE_ROW_COUNT]
    if not np.isfinite(model.estimator.predict(ConvertedTable(rows, data.columns))).all():
        raise FloatingPointError("The model fitted on all rows predicts non-finite values.")
    return FinalFit(to_bytes(model), details)
