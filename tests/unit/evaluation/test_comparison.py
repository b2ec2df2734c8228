"""Paired comparisons and their verdicts."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dklab.evaluation.comparison import compare_paired

BASELINE_RMSE = np.linspace(1, 2, 10)
JITTER = np.tile([0.99, 1.01], 5)


def make_metrics(rmse, seed_count=1, nlpd=None, test_row_counts=10):
    seeds, folds = np.divmod(np.arange(seed_count * len(rmse)), len(rmse))
    nlpd = np.log(rmse) if nlpd is None else nlpd
    return pd.DataFrame(
        {"seed": seeds, "fold": folds, "rmse": rmse[folds], "nlpd": nlpd[folds]}
        | {"n_test": test_row_counts, "n_available": 90}
    )


@pytest.mark.parametrize(
    ("rmse", "nlpd", "verdict", "deciding_scores"),
    [
        (BASELINE_RMSE * 0.7 * JITTER, None, "helps", ("rmse", "nlpd")),
        (BASELINE_RMSE * 0.7, np.log(BASELINE_RMSE), "helps", ("rmse",)),
        (BASELINE_RMSE * 0.85 * JITTER**30, np.log(BASELINE_RMSE) - 1, "helps", ("nlpd",)),
        (BASELINE_RMSE * 1.3 * JITTER, None, "hurts", ("rmse", "nlpd")),
        (BASELINE_RMSE, None, "no clear difference", ()),
        (BASELINE_RMSE * 0.99, None, "no clear difference", ()),
        (BASELINE_RMSE * 0.85 * JITTER**30, None, "no clear difference", ()),
        (BASELINE_RMSE * 0.7, np.log(BASELINE_RMSE) + 3, "no clear difference", ()),
        (np.where(BASELINE_RMSE > 1.9, np.nan, BASELINE_RMSE / 2), None, "failed", ()),
    ],
)
def test_verdict_and_deciding_scores(rmse, nlpd, verdict, deciding_scores):
    actual = compare_paired(make_metrics(rmse, nlpd=nlpd), make_metrics(BASELINE_RMSE), "random")
    assert (actual.verdict, actual.deciding_scores) == (verdict, deciding_scores)


def test_nlpd_interval_matches_scipy_with_nadeau_bengio_correction():
    differences = np.random.default_rng(0).normal(size=10)
    candidate = make_metrics(BASELINE_RMSE, nlpd=differences)
    baseline = make_metrics(BASELINE_RMSE, nlpd=np.zeros(10))
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    independent = compare_paired(candidate, baseline, "holdout").nlpd_difference
    assert astuple(independent) == pytest.approx((differences.mean(), *expected))
    corrected = compare_paired(candidate, baseline, "random").nlpd_difference
    expected_width = (expected.high - expected.low) * np.sqrt(1 + 10 / 9)
    assert corrected.high - corrected.low == pytest.approx(expected_width)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_ratio_is_that_of_pooled_errors_with_unequal_folds(scale):
    rng = np.random.default_rng(0)
    row_counts = np.array([2, 30, 5, 11])
    errors = rng.standard_t(3, (2, row_counts.sum()))
    folds = np.split(errors, row_counts.cumsum()[:-1], axis=1)
    fold_rmse = np.sqrt([np.mean(fold**2, axis=1) for fold in folds]).T * scale
    ratio = compare_paired(
        *(make_metrics(rmse, test_row_counts=row_counts) for rmse in fold_rmse), "group"
    ).rmse_ratio
    assert ratio.value == pytest.approx(np.linalg.norm(errors[0]) / np.linalg.norm(errors[1]))
    assert ratio.low < ratio.value < ratio.high


def test_zero_errors_are_a_tie():
    exact = make_metrics(np.zeros(5), nlpd=np.zeros(5))
    comparison = compare_paired(exact, exact, "random")
    assert (comparison.verdict, comparison.rmse_ratio.value) == ("no clear difference", 1)


@pytest.mark.parametrize("scheme", ["fold", "time", "group"])
def test_seeds_that_repeat_the_same_folds_add_no_evidence(scheme):
    rmse = np.array([0.7, 0.95, 0.6, 0.85])
    assert [
        compare_paired(make_metrics(rmse, count), make_metrics(np.ones(4), count), scheme).verdict
        for count in (1, 20)
    ] == ["no clear difference"] * 2


def test_equal_models_with_heavy_tails_rarely_help():
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(200):
        squares = (np.where(rng.random(120) < 0.05, 8, 1) * rng.normal(size=(2, 120))) ** 2
        order = rng.permuted(np.tile(np.arange(120), (10, 1)), axis=1)
        candidate, baseline = (
            make_metrics(np.ones(10), 10).assign(rmse=np.sqrt(errors), nlpd=errors / 8)
            for errors in squares[:, order].reshape(2, 100, 12).mean(2)
        )
        verdicts.append(compare_paired(candidate, baseline, "random").verdict)
    assert verdicts.count("helps") <= 10
