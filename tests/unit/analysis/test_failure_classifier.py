import numpy as np
import pytest
from scipy.special import ndtr

from dklab.analysis.failure_classifier import FailureClassifier, _run_ep
from dklab.simulation.designs import Design
from dklab.simulation.input_space import Input, InputSpace

SPACE = InputSpace.from_config({"a": [0, 1], "b": [0, 1], "c": {"values": ["x", "y", "z"]}})
ROWS, TEST_ROWS = Design().make_rows(SPACE, 100), Design("random").make_rows(SPACE, 1000)


def test_expectation_propagation_matches_importance_sampling():
    rng, signs = np.random.default_rng(0), np.array([1.0, 1, -1, 1, -1])
    covariance = 4 * np.exp(-np.abs(np.subtract.outer(range(5), range(5))) / 2)
    draws = rng.multivariate_normal(np.zeros(5), covariance, 200_000)
    likelihoods = ndtr(signs * draws).prod(1)
    posterior = _run_ep(covariance, signs, np.zeros((2, 5)))
    assert posterior.log_evidence == pytest.approx(np.log(likelihoods.mean()), abs=0.03)
    expected_mean = np.average(draws, 0, likelihoods)
    np.testing.assert_allclose(covariance @ posterior.weights, expected_mean, atol=0.03)


@pytest.mark.parametrize(
    "is_failing",
    [lambda a, b, c: a + b > 1.3, lambda a, b, c: (c == 1) & (b < 0.7)],
    ids=["oblique", "category"],
)
def test_safe_rows_rarely_fail_and_cover_most_of_the_rest(is_failing):
    classifier = FailureClassifier.fit(SPACE.inputs, ROWS, is_failing(*ROWS.T))
    risks, is_failed = classifier.predict_probability(TEST_ROWS), is_failing(*TEST_ROWS.T)
    is_safe = risks <= classifier.compute_max_risk()
    assert np.mean((risks > 0.5) == is_failed) > 0.95
    assert is_failed[is_safe].mean() < 0.01 and is_safe[~is_failed].mean() > 0.8


def test_random_failures_exclude_no_region():
    is_failed = np.random.default_rng(0).random(len(ROWS)) < 0.2
    classifier = FailureClassifier.fit(SPACE.inputs, ROWS, is_failed)
    risks = classifier.predict_probability(TEST_ROWS)
    assert np.mean(risks > 0.5) < 0.01 and np.mean(risks <= classifier.compute_max_risk()) > 0.8


def test_state_survives_a_prediction():
    rows = np.random.default_rng(0).random((20, 1))
    classifier = FailureClassifier.fit([Input("a", 0, 1)], rows, rows[:, 0] > 0.5)
    expected = classifier.predict_probability(rows)
    restored = FailureClassifier.from_state_dict(classifier.to_state_dict())
    np.testing.assert_array_equal(restored.predict_probability(rows), expected)
