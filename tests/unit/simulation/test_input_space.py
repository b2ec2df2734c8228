"""Typed inputs, constraints and designs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace
from dklab.study.config_parser import parse_config
from dklab.utils.errors import InputError

INPUTS = {
    "beta": [0.9, 0.99],
    "sigma": {"range": [0.001, 10], "scale": "log"},
    "state count": {"range": [3, 6], "type": "integer"},
    "regime": {"values": ["fixed", "floating"]},
    "order": {"values": [1, 2, 8]},
}


def make_table(inputs, constraints=(), count=256):
    space = InputSpace.from_config(inputs, constraints)
    return pd.DataFrame(Design().make_points(space, range(count)))


def parse_space(inputs, **settings):
    problem = {"simulator": "sim.py:f", "inputs": inputs, "sizes": [20], **settings}
    return parse_config({"problems": [problem]}).problems[0].spec.space


@pytest.mark.parametrize(("kind", "sampler"), [("sobol", qmc.Sobol), ("halton", qmc.Halton)])
def test_plain_ranges_are_scaled_sequence_bit_for_bit(kind, sampler):
    space, low, high = InputSpace.from_config({"a": [-3, 7], "b": [0.1, 0.3]}), [-3, 0.1], [7, 0.3]
    expected = low + np.subtract(high, low) * sampler(2, rng=np.random.default_rng(4)).random(1024)
    assert (space.to_matrix(Design(kind, 4).make_points(space, range(1024))) == expected).all()


def test_design_is_uniform_in_each_inputs_own_scale_and_type():
    table = make_table(INPUTS)
    assert np.histogram(np.log10(table["sigma"]), 4, (-3, 1))[0].tolist() == [64] * 4
    assert table["state count"].value_counts().to_dict() == dict.fromkeys([3, 4, 5, 6], 64)
    assert table["state count"].dtype == table["order"].dtype == int
    assert set(table["regime"]) == {"fixed", "floating"} and set(table["order"]) == {1, 2, 8}


@pytest.mark.parametrize(
    "constraint",
    [
        "beta * (1 + 0.1 * sigma) < 1",
        "-2 < log(sigma) / 2 <= order ** 0.5 - 2",
        "regime == 'fixed' or not `state count` % 2 != 1",
        "abs(-sigma) < sqrt(order) and 'fixed' != regime",
    ],
)
def test_constraint_keeps_the_points_that_pandas_selects(constraint):
    expected = make_table(INPUTS).query(constraint).reset_index(drop=True)
    pd.testing.assert_frame_equal(make_table(INPUTS, [constraint], len(expected)), expected)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("open('x', 'w') < 1", "is not supported"),
        ("beta.real < 1", "is not supported"),
        ("beta ^ 2 < 1", r"Use numbers, inputs, .* \*\*"),
        ("beta + 1", "is not a comparison"),
        ("beta <", "invalid syntax"),
        ("betta < 1", "Did you mean 'beta'"),
        ("regime < 1", "is a category"),
        ("regime == 'fixd'", "Did you mean 'fixed'"),
        ("9 ** 9 ** 9 ** 9 < beta", "None of .* satisfies"),
        ("-" * 600 + "beta < 1", "longer than 500"),
    ],
)
def test_invalid_constraint_is_refused(constraint, message):
    with pytest.raises(InputError, match=message):
        make_table({name: INPUTS[name] for name in ("beta", "regime")}, [constraint])


def test_finite_design_has_no_repeats():
    grid = {name: {"range": [0, 6], "type": "integer"} for name in "ab"}
    assert not make_table(grid, count=49).duplicated().any()
    assert not make_table(grid, ["a < b"], count=21).duplicated().any()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"range": [0, 1], "scale": "log"}, "must be positive"),
        ({"range": [0.5, 90], "type": "integer"}, "must be two integers"),
        ({"range": [1, 7], "type": "integer"}, "only 7 combinations"),
        ({"range": [0, 1], "scael": "log"}, "Did you mean 'scale'"),
        ({"scale": "log"}, "needs a `range` or `values`"),
        ({"values": ["low", "Low"]}, "differ in more than case"),
        ({"values": [1, 2], "range": [1, 2]}, "takes no range"),
    ],
)
def test_invalid_input_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        parse_space({"a": entry})


def test_config_keeps_types_of_values():
    space = parse_space({"values": ["1e-3", 1], "b": {"values": ["01", "true", "1e-3", False]}})
    assert space.bounds[0] == (0.001, 1) and space.inputs[1].values == ("01", "true", 0.001, False)
