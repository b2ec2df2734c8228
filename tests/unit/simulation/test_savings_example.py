"""The example's economics, against identities that its solver does not impose."""

import runpy

import numpy as np
import pytest

from dklab.utils.paths import PROJECT_ROOT

MODEL = runpy.run_path(str(PROJECT_ROOT / "examples" / "income_fluctuation" / "model.py"))


@pytest.mark.parametrize("state_count", [3, 6])
def test_income_has_requested_moments(state_count):
    income, transition = MODEL["discretize_income"](0.4, state_count)
    distribution = np.linalg.matrix_power(transition, 1000)[0]
    deviation = np.log(income) - distribution @ np.log(income)
    assert distribution @ income == pytest.approx(1)
    assert distribution @ deviation**2 == pytest.approx(0.4**2)
    np.testing.assert_allclose(transition @ deviation, 0.9 * deviation, atol=1e-12)


def test_present_value_of_response_equals_transfer():
    response = MODEL["solve"](0.94, 0.02, 0.3, 5, 2)["response"]
    assert response @ 1.02 ** -np.arange(40) == pytest.approx(1, abs=0.01)
