"""Rankings, recommendations and the treatment of outlier rows."""

from dataclasses import replace

import numpy as np
import pytest

from dklab.evaluation.records import FitFailure
from dklab.evaluation.tables import make_metrics_table, make_prediction_table, make_verdict_table
from synthetic_fits import make_dataset, make_fits, make_summary

DATA = make_dataset()
ERRORS = np.random.default_rng(1).normal(0, 0.05, 100)


def make_scaled_fits(model, error_scale=1.0, std_scale=1.0):
    return make_fits(DATA, model, DATA.y + error_scale * ERRORS, 0.05 * error_scale * std_scale)


def test_ranking_uses_pooled_rmse():
    # By the mean over folds, one large error would cost boosting only 0.032.
    concentrated = np.where(np.arange(100) == 0, 1, 1e-3)
    fits = make_scaled_fits("gp") + make_fits(DATA, "boosting", DATA.y + concentrated, 0.1)
    ranking = make_summary(DATA, fits).headline_ranking
    assert [row.model for row in ranking] == ["gp", "boosting"]
    expected = np.sqrt([np.mean(ERRORS**2), np.mean(concentrated**2)])
    assert [row.rmse.overall for row in ranking] == pytest.approx(expected)


def test_failed_and_oracle_models_are_unranked_and_simpler_model_wins_tie():
    scales = {"gp": 1, "deep_kernel": 0.99, "teacher_gp": 0.1, "boosting": 0.1}
    fits = [fit for model, scale in scales.items() for fit in make_scaled_fits(model, scale)]
    fits[-1] = replace(fits[-1], outcome=FitFailure("error"))
    summary = make_summary(DATA, fits)
    assert [(row.model, row.rank) for row in summary.headline_ranking] == [
        ("deep_kernel", 1),
        ("gp", 2),
        ("teacher_gp", None),
        ("boosting", None),
    ]
    assert np.isnan(summary.headline_ranking[-1].rmse.overall)
    assert summary.recommended_model == "gp"


@pytest.mark.parametrize(
    ("error_scale", "std_scale", "gp_std_scale", "expected"),
    [
        (0.85, 1, 1, "boosting"),
        (0.85, 0.1, 1, "gp"),
        (0.85, 0.6, 1, "gp"),
        (0.85, 0.1, 0.6, "gp"),
        (0.85, 0.6, 0.1, "boosting"),
        (0.3, 0.1, 1, "boosting"),
    ],
)
def test_poor_coverage_loses_to_calibrated_model_of_similar_error(
    error_scale, std_scale, gp_std_scale, expected
):
    fits = make_scaled_fits("gp", 1, gp_std_scale)
    fits += make_scaled_fits("boosting", error_scale, std_scale)
    assert make_summary(DATA, fits).recommended_model == expected


def test_tables_have_documented_columns_and_ignore_fit_order():
    fits = make_scaled_fits("gp") + make_scaled_fits("deep_kernel", 0.5)
    summary = make_summary(DATA, fits)
    metrics = make_metrics_table([summary])
    assert ",".join(metrics) == (
        "problem,model,mode,seed,fold,size,n_train,n_test,rmse,nlpd,coverage95,crps,"
        "obs_nlpd,obs_coverage95,fit_seconds,fitted,status,error"
    )
    assert metrics.equals(make_metrics_table([make_summary(DATA, fits[9::-1] + fits[:9:-1])]))
    verdict = make_verdict_table([summary]).iloc[0]
    assert (verdict["verdict"], verdict["decided_by"]) == ("helps", "rmse and nlpd")
    assert verdict["rmse_ratio"] == pytest.approx(0.5)
    predictions = make_prediction_table(DATA, fits).query("model == 'gp'").sort_values("row")
    np.testing.assert_array_equal(predictions["row"], DATA.row_numbers)
    np.testing.assert_allclose(predictions["mean"] - predictions["observed"], ERRORS)
    np.testing.assert_allclose(predictions["upper"] - predictions["mean"], 0.098, rtol=1e-3)


def summarize_with_targets(targets, discounted, data=DATA, deep_kernel_predicts_them=False):
    """The deep kernel has half of the GP's error, except at the rows in `targets`."""
    y = data.y.copy()
    y[list(targets)] = list(targets.values())
    deep_kernel_mean = (y if deep_kernel_predicts_them else data.y) + ERRORS / 2
    corrupted = replace(data, y=y)
    fits = make_fits(corrupted, "gp", data.y + ERRORS, 0.05, 2, outlier_indices=discounted)
    return make_summary(
        corrupted, fits + make_fits(corrupted, "deep_kernel", deep_kernel_mean, 0.025, 2)
    )


def test_gross_targets_do_not_mask_verdict_and_stay_in_metrics_table():
    summary = summarize_with_targets({3: 50, 70: 50}, [3, 70])
    assert summary.outliers.excluded_indices == [3, 70]
    assert summary.comparisons[0].comparison.verdict == "helps"
    expected = np.sqrt(np.mean(np.delete(ERRORS, [3, 70]) ** 2))
    assert summary.get_row("gp").rmse.overall == pytest.approx(expected)
    assert summary.outliers.rmse_on_all_rows["gp"] == pytest.approx(7.07, rel=0.02)
    assert make_metrics_table([summary])["rmse"].max() > 15


@pytest.mark.parametrize(
    ("targets", "discounted", "deep_kernel_predicts_them"),
    [
        pytest.param({3: 50, 70: 50}, [], False, id="no fit discounted them"),
        pytest.param({3: 50, 70: 50}, [3, 70], True, id="one model predicts them"),
        pytest.param({3: DATA.y[3] + 1}, [3], False, id="error within the target's range"),
        pytest.param(dict.fromkeys(range(10), 50), range(10), False, id="a tenth of the rows"),
    ],
)
def test_real_tails_stay_in_scores(targets, discounted, deep_kernel_predicts_them):
    summary = summarize_with_targets(targets, discounted, DATA, deep_kernel_predicts_them)
    assert summary.outliers.excluded_indices == []
    assert summary.get_row("gp").rmse.overall > 0.1


def test_gross_input_is_excluded():
    X = DATA.X.copy()
    X[5, 0] = 9999
    assert summarize_with_targets({}, [5], replace(DATA, X=X)).outliers.excluded_indices == [5]


def test_gross_target_in_last_period_is_excluded():
    data = replace(DATA, scheme="time", labels=np.arange(100))
    outliers = summarize_with_targets({3: 50, 99: 50}, [3], data).outliers
    assert (outliers.discounted_indices, outliers.excluded_indices) == ([3], [99])


def test_target_std_is_that_of_the_scored_values():
    assert make_summary(DATA, make_scaled_fits("gp")).target_std == pytest.approx(DATA.y.std())
    formula = replace(DATA, scheme="holdout", labels=np.repeat([1, 0], 50), truth=2 * DATA.y)
    summary = make_summary(formula, make_scaled_fits("gp"))
    assert summary.target_std == pytest.approx(2 * DATA.y[50:].std())
