"""The value-iteration example and the code of docs/solvers.md, against exact solutions."""

import re
import runpy

import numpy as np
import pytest
from scipy.optimize import minimize

from dklab.utils.paths import PROJECT_ROOT


@pytest.mark.parametrize("parameters", [(), (0.3, 0.9, 0.02, 0.4)])
def test_value_iteration_finds_the_closed_form(parameters):
    example = runpy.run_path(str(PROJECT_ROOT / "examples" / "value_iteration" / "growth.py"))
    model = example["GrowthModel"](*parameters)
    value, _ = model.solve_value_function()
    capital, share = np.linspace(model.low, model.high, 333), model.alpha * model.beta
    assert example["POINT_COUNT"] == 14
    expected = share * capital**model.alpha
    np.testing.assert_allclose(model.compute_policy(value, capital), expected, atol=3e-5, rtol=0)
    level = (np.log(1 - share) + share / (1 - share) * np.log(share)) / (1 - model.beta)
    expected = level + model.alpha / (1 - share) * np.log(capital)
    np.testing.assert_allclose(value.predict(capital[:, None]), expected, atol=1e-4)


def test_documented_policy_is_the_simulator_optimum():
    page, names = (PROJECT_ROOT / "docs" / "solvers.md").read_text(), {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), names)
    assert names["value"].gradient([[0.2]]).item() == pytest.approx(0.55 / 0.2, rel=1e-4)
    simulate, result = names["simulate"], names["result"]
    expected = minimize(
        lambda x: -simulate(*x)[0],
        [0.3, 0.2],
        bounds=[(0.05, 0.6), (0, 0.5)],
        constraints={"type": "ineq", "fun": lambda x: 0.1 - simulate(*x)[1]},
        tol=1e-12,
    )
    assert result.success and 0.099 < simulate(*result.x)[1] <= 0.1
    np.testing.assert_allclose(result.x, expected.x, atol=2e-3)
