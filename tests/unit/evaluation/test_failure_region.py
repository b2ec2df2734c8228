import numpy as np
import pytest

from dklab.evaluation.failure_region import find_failure_region
from dklab.simulation.runs import Run
from simulator_harness import make_spec

SPEC = make_spec(
    inputs={"a": [0, 1], "n": {"range": [1, 8], "type": "integer"}, "c": {"values": ["x", "y"]}}
)
POINTS = SPEC.design.make_points(SPEC.space, range(64))


def find_region(is_failing, max_failure_fraction=0):
    runs = [
        Run(point, None, f"raised {point['a']}") if is_failing(**point) else Run(point, 1.0)
        for point in POINTS
    ]
    return find_failure_region(SPEC, runs, max_failure_fraction)


def test_rule_names_the_failing_region():
    region = find_region(lambda a, n, c: n > 5 and c == "y")
    assert set(region.rule.split(" and ")) == {"n ≥ 6", "c is y"}
    assert (region.is_in_rule == region.is_failed).all() and region.input_indices[-1] == 0


def test_random_failures_get_no_rule():
    rng = np.random.default_rng(0)
    assert find_region(lambda **point: rng.random() < 0.2).rule == ""


@pytest.mark.parametrize(("fraction", "expected"), [(0.25, True), (0.24, False)])
def test_tolerance_includes_its_bound(fraction, expected):
    assert find_region(lambda a, n, c: a > 0.75, fraction).is_tolerated is expected
