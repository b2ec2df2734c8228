from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal, norm

from calibration_harness import FormulaModel, make_posterior
from dklab.analysis.calibration import likelihood as likelihood_module
from dklab.utils.errors import InputError

LENGTH = 7


def make_path_model():
    rng = np.random.default_rng(0)
    return SimpleNamespace(
        coefficient_models_=[
            FormulaModel(lambda a, b: a + b, lambda a, b: 0.1 + a),
            FormulaModel(lambda a, b: a * b, lambda a, b: 0.3 * b + 0.01),
        ],
        center_=rng.normal(size=LENGTH),
        basis_=rng.normal(size=(2, LENGTH)),
        residuals_=rng.normal(size=(4, LENGTH)),
        truncation_std_=rng.uniform(0.1, 0.5, LENGTH),
    )


@pytest.mark.parametrize("is_correlated", [False, True])
@pytest.mark.parametrize("positions", [[3], [5, 0, 2, 6]])
def test_likelihood_matches_dense_multivariate_normal(positions, is_correlated, monkeypatch):
    monkeypatch.setattr(likelihood_module, "FACTOR_CORRELATION", 0)
    rng, path = np.random.default_rng(1), make_path_model()
    count = 1 + len(positions)
    values, stds = rng.normal(size=count), rng.uniform(0.05, 0.2, count)
    targets = ["s"] + ["p"] * len(positions)
    table = pd.DataFrame(
        {"target": targets, "position": [None, *positions], "value": values, "std": stds}
    )
    correlation = np.corrcoef(rng.normal(size=(count, 8))) if is_correlated else np.eye(count)
    if is_correlated:
        table[["s", *(f"p[{position}]" for position in positions)]] = correlation
    scalar = FormulaModel(lambda a, b: a - b, lambda a, b: 0.2 + b)
    likelihood = make_posterior({"s": scalar, "p": path}, table).likelihood

    rows, expected = rng.random((6, 2)), []
    products = path.residuals_.T @ path.residuals_
    scales = path.truncation_std_ / np.sqrt(products.diagonal())
    truncation = 0.9 * products * np.outer(scales, scales) + 0.1 * np.diag(path.truncation_std_**2)
    for a, b in rows:
        mean = np.hstack([a - b, (path.center_ + [a + b, a * b] @ path.basis_)[positions]])
        covariance = path.basis_.T @ np.diag([0.1 + a, 0.3 * b + 0.01]) ** 2 @ path.basis_
        covariance = block_diag(
            (0.2 + b) ** 2, (covariance + truncation)[np.ix_(positions, positions)]
        )
        covariance += correlation * np.outer(stds, stds)
        expected.append(
            [
                (values - mean) @ np.linalg.solve(covariance, values - mean),
                multivariate_normal(mean, covariance).logpdf(values),
                np.abs((values - mean) / np.sqrt(covariance.diagonal())).max(),
            ]
        )
    expected_misfit, expected_log_density, expected_implausibility = np.transpose(expected)
    moments = likelihood.predict_factors(rows)
    misfit, log_likelihood = likelihood.compute_misfit(moments)
    np.testing.assert_allclose(misfit, expected_misfit)
    np.testing.assert_allclose(np.diff(log_likelihood), np.diff(expected_log_density))
    np.testing.assert_allclose(likelihood.compute_implausibility(moments), expected_implausibility)


@pytest.mark.parametrize(("surrogate_std", "design_effect"), [(1e-6, 1), (10, 1.35)])
def test_evidence_is_discounted_only_where_surrogate_errors_dominate(surrogate_std, design_effect):
    models = dict.fromkeys("uvwxyz", FormulaModel(np.add, lambda a, b: surrogate_std * (1 + a)))
    likelihood = make_posterior(models, dict.fromkeys(models, (1, 0.01))).likelihood
    a, b = (rows := np.random.default_rng(0).random((5, 2))).T
    log_densities = 6 * norm(a + b, np.hypot(surrogate_std * (1 + a), 0.01)).logpdf(1)
    actual = likelihood.compute_misfit(likelihood.predict_factors(rows))[1]
    np.testing.assert_allclose(np.diff(actual), np.diff(log_densities) / design_effect, rtol=1e-4)


@pytest.mark.parametrize(
    ("target", "positions", "message"),
    [
        ("p", [None] * 3, "path of 7 values, and 3 are observed"),
        ("p", [1, 7], "from 0 to 6"),
        ("p", [1, None], "from 0 to 6"),
        ("p", [2, 2], "Position 2 of 'p' is observed 2 times"),
        ("s", [None, None], "is one number"),
        ("s", [3], "is one number"),
    ],
)
def test_values_that_do_not_fit_the_target_are_rejected(target, positions, message):
    model = make_path_model() if target == "p" else FormulaModel(np.add)
    table = pd.DataFrame({"target": target, "position": positions, "value": 1.0, "std": 0.1})
    with pytest.raises(InputError, match=message):
        make_posterior({target: model}, table)
