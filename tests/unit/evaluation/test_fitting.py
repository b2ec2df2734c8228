"""Fits on a split and on all rows."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import dklab
from dklab.analysis.diagnostics import measure_feature_collapse
from dklab.data.splits import split_rows
from dklab.estimators.registry import MODELS
from dklab.evaluation import fitting
from dklab.evaluation.final_fit import fit_on_all_rows
from dklab.evaluation.records import EstimatorSpec, SplitSpec
from synthetic_fits import make_dataset


@pytest.mark.parametrize("model", ["gp", "boosting"])
def test_no_test_row_reaches_fit(model):
    data = make_dataset(40, scheme="fold", labels=np.arange(40) % 4)
    other_test_rows = np.flatnonzero(data.labels == 0)[1:]
    X, y = data.X.copy(), data.y.copy()
    X[other_test_rows] += 1000
    y[other_test_rows] *= -1000
    estimator = EstimatorSpec(MODELS[model].import_path, {}, 0)
    before, after = (
        fitting.fit_and_score(dataset, estimator, SplitSpec(0, 4)).predictions
        for dataset in (data, replace(data, X=X, y=y))
    )
    assert (before.mean[0], before.std[0]) == (after.mean[0], after.std[0])


@dataclass
class RecordingEstimator:
    random_state: int
    summary_ = "summary"
    outlier_indices_ = (1,)

    def fit(self, X, y, groups=None, times=None):
        self.labels_ = {"group": groups, "time": times}


@pytest.mark.parametrize("scheme", ["group", "time", "fold"])
def test_fit_receives_labels_and_outliers_map_to_dataset_rows(scheme, monkeypatch):
    monkeypatch.setattr(fitting, "resolve_name", lambda import_path: RecordingEstimator)
    data = make_dataset(40, scheme=scheme, labels=np.arange(40) % 8)
    train = split_rows(data, 0, 1, 4)[0][3:]
    fitted = fitting.fit_estimator(data, EstimatorSpec("", {}, 0), train)
    assert fitted.details.outlier_indices == (train[1],)
    for name, labels in fitted.model.labels_.items():
        np.testing.assert_array_equal(labels, data.labels[train] if name == scheme else None)


def test_final_fit_is_loadable(tmp_path):
    data = make_dataset(40)
    final_fit = fit_on_all_rows(data, EstimatorSpec(MODELS["gp"].import_path, {}, 0))
    (path := tmp_path / "model.safetensors").write_bytes(final_fit.model_file)
    np.testing.assert_allclose(dklab.load(path).predict(data.X), data.y, atol=0.05)


def test_feature_collapse_is_misleading_only_if_targets_differ():
    X = np.random.default_rng(0).normal(size=(100, 3))
    assert not measure_feature_collapse(X, X[:, :1], X[:, 0]).is_misleading.any()
    assert measure_feature_collapse(X, X[:, :1], X[:, 1]).is_misleading.sum() > 50
