"""Saving and loading records."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from dklab.data.dataset import Dataset
from dklab.evaluation.records import Fit, FitFailure, FitResult
from dklab.utils.records import DamagedRecordError, encode_record, load_record, save_record
from synthetic_fits import make_dataset, make_fits


def test_dataset_round_trips_with_types_and_identical_bytes(tmp_path):
    extras = {1: ("array", b"\0", None), "path": Path("a"), "empty": np.empty((0, 3), np.float32)}
    data = make_dataset(extras=extras, views={"names": np.array(["a", "äb"])})
    data = replace(data, X=np.asfortranarray(np.where(data.X > 0.9, np.nan, data.X)))
    save_record(data, tmp_path / "data")
    loaded = load_record(tmp_path / "data", Dataset)
    np.testing.assert_equal(vars(loaded), vars(data))
    assert isinstance(loaded.extras[1], tuple) and loaded.extras["empty"].dtype == np.float32
    assert encode_record(loaded) == (tmp_path / "data").read_bytes()


def test_lists_and_unions_of_records_round_trip(tmp_path):
    data = make_dataset()
    fits = [*make_fits(data, "gp", data.y, 1), Fit("gp", "smoke", 0, 0, 5, FitFailure("error"))]
    save_record(fits, tmp_path / "fits")
    loaded = load_record(tmp_path / "fits", list[Fit])
    assert loaded[-1] == fits[-1]
    np.testing.assert_equal(vars(loaded[3].outcome.predictions), vars(fits[3].outcome.predictions))
    save_record(FitFailure("error"), tmp_path / "outcome")
    assert load_record(tmp_path / "outcome", FitResult | FitFailure) == FitFailure("error")
    with pytest.raises(DamagedRecordError, match="holds a FitFailure"):
        load_record(tmp_path / "outcome", Dataset)


def test_truncated_or_corrupt_file_raises(tmp_path):
    content = encode_record(make_dataset())
    for damaged in (b"", content[:-30], content[:2000] + b"12345678" + content[2008:], b"text"):
        (tmp_path / "data").write_bytes(damaged)
        with pytest.raises(DamagedRecordError):
            load_record(tmp_path / "data", Dataset)


def test_class_from_outside_dklab_is_not_instantiated(tmp_path):
    @dataclass
    class Foreign:
        value: int

    save_record(Foreign(1), tmp_path / "record")
    with pytest.raises(DamagedRecordError, match="not a dklab dataclass"):
        load_record(tmp_path / "record", Foreign)
