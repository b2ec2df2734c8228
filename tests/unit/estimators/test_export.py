"""The PyTorch module, the ONNX file and distillation, on the stored models."""

import json
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dklab import GPRegressor, load
from dklab.cli.main import main
from dklab.estimators.export import distillation
from dklab.io.columns import ConvertedTable
from dklab.utils.errors import InputError
from dklab.utils.paths import PROJECT_ROOT
from harness import run_dklab

STORED = Path(__file__).parents[2] / "data" / "models"
RUNTIME_PYTHON = os.environ.get("ONNXRUNTIME_PYTHON")
RUNTIME_PROGRAM = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
X = numpy.array(json.load(sys.stdin), float)
outputs = [session.run(["mean", "std"], {"X": rows}) for rows in (X, X[:1])]
numpy.testing.assert_equal(outputs[1][0].shape, (1, *outputs[0][0].shape[1:]))
print(json.dumps([numpy.array(outputs[0]).tolist(), session.get_modelmeta().custom_metadata_map]))
"""
needs_onnx = pytest.mark.skipif(not find_spec("onnxscript"), reason="needs the onnx extra")
needs_runtime = pytest.mark.skipif(
    not RUNTIME_PYTHON, reason="set ONNXRUNTIME_PYTHON to a Python that has onnxruntime"
)
SMOOTH_MODELS = ["v2/structured", "v2/censored", "v2/network", "v1/large_noisy", "v1/spectral"]
OTHER_MODELS = ["v2/noise_free", "v1/mixture", "v1/known_noise", "v1/sparse_gp", "v1/table_dates"]


def load_stored_model(name):
    """Return the model and some rows for it, as a matrix."""
    path = STORED / f"{name}.safetensors"
    model = load(path)
    model = getattr(model, "estimator", model)
    rows = json.loads(path.with_name("predictions.json").read_text())[path.name]["X"]
    return model, model.converter_.to_matrix(pd.DataFrame(rows))


def predict_matrix(model, X):
    """The moments that an export should give: NaN for a row that the estimator imputes."""
    moments = np.array(model.predict(ConvertedTable(X, model.converter_.columns), return_std=True))
    adapter = getattr(model, "estimators_", [model])[0].adapter_
    moments[:, adapter.domain.find_unknown_cells(X).any(1)] = np.nan
    return moments


def assert_same_moments(actual, expected, tolerance):
    np.testing.assert_allclose(actual / expected[1], expected / expected[1], atol=tolerance, rtol=0)


def run_onnx(path, X):
    command = [RUNTIME_PYTHON, "-I", "-c", RUNTIME_PROGRAM, path]
    output = subprocess.check_output(command, input=json.dumps(X.tolist()), text=True)
    moments, metadata = json.loads(output)
    return np.array(moments), metadata


def get_tolerance(name):
    """In sds. A noise-free sd is itself near rounding error."""
    return 0.3 if "noise_free" in name else 1e-5


@pytest.mark.parametrize(
    "name", [*SMOOTH_MODELS, *OTHER_MODELS, "v2/table", "v1/spectral_two_targets"]
)
def test_module_matches_estimator(name):
    model, X = load_stored_model(name)
    module = model.to_torch()
    actual = torch.stack(module(torch.tensor(X))).numpy()
    assert_same_moments(actual, predict_matrix(model, X), get_tolerance(name))
    for buffer in module.buffers():
        buffer.zero_()
    assert_same_moments(actual, predict_matrix(model, X), get_tolerance(name))


@pytest.mark.parametrize("name", SMOOTH_MODELS)
def test_module_is_twice_differentiable(name):
    model, X = load_stored_model(name)
    module, X = model.to_torch(), X[:3]
    inputs = torch.tensor(X, requires_grad=True)
    options = {"atol": 1e-3, "fast_mode": True}
    assert torch.autograd.gradcheck(module, inputs, **options)
    assert torch.autograd.gradgradcheck(module, inputs, **options)
    if not model.target_support_.is_censored:
        gradient = torch.autograd.grad(module(inputs)[0].sum(), inputs)[0]
        np.testing.assert_allclose(gradient, model.gradient(X), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("kernel", ["matern32", "matern52"])
def test_hessian_is_continuous_at_a_training_row(base, kernel):
    X, y = base[:2]
    module = GPRegressor(kernel=kernel, structure="ard").fit(X, y).to_torch()
    hessian = torch.func.jacrev(torch.func.jacrev(lambda row: torch.cat(module(row[None]))))
    row = torch.tensor(X[np.abs(X - 0.5).sum(1).argmin()])
    torch.testing.assert_close(hessian(row), hessian(row + 1e-6), atol=0.02, rtol=0.01)


@needs_onnx
@needs_runtime
@pytest.mark.parametrize(
    "name",
    [
        "v2/table",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (*SMOOTH_MODELS, *OTHER_MODELS, "v1/spectral_two_targets")
        ),
    ],
)
def test_onnxruntime_matches_estimator(name, tmp_path):
    model, X = load_stored_model(name)
    path = tmp_path / "model.onnx"
    main(["export", str(STORED / f"{name}.safetensors"), "--output", str(path)])
    actual, metadata = run_onnx(path, X)
    assert_same_moments(actual, predict_matrix(model, X), get_tolerance(name))
    assert json.loads(metadata["feature_names"]) == model.converter_.names
    assert list(tmp_path.iterdir()) == [path] and b"dklab/estimators" not in path.read_bytes()


@needs_onnx
@needs_runtime
@pytest.mark.slow
def test_distilled_network_keeps_accuracy_in_onnxruntime(base, tmp_path):
    X, y, X_test, y_test = base
    model = GPRegressor().fit(X, y)
    (report,) = model.export(tmp_path / "model.onnx", distill=True)
    (mean, std), metadata = run_onnx(tmp_path / "model.onnx", np.vstack([X_test, [9, 9, 9]]))
    expected_mean, expected_std = model.predict(X_test, return_std=True)
    assert np.linalg.norm(mean[:-1] - y_test) < 1.03 * np.linalg.norm(expected_mean - y_test)
    np.testing.assert_allclose(std[:-1], expected_std, rtol=0.1)
    assert std[-1] > 3 * y.std()
    assert report.rmse_increase < 0.03 and metadata["distillation"] == str(report)


@needs_onnx
def test_distillation_refuses_a_noise_free_model(tmp_path, monkeypatch):
    monkeypatch.setattr(distillation, "STEP_COUNT", 100)
    with pytest.raises(InputError, match="more accuracy than the model's own error"):
        load_stored_model("v2/noise_free")[0].export(tmp_path / "model.onnx", distill=True)
    assert not list(tmp_path.iterdir())


@needs_onnx
def test_export_refuses_trees_and_other_files(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(InputError, match="not overwritten"):
        load_stored_model("v2/network")[0].export(notes)
    assert notes.read_text() == "notes"
    with pytest.raises(InputError, match="--distill"):
        load_stored_model("v2/boosting")[0].export(tmp_path / "model.onnx")


@pytest.mark.slow
@needs_onnx
def test_export_command_prints_nothing(tmp_path):
    path = PROJECT_ROOT / "tests" / "data" / "models" / "v1" / "table_projection.safetensors"
    assert run_dklab(tmp_path, "export", path, "--output", "m.onnx") == ""
