"""The weights and the calibration of a mixture."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from dklab.estimators.moment_score import CandidateMoments
from dklab.estimators.stacking import StackingProblem, ValidationPredictions, find_coverage_stretch
from dklab.estimators.target_support import TargetSupport

NO_PRIOR = np.zeros(3)


def make_candidate(means, std, origin=-np.inf):
    stds = np.full((1, len(means)), std, float)
    return ValidationPredictions(np.ones(1), means[None], stds, np.array([origin]))


@pytest.mark.parametrize("error_weight", [1, 25])
def test_stacking_finds_the_true_candidate_and_scale(error_weight):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=2000)
    y = truth + rng.normal(0, 0.2, 2000)
    candidates = [make_candidate(0 * y, 1, -6), make_candidate(truth, 0.4), make_candidate(-y, 2)]
    problem = StackingProblem(candidates, y, TargetSupport(), error_weight)
    point, prior_counts = rng.normal(0, 0.3, 7), np.array([1, 0, 2])
    expected = approx_fprime(point, lambda v: problem.compute_objective(v, prior_counts)[0], 1e-7)
    np.testing.assert_allclose(
        problem.compute_objective(point, prior_counts)[1], expected, atol=1e-5
    )
    result = problem.fit_weights(NO_PRIOR)
    assert result.weights.tolist() == [0, 1, 0]
    assert result.scales[1] == pytest.approx(0.5, rel=0.08)
    assert result.tail_weight < 0.03


def test_high_error_weight_rejects_a_candidate_with_rare_gross_errors():
    rng = np.random.default_rng(0)
    candidates = [make_candidate(rng.normal(0, std, 3000), std) for std in (3, 0.1)]
    candidates.append(
        make_candidate(rng.normal(0, np.where(rng.random(3000) < 0.1, 2, 1e-3)), 1e-3)
    )
    by_density, by_error = (
        StackingProblem(candidates, np.zeros(3000), TargetSupport(), weight).fit_weights(NO_PRIOR)
        for weight in (0, 25)
    )
    assert by_density.weights[2] > 0.7
    assert by_error.weights[1] > 0.9


@pytest.mark.parametrize("errors", [stats.uniform(-1, 2), stats.dweibull(0.6), stats.t(2, 0, 30)])
def test_calibrated_interval_covers_errors_of_any_shape(errors):
    y = errors.rvs(4000, random_state=0)
    problem = StackingProblem([make_candidate(0 * y, 1)], y, TargetSupport())
    _, (scale,), tail, _ = problem.calibrate_coverage(problem.fit_weights(np.zeros(1)), np.inf)
    pit = (1 - tail) * stats.norm.cdf(y / scale) + tail * stats.norm.cdf(y / scale / 3)
    # The scale moves in steps of 2%, which for uniform errors are 2 points of coverage.
    assert 0.945 < np.mean(np.abs(pit - 0.5) < 0.475) < 0.98


def test_conformal_stretch_covers_new_rows_after_few_validation_rows():
    rng, members = np.random.default_rng(0), make_candidate(np.zeros(64), 0.8)
    stretches = [
        [find_coverage_stretch(members, 0, TargetSupport(), y, np.inf, flag) for flag in (0, 1)]
        for y in rng.normal(size=(100, 64))
    ]
    plain, conformal = np.mean(2 * stats.norm.cdf(1.96 * 0.8 * np.array(stretches)) - 1, 0)
    assert plain < 0.94
    assert conformal == pytest.approx(62 / 65, abs=0.008)  # the expected rank of a new row


def test_moment_score_is_the_t_density_of_the_mixture_moments():
    rng = np.random.default_rng(0)
    means, stds, y = rng.normal(size=(4, 9)), rng.uniform(0.5, 2, (4, 9)), rng.normal(size=9)
    halves = [(np.full(2, 0.5), means[i : i + 2], stds[i : i + 2]) for i in (0, 2)]
    loss, *_ = CandidateMoments.from_members(halves).compute_loss(
        y, np.array([0.2, 0.8]), np.array([4, 1])
    )
    weights, scaled = np.array([0.1, 0.1, 0.4, 0.4]), stds * [[2], [2], [1], [1]]
    mean = weights @ means
    scale = np.sqrt((weights @ (scaled**2 + means**2) - mean**2) / stats.t(4).var())
    constant = 2.5 * np.log(2) + stats.t(4, scale=0.5**0.5).logpdf(0)
    assert loss == pytest.approx(-np.sum(stats.t(4, mean, scale).logpdf(y) - constant))


def test_point_mass_turns_the_moment_score_off():
    X, y = np.arange(40.0)[:, None], np.linspace(-1, 1, 40)
    for values, is_scored in ((y.clip(0), False), (np.exp(-40 * y**2), True)):
        support = TargetSupport.fit(X, values)
        assert support.hard[0] == 0
        problem = StackingProblem([make_candidate(values + 0.1, 1)], values, support)
        assert bool(problem.moment_weight) == is_scored
