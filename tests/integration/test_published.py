"""The published study, through the workflow, and its report in a browser."""

import numpy as np
import pytest

from browser import open_page
from dklab.problems import mccormick
from dklab.reproductions.blog_gp import BlogGP
from harness import read_metrics, run_dklab


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    study_directory = tmp_path_factory.mktemp("published")
    output = run_dklab(
        study_directory, "run", "config/studies/published.yaml", "--config", "seeds=2"
    )
    assert "on hidden_regime" in output and "Report: reports/published.html" in output
    return study_directory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "model", "published", "tolerance"),
    [
        ("warmup", "rbf_gp", [0.0505], 0.001),
        ("hidden_regime", "rbf_gp", [0.3720, 0.1840, 0.880], 0.001),
        ("hidden_regime", "matern_gp", [0.1414, -0.6784, 0.968], 0.001),
        ("hidden_regime", "teacher_gp", [0.1180, 0.4891, 0.902], 0.001),
        ("hidden_regime", "learned_feature_gp", [0.1279], 0.005),
    ],
)
def test_notebook_scores_are_reproduced(study_directory, problem, model, published, tolerance):
    row = (
        read_metrics(study_directory, "published")
        .set_index(["problem", "model", "seed"])
        .loc[problem, model, 0]
    )
    actual = row[["rmse", "obs_nlpd", "obs_coverage95"]].tolist()[: len(published)]
    assert actual == pytest.approx(published, abs=tolerance)


@pytest.mark.parametrize(("deep", "published"), [(False, 4.20), (True, 0.80)])
def test_blog_errors_lie_within_range_over_20_seeds(deep, published):
    sides = set()
    for seed in range(20):
        data = mccormick.PROBLEM.make_dataset(seed)
        model = BlogGP(deep, seed).fit(data.X[:25], data.y[:25])
        error = np.mean((model.predict_distribution(data.X[25:]).mean - data.truth[25:]) ** 2)
        sides.add(error > published)
        if len(sides) == 2:
            break
    assert sides == {False, True}


@pytest.mark.slow
def test_report_renders_in_browser(study_directory):
    path = study_directory / "reports" / "published.html"
    assert path.stat().st_size < 10e6
    with open_page(path) as page:
        assert page.locator("section").first.get_attribute("id") == "findings"
        captions = page.locator("figcaption").all_text_contents()
        for title in [
            *(f"Notebook figure {n}" for n in range(1, 8)),
            "Blog figure 1",
            "Blog figure 2",
        ]:
            assert any(caption.startswith(title) for caption in captions), title
        claims = page.inner_text("#claims")
        assert all(
            word in claims for word in ("Scheidegger", "Ruglioni", "baseline GP", "0.372", "4.20")
        )

        page.click("#problem-mccormick summary:has-text('The published figures')")
        scene = page.locator("#mccormick-scene")
        scene.scroll_into_view_if_needed()
        eye = "element => element._fullLayout.scene._scene.getCamera().eye"
        before, box = scene.evaluate(eye), scene.bounding_box()
        page.mouse.move(box["x"] + 500, box["y"] + 200)
        page.mouse.down()
        page.mouse.move(box["x"] + 650, box["y"] + 200, steps=4)
        page.mouse.up()
        page.wait_for_timeout(500)
        assert scene.evaluate(eye) != pytest.approx(before, abs=0.01)


@pytest.mark.slow
def test_snakemake_report_includes_outputs(study_directory):
    run_dklab(
        study_directory,
        "run",
        "config/studies/published.yaml",
        "--report",
        "out.html",
        "--config",
        "seeds=2",
    )
    page = (study_directory / "out.html").read_text()
    assert "metrics.csv" in page and "hidden_regime-slices-1.svg" in page
