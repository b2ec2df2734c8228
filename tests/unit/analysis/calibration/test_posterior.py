"""Posteriors against closed forms and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibration_harness import UNIT_SQUARE, FormulaModel, calibrate_formulas, make_posterior
from dklab.analysis.calibration import sampler
from dklab.analysis.calibration.implausibility import compute_implausibility, map_implausibility
from dklab.analysis.run_history import RunHistory
from dklab.simulation.input_space import InputSpace
from dklab.utils.errors import InputError


def test_linear_model_has_its_normal_posterior_with_the_surrogates_error():
    models = {
        "sum": FormulaModel(lambda a, b, c: a + b, lambda *_: 0.04),
        "gap": lambda a, b, c: a - b,
    }
    observed = {"sum": (1.0, 0.03), "gap": (0.2, 0.01)}
    calibration = calibrate_formulas(models, observed, UNIT_SQUARE | {"c": [0, 1]})
    summary, std = calibration.summary, np.hypot(0.05, 0.01) / 2
    np.testing.assert_allclose(summary["mean"][:2], [0.6, 0.4], atol=0.1 * std)
    np.testing.assert_allclose(summary["std"], [std, std, 12**-0.5], rtol=0.07)
    np.testing.assert_allclose(
        summary["upper"][:2], np.add([0.6, 0.4], 1.645 * std), atol=0.2 * std
    )
    assert [calibration.best_fit[name] for name in "ab"] == pytest.approx([0.6, 0.4], abs=1e-3)
    assert summary["identification"].tolist() == ["identified", "identified", "not identified"]
    assert calibration.is_matched and calibration.is_converged
    assert summary["effective_sample_size"].min() > 400
    assert "do not identify c" in calibration.findings[1] and "for sum." in calibration.findings[2]


def test_curved_ridge_is_covered_from_end_to_end():
    calibration = calibrate_formulas({"y": np.multiply}, {"y": (0.25, 0.001)})
    assert stats.kstest(calibration.samples["a"], stats.loguniform(0.25, 1).cdf).statistic < 0.05
    assert calibration.summary["identification"].tolist() == ["only jointly"] * 2


def test_modes_get_their_exact_shares():
    """A mode's mass is inversely proportional to the slope there."""
    models = {"y": lambda a, b: np.maximum(0.4 - a, 4 * (a - 0.8)), "z": lambda a, b: b}
    calibration = calibrate_formulas(models, {"y": (0.2, 0.002), "z": (0.5, 0.01)})
    assert (calibration.samples["a"] < 0.5).mean() == pytest.approx(0.8, abs=0.04)
    assert calibration.summary["identification"].tolist() == ["multimodal", "identified"]
    assert "near 0.20 (" in calibration.findings[1] and " and 0.85 (" in calibration.findings[1]


def test_narrow_mode_is_found_beside_a_region_of_surrogate_uncertainty():
    """Where a > 0.5 the data are 5 sds from the mean, which leaves about e^-25 of the mass."""

    def compute_std(a, b):
        return np.where(a > 0.5, 0.02, 1e-6)

    models = {
        "y": FormulaModel(lambda a, b: np.where(a > 0.5, 0.3, a), compute_std),
        "z": FormulaModel(lambda a, b: np.where(a > 0.5, 0.3, b), compute_std),
    }
    samples = calibrate_formulas(models, {"y": (0.2, 2e-4), "z": (0.2, 2e-4)}).samples
    assert (samples["a"] < 0.5).all()
    np.testing.assert_allclose(samples.std(), 2e-4, rtol=0.1)


def test_mixed_inputs_with_a_constraint_match_enumeration():
    inputs = {
        "x": {"range": [0.1, 10], "scale": "log"},
        "n": {"range": [1, 4], "type": "integer"},
        "regime": {"values": ["low", "high"]},
    }

    def compute_mean(x, n, regime):
        return x * n + regime

    samples = calibrate_formulas({"y": compute_mean}, {"y": (3, 0.5)}, inputs, ["x < n"]).samples
    x, n, regime = np.meshgrid(np.geomspace(0.1, 10, 4000), [1, 2, 3, 4], [0, 1])
    weights = stats.norm(3, 0.5).pdf(compute_mean(x, n, regime)) * (x < n)
    weights /= weights.sum()
    assert (samples["x"] < samples["n"]).all() and samples["n"].dtype.kind == "i"
    shares = samples["n"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(shares, weights.sum((1, 2)), atol=0.04)
    assert (samples["regime"] == "high").mean() == pytest.approx(weights[..., 1].sum(), abs=0.04)
    assert samples["x"].mean() == pytest.approx(np.sum(weights * x), rel=0.04)


def test_normal_prior_gives_the_conjugate_posterior():
    priors = {"a": stats.norm(0.4, 0.04)}
    samples = calibrate_formulas({"y": lambda a, b: a}, {"y": (0.5, 0.04)}, priors=priors).samples
    assert samples["a"].mean() == pytest.approx(0.45, abs=0.003)
    assert samples["a"].std() == pytest.approx(0.04 / 2**0.5, rel=0.07)


def test_failure_region_is_excluded_and_cannot_match_the_data():
    rows = stats.qmc.Sobol(2, rng=0).random(64)
    is_failed = rows[:, 0] > 0.6
    space = InputSpace.from_config(UNIT_SQUARE)
    history = RunHistory.fit(space, rows[~is_failed], rows[~is_failed, 0], rows[is_failed])
    models = {"y": lambda a, b: np.abs(a - 0.55)}  # 0.3 at a = 0.25 and at 0.85
    assert calibrate_formulas(models, {"y": (0.3, 0.01)}, history=history).samples["a"].max() < 0.3
    calibration = calibrate_formulas({"y": lambda a, b: a}, {"y": (0.9, 0.01)}, history=history)
    assert not calibration.is_matched and "y is observed at 0.9" in calibration.findings[0]


def test_values_that_match_only_separately_are_reported():
    models = {"y": lambda a, b: a, "z": lambda a, b: a}
    calibration = calibrate_formulas(models, {"y": (0.3, 0.02), "z": (0.5, 0.02)})
    assert calibration.findings[0].startswith("No input can match the data")
    assert calibration.chi_squared == pytest.approx(50, rel=1e-3)
    assert calibration.plausible_fraction == 0 and calibration.unidentified_inputs == ["a", "b"]


def test_posterior_at_a_bound_is_reported():
    findings = calibrate_formulas({"y": lambda a, b: a}, {"y": (1.0, 0.02)}).findings
    assert "cut off at the upper bound of a;" in findings[-1]


def test_sampler_that_stops_early_is_reported(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_STAGE_COUNT", 1)
    calibration = calibrate_formulas({"y": np.add}, {"y": (1.0, 0.001)})
    assert not calibration.is_converged and "did not converge" in calibration.findings[1]


def test_diagnostics_detect_populations_that_differ_in_mean_or_width():
    samples = np.random.default_rng(0).normal(size=(2000, 3))
    samples[:250, 1] += 1
    samples[:250, 2] *= 0.2
    r_hats, effective_sizes = sampler.compute_diagnostics(samples)
    assert r_hats[0] < 1.005 and r_hats[1:].min() > 1.03
    assert effective_sizes[0] > 1000 and effective_sizes[1] < 150


def test_implausibility_map_minimizes_over_the_other_input():
    inputs, observed = UNIT_SQUARE | {"c": [0, 0.2]}, {"y": (0.7, 0.05)}
    posterior = make_posterior({"y": lambda a, b, c: a + b + c}, observed, inputs, ["a - b < 0.5"])
    scores = compute_implausibility(posterior, posterior.prior.to_rows(posterior.prior_points))
    (edges, _), minima = map_implausibility(posterior, posterior.prior_points, scores, (0, 1))
    low, high = np.add.outer(edges[:-1], edges[:-1]), np.add.outer(edges[1:], edges[1:]) + 0.2
    expected = np.maximum(low - 0.7, 0.7 - high).clip(0) / 0.05
    differences = np.subtract.outer(edges[:-1], edges[:-1])
    errors = (minima - expected)[differences < 0.45]
    assert errors.min() > -1e-6 and errors.mean() < 0.6
    assert np.isinf(minima[differences > 0.55]).all()


def test_implausibility_of_the_users_rows():
    calibration = calibrate_formulas({"y": np.add}, {"y": (1, 0.1)}, constraints=["a < 0.9"])
    table = pd.DataFrame({"b": [0.5, 0.1, 0.05], "a": [0.5, 0.4, 0.95]})
    np.testing.assert_allclose(calibration.compute_implausibility(table), [0, 5, np.inf])


def test_empty_prior_is_rejected():
    with pytest.raises(InputError, match="satisfies the constraints"):
        make_posterior({"y": np.add}, {"y": (1, 0.1)}, constraints=["a + b > 3"])
