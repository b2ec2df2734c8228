"""Saved models."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
import torch
from pydantic import TypeAdapter, ValidationError
from sklearn.exceptions import NotFittedError

from dklab import DeepKernelRegressor, GPRegressor, load
from dklab.estimators.boosting import BoostingRegressor
from dklab.estimators.projection_gp import ProjectionGPRegressor
from dklab.serialization.model_file import serialize_model
from dklab.serialization.schema import ModelState
from dklab.utils.array_json import pack_arrays, unpack_arrays
from dklab.utils.errors import InputError

STORED = Path(__file__).parents[2] / "data" / "models"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "model",
    [
        GPRegressor(noise_std=pd.Series(np.full(60, 0.05))),
        ProjectionGPRegressor(),
        BoostingRegressor(),
        DeepKernelRegressor("quick", random_state=np.random.RandomState(0)),
        DeepKernelRegressor(kernel="spectral_mixture", sampling=False, hidden_layers=(6, 4)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_loaded_model_is_the_fitted_one(base, path, model):
    X, new = (pd.DataFrame(rows, columns=list("abc")) for rows in base[::2])
    model.fit(X, base[1]).save(path)
    loaded = load(path)
    assert type(loaded) is type(model)
    assert getattr(loaded, "family_weights_", None) == getattr(model, "family_weights_", None)
    expected = model.predict_distribution(new).interval()
    np.testing.assert_allclose(loaded.predict_distribution(new).interval(), expected, atol=1e-10)
    np.testing.assert_array_equal(loaded.predict(new[["c", "a", "b"]]), loaded.predict(new))
    with pytest.raises(ValueError, match=r"lacks an input.*'b'"):
        loaded.predict(new[["a", "c"]])


def make_module(width=6):
    nn = torch.nn
    layers = (
        nn.Linear(3, width),
        nn.BatchNorm1d(width),
        nn.Tanh(),
        nn.Dropout(),
        nn.Linear(width, 2),
    )
    return nn.Sequential(*layers)


def test_user_module_is_unchanged_and_required_at_load(base, path):
    torch.manual_seed(0)
    module = make_module()
    module[1].running_mean += 0.3
    module[0].bias.requires_grad_(False)
    before = {name: value.clone() for name, value in module.state_dict().items()}
    model = DeepKernelRegressor(feature_map=module, sampling=False).fit(*base[:2])
    torch.testing.assert_close(module.state_dict(), before)
    assert module.training and model.score(*base[2:]) > 0.8

    model.save(path)
    with pytest.raises(InputError, match="feature_map=module"):
        load(path)
    with pytest.raises(InputError, match="the file has"):
        load(path, feature_map=make_module(7))
    loaded = load(path, feature_map=make_module())
    np.testing.assert_allclose(loaded.predict(base[2]), model.predict(base[2]), atol=1e-10)


def test_damaged_newer_and_foreign_files_are_named(base, path):
    GPRegressor().fit(*base[:2]).save(path)
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for content, message in [
        (whole[:-20], "damaged"),
        (b"", "damaged"),
        (flipped, "checksum"),
        (whole.replace(b"GPRegressor", b"GPRegressoz"), "checksum"),
        (whole.replace(b'"format_version":"2"', b'"format_version":"9"'), "newer"),
        (safetensors.numpy.save({"w": np.ones(2)}), "not a dklab model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load(path)


def test_interrupted_save_keeps_the_old_file(base, path, monkeypatch):
    def write_half(self, content):
        with self.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError("No space left on device")

    model = GPRegressor(structure="ard").fit(*base[:2])
    path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    with pytest.raises(NotFittedError):
        GPRegressor().save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_text_is_not_limited_by_the_safetensors_header(base, path):
    names = ["a" * 34_000_000 + suffix for suffix in "xyz"]
    GPRegressor(structure="ard").fit(pd.DataFrame(base[0], columns=names), base[1]).save(path)
    assert load(path).feature_names_in_.tolist() == names


def list_stored_models():
    return [
        pytest.param(index.with_name(name), expected, id=f"{index.parent.name}-{name}")
        for index in sorted(STORED.glob("v*/predictions.json"))
        for name, expected in json.loads(index.read_text()).items()
    ]


@pytest.mark.parametrize(("file", "expected"), list_stored_models())
def test_stored_model_predicts_as_when_saved(file, expected):
    model, X = load(file, feature_map=make_module()), pd.DataFrame(expected["X"])
    prediction = model.predict_distribution(X)
    actual = {
        "mean": prediction.mean,
        "std": prediction.std,
        "latent_std": prediction.latent_std,
        "interval": prediction.interval(0.9),
        "log_prob": prediction.log_prob(prediction.mean + prediction.std),
    }
    # With known noise, the code that saved format 1 left the heavy tails out of `latent_std`.
    excluded = {"X", "latent_std"} if file.stem == "known_noise" else {"X"}
    for name in expected.keys() - excluded:
        values = actual[name] if name in actual else getattr(model, name)(X)
        # An sd of 6e-7 is mostly the factorization's rounding error, which LAPACK builds differ in.
        atol = 0.1 if (file.stem, name) == ("noise_free", "log_prob") else 1e-6
        np.testing.assert_allclose(values, expected[name], atol=atol, rtol=1e-6, err_msg=name)


STATE_VALIDATOR = TypeAdapter(
    list[ModelState], config={"arbitrary_types_allowed": True, "extra": "forbid"}
)


def get_saved_state(file):
    """What this code writes for a stored model."""
    return unpack_arrays(*pack_arrays(serialize_model(load(file, feature_map=make_module()))))


@pytest.mark.parametrize("file", sorted(STORED.glob("v*/*.safetensors")), ids=lambda f: f.stem)
def test_saved_state_has_exactly_the_keys_of_the_schema(file):
    STATE_VALIDATOR.validate_python([get_saved_state(file)], strict=True)


def test_schema_rejects_an_added_or_a_removed_key():
    state = get_saved_state(STORED / "v2" / "network.safetensors")
    mixing = state["state"]["targets"][0]["families_"][0]["mixing"]
    for change in (
        lambda: mixing.update(extra=1),
        lambda: [mixing.pop("extra"), mixing.pop("scale")],
    ):
        change()
        with pytest.raises(ValidationError, match="mixing"):
            STATE_VALIDATOR.validate_python([state], strict=True)
