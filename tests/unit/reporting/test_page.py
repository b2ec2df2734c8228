"""The report's summary table, navigation, glossary and sensitivity section."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import dklab
from dklab.data.dataset import Dataset
from dklab.evaluation.records import FitDetails, FitFailure
from dklab.reporting.failures import collect_failures
from dklab.reporting.figures.sensitivity import draw_sensitivity
from dklab.reporting.figures.theme import use_theme
from dklab.reporting.glossary import link_terms
from dklab.reporting.overview import make_overview
from dklab.reporting.page import render_report
from dklab.reporting.records import StudyInfo
from synthetic_fits import make_dataset, make_fits, make_report

DATA = make_dataset()
ERRORS = np.random.default_rng(1).normal(0, 0.1, 100)
FITS = make_fits(DATA, "gp", DATA.y + ERRORS, 0.1)
FITS += make_fits(DATA, "deep_kernel", DATA.y + ERRORS / 2, 0.05)


def render_page(report, **config):
    return render_report(StudyInfo("study", config, "cpu", {}, "results/study"), [report])


@pytest.mark.parametrize(
    ("baseline_weight", "model", "errors", "grade"),
    [(0.2, "deep_kernel", ERRORS / 2, "very accurate"), (1, "gp", ERRORS, "accurate")],
)
def test_overview_scores_the_model_that_was_saved(baseline_weight, model, errors, grade):
    report = make_report(DATA, FITS, FitDetails("", baseline_weight=baseline_weight))
    overview = make_overview(report)
    assert (overview.scores.model, overview.grade) == (model, grade)
    assert overview.r_squared == pytest.approx(r2_score(DATA.y, DATA.y + errors))


def test_title_is_text():
    page = render_page(make_report(DATA, FITS), title="<i>R & D")
    assert "<title>&lt;i&gt;R &amp; D</title>" in page and "<h1>&lt;i&gt;R &amp; D</h1>" in page


def test_every_link_resolves_and_glossary_has_only_used_terms():
    page = render_page(make_report(DATA, FITS))
    anchors = re.findall(r' id="([^"]*)"', page)
    assert len(anchors) == len(set(anchors))
    assert {"problem-table", "term-nlpd"} <= set(re.findall(r'href="#([^"]*)"', page)) <= {*anchors}
    assert "term-crps" in anchors and "term-kucherenko-indices" not in anchors


def test_only_first_mention_of_a_term_is_linked():
    markup = link_terms("<b> RMSE, RMSE and my_sd")
    assert markup.count("<a ") == 1 and markup.startswith("&lt;b&gt; <a ")


def test_failed_sensitivity_is_reported_beside_the_findings():
    report = replace(make_report(DATA, FITS), sensitivity=FitFailure("MemoryError"))
    assert collect_failures([report]).has_fit_failures
    assert "table: sensitivity failed: MemoryError" in render_page(report)


def test_main_effects_show_dates_categories_and_missing_values():
    rng = np.random.default_rng(0)
    days, is_south, has_size = rng.integers(0, 900, 60), *(rng.random((2, 60)) < 0.5)
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "town": np.where(is_south, "south", None),
            "size": np.where(has_size, rng.random(60), np.nan),
        }
    )
    y = days / 500 + is_south + has_size
    model = dklab.GPRegressor(structure="ard").fit(table, y)
    data = Dataset(model.converter_.to_matrix(table), y, model.converter_.columns)
    with use_theme({}):
        _, main_effects = draw_sensitivity(dklab.compute_sobol_indices(model), data)
    text = b"".join(main_effects.panels).decode()
    assert all(f">{label}<" in text for label in ("2021", "south", "(missing)", "where missing"))
