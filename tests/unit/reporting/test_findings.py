"""The sentences of the terminal and the report."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

from dklab.estimators.registry import EXTERNAL_COLORS
from dklab.evaluation.records import FitDetails, FitFailure
from dklab.evaluation.summary_records import RunFailure
from dklab.reporting.figures.problem import draw_figures
from dklab.reporting.findings import format_findings, has_fit_failures
from dklab.reporting.page import render_report
from dklab.reporting.records import StudyInfo
from synthetic_fits import make_dataset, make_fits, make_report

DATA = make_dataset()
ERRORS, OTHER_ERRORS = np.random.default_rng(1).normal(0, 0.05, (2, 100))
BASELINE_FITS = make_fits(DATA, "gp", DATA.y + ERRORS, 0.05)
BETTER_FITS = make_fits(DATA, "deep_kernel", DATA.y + ERRORS / 2, 0.025)


def render_page(*reports):
    return render_report(StudyInfo("study", {}, "cpu", {}, "results/study"), reports)


def render_findings(*reports):
    """The terminal's text, after checking that the page has each of its lines too."""
    text, page = (
        format_findings(reports),
        html.unescape(re.sub("</?a[^>]*>", "", render_page(*reports))),
    )
    for line in text.splitlines():
        assert line.strip().rstrip(".") in page or line.endswith("lists the others.")
    return text


def test_clean_win_has_no_caveat():
    lines = render_findings(make_report(DATA, BASELINE_FITS + BETTER_FITS)).splitlines()
    assert lines[0] == "A deep kernel helps on table: its RMSE is 50% lower than the baseline GP's."
    rmse = np.sqrt(np.mean(ERRORS**2)) / 2
    assert lines[2].startswith(f"  Keep deep_kernel: its RMSE on held-out rows is {rmse:.4f},")
    assert lines[3:] == ["    dklab predict 'my models/table.safetensors' new_rows.csv"]


def test_verdict_by_nlpd_claims_no_lower_error():
    errors = OTHER_ERRORS * 0.95 * np.linalg.norm(ERRORS) / np.linalg.norm(OTHER_ERRORS)
    fits = make_fits(DATA, "gp", DATA.y + ERRORS, 0.5)
    fits += make_fits(DATA, "deep_kernel", DATA.y + errors, 0.05)
    text = render_findings(make_report(DATA, fits))
    assert "helps on table, by NLPD alone" in text and "% lower" not in text


def test_conflicting_scores_are_both_stated():
    fits = BASELINE_FITS + make_fits(DATA, "deep_kernel", DATA.y + ERRORS / 2, 0.005)
    text = render_findings(make_report(DATA, fits))
    assert re.search("no clear difference.*50% lower.*NLPD. is clearly worse", text)
    assert "Use deep_kernel for point predictions only" in text and "Keep" not in text
    assert "For intervals, prefer gp" in text


def test_saved_deep_kernel_that_is_all_baseline_reports_baseline_scores():
    details = FitDetails("100% plain", baseline_weight=1.0)
    text = render_findings(make_report(DATA, BASELINE_FITS + BETTER_FITS, details))
    assert "in effect the baseline GP" in text and "Keep deep_kernel" not in text
    assert f"held-out rows is {np.sqrt(np.mean(ERRORS**2)):.4f}" in text


def test_rejected_miscalibrated_model_is_explained():
    fits = BASELINE_FITS + make_fits(DATA, "boosting", DATA.y + ERRORS * 0.9, 0.005)
    text = render_findings(make_report(DATA, fits))
    assert "Keep gp" in text and re.search("boosting .* intervals are too narrow", text)


def test_approximate_baseline_is_stated():
    fits = make_fits(DATA, "gp", DATA.y + ERRORS, 0.05, is_approximate=True)
    assert "GP is an approximation" in render_findings(make_report(DATA, fits + BETTER_FITS))


def test_better_third_model_is_stated():
    fits = BASELINE_FITS + BETTER_FITS + make_fits(DATA, "boosting", DATA.y + ERRORS / 4, 0.0125)
    assert "boosting has a lower RMSE than both" in render_findings(make_report(DATA, fits))


def test_absence_of_signal_is_stated():
    fits = make_fits(DATA, "gp", np.full(100, DATA.y.mean()), DATA.y.std())
    assert "better than a constant" in render_findings(make_report(DATA, fits))


def test_external_winner_is_plotted_and_named_but_not_saved():
    name = "<b>forest"
    external_fits = make_fits(DATA, name, DATA.y + ERRORS / 2, 0.025)
    report = make_report(DATA, BASELINE_FITS + external_fits)
    text = render_findings(report)
    assert f"external model {name} is the most accurate" in text and "Keep gp" in text
    figures = draw_figures(report.summary, DATA, report.final_fit)
    assert EXTERNAL_COLORS[0].lower().encode() in figures.ranking[0].panels[0]
    assert name not in render_page(replace(report, figures=figures))
    assert "No model was saved" in render_findings(make_report(DATA, external_fits))


@pytest.mark.parametrize(
    ("discounted", "expected"),
    [
        ([3, 70], r"Check rows 5, 72: .* exclude .* RMSE of gp is 6\.97\.\n.* is 0\.04"),
        ([], r"heavy-tailed: .* rows 5, 72, and its RMSE elsewhere is 0\.04(.|\n)* rows is 6\.97"),
    ],
)
def test_outlier_rows_are_named_by_file_row_with_both_errors(discounted, expected):
    data = replace(DATA, y=np.where(np.isin(np.arange(100), [3, 70]), 50, DATA.y))
    fits = make_fits(data, "gp", DATA.y + ERRORS, 0.05, outlier_indices=discounted)
    text = render_findings(make_report(data, fits))
    assert re.search(expected, text) and "constant" not in text


def test_row_discounted_only_on_all_rows_is_named():
    report = make_report(DATA, BASELINE_FITS, FitDetails("", outlier_indices=(7,)))
    assert "Check row 9: training discounted" in render_findings(report)


def test_simulator_runs_count_once_over_targets():
    runs = [RunFailure("model.py:solve", f"a={index}", "ValueError") for index in range(24)]
    reports = [make_report(DATA, BASELINE_FITS, name=name, run_failures=runs) for name in "abcd"]
    text = render_findings(*reports)
    assert "Failed: 24 simulator runs." in text and text.count("ValueError") == 1
    assert not has_fit_failures(reports)


def test_fits_with_one_cause_share_one_message():
    fits = [replace(fit, outcome=FitFailure("MemoryError")) for fit in BETTER_FITS[:3]]
    report = make_report(DATA, BASELINE_FITS + fits + BETTER_FITS[3:])
    text = render_findings(report)
    assert "no verdict" in text and "Failed: 3 fits." in text and has_fit_failures([report])
    assert text.count("MemoryError") == 1 and "deep_kernel failed in 3 of 10 fits" in text


def test_page_counts_actual_training_rows():
    report = make_report(DATA, BASELINE_FITS)
    assert report.summary.problem.train_row_count == 144
    assert "with 90 training rows per fit" in render_page(report)
