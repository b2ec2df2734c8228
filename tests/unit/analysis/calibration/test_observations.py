import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dklab.analysis.calibration.observations import read_observations
from dklab.utils.errors import InputError

COLUMNS = {"target": ["mpc", "irf", "irf"], "value": [0.3, 1.5, -2.0], "std": [0.01, 0.25, 0.25]}


def read_text(tmp_path, text):
    (path := tmp_path / "observed.csv").write_text(text)
    return read_observations(path)


def assert_columns(observations):
    assert observations.targets == COLUMNS["target"] and observations.correlation is None
    assert observations.values.tolist() == COLUMNS["value"]
    assert observations.stds.tolist() == COLUMNS["std"]


@pytest.mark.parametrize(
    "observed",
    [
        COLUMNS,
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS).set_index("target"),
        pd.DataFrame(COLUMNS).to_dict("records"),
        {"mpc": (0.3, 0.01), "irf": (np.array([1.5, -2]), 0.25)},
        {"mpc": {"value": 0.3, "std": 0.01}, "irf": ([1.5, -2], [0.25, 0.25])},
    ],
)
def test_python_forms_agree(observed):
    assert_columns(read_observations(observed))


@pytest.mark.parametrize(
    "text",
    [
        "Moments\n\nSTD;Target;Value;source\n0,01; mpc ;0,3;survey\n0,25;irf;1,5;\n0,25;irf;−2;\n",
        'target,value,std\nmpc,30%,1%\nirf,"[1.5, -2]",0.25\n',
    ],
)
def test_file_forms_agree(tmp_path, text):
    assert_columns(read_text(tmp_path, text))


def test_one_triangle_of_correlations_is_matched_by_name(tmp_path):
    text = "target,value,std,c,a,b\na,1,1,,1,\nb,1,1,,0.5,1\nc,1,1,1,0.1,-0.2\n"
    expected = [[1, 0.5, 0.1], [0.5, 1, -0.2], [0.1, -0.2, 1]]
    assert read_text(tmp_path, text).correlation.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target,value\na,1\n", "target, value and std are required"),
        ("target,value,std\n", "no rows"),
        ("target,value,std\na,1,1\n,1,1\n", "Row 3, column 'target'"),
        ("target,value,std\na,,1\n", "Row 2, column 'value'"),
        ("target,value,std\na,1,\n", "or 0 for an exact value"),
        ("target,value,std\na,1,-1\n", "is negative"),
        ("target,value,std\na,inf,1\n", "not a finite number"),
        ("target,value,std\na,high,1\n", "'high' is not a number"),
        ("target,value,std\na,200,5%\n", "could be relative"),
        ("target,value,std,position\na,1,1,0.5\n", "is not an index"),
        ('target,value,std\na,"[1, 2, 3]","[1, 2]"\n', "one for each value"),
        ('target,value,std\nb,"[1, 2]",1\na,"[1, null]",1\n', "Row 3, column 'value'"),
        ("target,value,std,a\na,1,1,1\nb,1,1,0.5\n", "'b' has not"),
        ("target,value,std,a,b\na,1,2,4,1\nb,1,2,1,4\n", "must form a correlation matrix"),
        ('target,value,std,a\na,1,1,1\nb,"[1, 2]",1,\n', "'b' has not"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("observed", [{"a": 1.0}, {"a": (1, 2, 3)}, 5, None])
def test_other_objects_are_rejected(observed):
    with pytest.raises(InputError, match="observed must be"):
        read_observations(observed)
