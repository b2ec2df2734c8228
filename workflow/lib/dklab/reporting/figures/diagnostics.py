"""Diagnostics of a cross-validated problem, each a figure and one computed sentence."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from dklab.analysis.diagnostics import (
    compute_coverage_by_region,
)
from dklab.data.dataset import Dataset
from dklab.data.splits import count_folds, split_rows
from dklab.evaluation.metrics import is_covered
from dklab.evaluation.records import HeldOutPredictions
from dklab.evaluation.summary_records import ProblemSummary
from dklab.preprocessing.applicability_domain import ApplicabilityDomain
from dklab.reporting.figures.features import draw_learned_features
from dklab.reporting.figures.paths import draw_paths
from dklab.reporting.figures.theme import (
    TEXT_COLOR,
    draw_scatter,
    get_color,
    make_panel,
    render_figure,
)
from dklab.reporting.records import ReportFigure
from dklab.utils.formatting import format_number, format_percent

__all__ = ["draw_diagnostics"]


def draw_diagnostics(
    summary: ProblemSummary, data: Dataset, input_order: Sequence[int]
) -> Iterator[ReportFigure]:
    """`input_order` has the indices of the columns, the most important first."""
    model = summary.recommended_model
    assert model is not None
    held_out = summary.predictions[model]
    yield from draw_paths(held_out, model, data)
    yield _draw_calibration(summary.predictions, model, data, input_order)
    yield _draw_residuals(held_out, model, data)
    yield from draw_learned_features(summary)
    yield _draw_outside_rows(summary, held_out, model, data)


def _draw_calibration(
    predictions: Mapping[str, HeldOutPredictions],
    model: str,
    data: Dataset,
    input_order: Sequence[int],
) -> ReportFigure:
    overall = make_panel("Overall", "stated probability of the interval", "share of rows inside it")
    levels = np.linspace(0, 1, 21)
    for name, held_out in predictions.items():
        inside = [is_covered(held_out.cdf, level).mean() for level in levels]
        overall.plot(levels, inside, color=get_color(name), label=name)
    overall.axline((0, 0), slope=1, color=TEXT_COLOR, linestyle="--", linewidth=1)
    overall.legend()

    held_out = predictions[model]
    region_variables = {f"predicted {data.target}": held_out.mean}
    numeric = [i for i in input_order if data.columns[i]["kind"] == "number"]
    for index in numeric[:1]:
        region_variables[data.columns[index]["name"]] = data.X[held_out.row_indices, index]
    panels, regions = [overall], []
    for name, values in region_variables.items():
        axes = make_panel(f"{model}, by region", name, "coverage of the 95% interval")
        parts = compute_coverage_by_region(values, is_covered(held_out.cdf))
        ranges = [f"{format_number(low)}\nto {format_number(high)}" for low, high, _ in parts]
        coverages = [coverage for _, _, coverage in parts]
        axes.plot(range(len(parts)), coverages, "o", color=get_color(model), markersize=8)
        axes.axhline(0.95, color=TEXT_COLOR, linestyle="--", linewidth=1)
        axes.set_xticks(range(len(parts)), ranges)
        axes.set(ylim=(min([0.8, *coverages]) - 0.03, 1.01), xlim=(-0.5, len(parts) - 0.5))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        panels.append(axes)
        regions += [(coverage, name, low, high) for low, high, coverage in parts]
    coverage, name, low, high = min(regions)
    caption = (
        f"At the first seed, the 95% intervals of {model} cover "
        f"{format_percent(is_covered(held_out.cdf).mean())} of held-out rows, "
        f"and least ({format_percent(coverage)}) where {name} is "
        f"{format_number(low)} to {format_number(high)}."
    )
    return render_figure("calibration", "Whether the intervals hold", caption, panels)


def _draw_residuals(held_out: HeldOutPredictions, model: str, data: Dataset) -> ReportFigure:
    y, predicted = held_out.observed, f"predicted {data.target}"
    errors = y - held_out.mean
    fit = make_panel(f"{model} on held-out rows", predicted, f"observed {data.target}")
    draw_scatter(fit, held_out.mean, y, get_color(model))
    fit.plot(*[[y.min(), y.max()]] * 2, color=TEXT_COLOR, linestyle="--", linewidth=1)
    residuals = make_panel("Residuals", predicted, "observed − predicted")
    draw_scatter(residuals, held_out.mean, errors, get_color(model))
    residuals.axhline(0, color=TEXT_COLOR, linestyle="--", linewidth=1)
    squares = np.sort(errors**2)
    tail_fraction = squares[-max(len(y) // 20, 1) :].sum() / (squares.sum() or np.inf)
    caption = (
        f"The average residual is {format_number(errors.mean(), 2)}, and the worst 5% of rows make "
        f"{format_percent(tail_fraction)} of the squared error (28% for normal errors)."
    )
    return render_figure("residuals", "Residuals", caption, [fit, residuals])


def _draw_outside_rows(
    summary: ProblemSummary, held_out: HeldOutPredictions, model: str, data: Dataset
) -> ReportFigure:
    flags = np.zeros(len(data.y), bool)
    for fold in range(count_folds(data, summary.problem.fold_count)):
        train, test = split_rows(data, summary.fits[0].seed, fold, summary.problem.fold_count)
        flags[test] = ApplicabilityDomain.fit(data.X[train], data.columns).is_outside(data.X[test])
    outside, errors = (
        flags[held_out.row_indices],
        np.abs(held_out.observed - held_out.mean),
    )
    axes = make_panel(
        f"{model} on held-out rows", "predicted sd", f"absolute error in {data.target}"
    )
    draw_scatter(axes, held_out.std[~outside], errors[~outside], get_color(model), "inside")
    caption = (
        "No held-out row lay outside its training data, so these scores say nothing of such rows."
    )
    if outside.any():
        step, row_indices = outside.sum() // 200 + 1, np.unique(held_out.row_indices)
        axes.plot(
            held_out.std[outside][::step],
            errors[outside][::step],
            "x",
            color=TEXT_COLOR,
            label="outside",
        )
        caption = (
            f"Held-out rows outside their training data: {flags[row_indices].sum():,} of "
            f"{len(row_indices):,}, "
            f"with an RMSE of {format_number(np.sqrt(np.mean(errors[outside] ** 2)))} against "
            f"{format_number(np.sqrt(np.mean(errors**2)))} over all rows."
        )
        axes.legend()
    return render_figure("outside", "Rows outside the training data", caption, [axes])
