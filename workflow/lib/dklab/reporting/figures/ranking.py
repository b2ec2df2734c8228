"""The models side by side: their ranking, their cost, and how both change with more rows."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import compress

import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes

from dklab.estimators.registry import BASELINE, DEEP_KERNEL
from dklab.evaluation.ranking import pool_rmse
from dklab.evaluation.summary_records import Estimate, ProblemSummary, RankingRow, SizeComparison
from dklab.evaluation.tables import make_fit_table
from dklab.reporting.figures.theme import (
    TEXT_COLOR,
    format_label,
    get_color,
    make_panel,
    render_figure,
    set_log_ticks,
)
from dklab.reporting.records import ReportFigure
from dklab.utils.formatting import format_number

__all__ = ["draw_model_comparison"]


def draw_model_comparison(summary: ProblemSummary, target: str) -> Iterator[ReportFigure]:
    mode = summary.problem.headline_mode
    ranking = [row for row in summary.headline_ranking if not row.failure_count]
    if not ranking:
        return
    metrics = make_fit_table(summary.problem, summary.rescored_fits or summary.fits)
    metrics = metrics[metrics["mode"] == mode]
    rmse_label = f"RMSE of {format_label(target, 30)}"
    panels = [
        _draw_splits(
            metrics[metrics["size"] == summary.problem.train_row_count], ranking, rmse_label
        )
    ]
    if any(row.versus_baseline for row in ranking):
        panels.append(_draw_ratios(ranking))
    yield render_figure("ranking", "Ranking", f"Mode {mode}. Further left is better.", panels)

    best = min(ranking, key=lambda row: (row.uses_oracle_feature, row.rmse.overall))
    fastest = min(ranking, key=lambda row: row.fit_seconds.median)

    def format_cost(row: RankingRow) -> str:
        return f"{row.model}, fits in {format_number(row.fit_seconds.median, 2)} s"

    caption = f"The most accurate model, {format_cost(best)}"
    if fastest is not best:
        caption += f"; the fastest, {format_cost(fastest)}"
    yield render_figure(
        "cost", "Accuracy against cost", caption + ".", [_draw_cost(ranking, rmse_label)]
    )

    comparisons = [each for each in summary.comparisons if each.mode == mode]
    if len(comparisons) > 1:
        yield _draw_learning_curves(metrics, comparisons, rmse_label)


def _draw_splits(metrics: pd.DataFrame, ranking: Sequence[RankingRow], rmse_label: str) -> Axes:
    order = [row.model for row in ranking]
    axes = make_panel("Each split, and the pooled RMSE", height=1.3 + 0.4 * len(order))
    plotted = metrics[metrics["model"].isin(order)].groupby("model").head(200)
    palette = {model: get_color(model) for model in order}
    seaborn.stripplot(
        plotted, x="rmse", y="model", hue="model", order=order, palette=palette, alpha=0.6, ax=axes
    )
    pooled = [row.rmse.overall for row in ranking]
    axes.scatter(pooled, range(len(order)), marker="|", s=300, color=TEXT_COLOR, zorder=5)
    axes.set(xlabel=rmse_label, ylabel="", ylim=(len(order) - 0.5, -0.5))
    axes.locator_params("x", nbins=5)
    return axes


def _draw_ratios(ranking: Sequence[RankingRow]) -> Axes:
    height = 1.3 + 0.4 * len(ranking)
    axes = make_panel("Paired with gp, with 95% intervals", "RMSE ÷ that of gp", height=height)
    for index, row in enumerate(ranking):
        estimate = row.versus_baseline.rmse_ratio if row.versus_baseline else Estimate(1, 1, 1)
        ratio, low, high = estimate.value, estimate.low, estimate.high
        axes.plot(
            np.clip([low, high], 1e-6, 1e6), [index] * 2, color=get_color(row.model), linewidth=2
        )
        axes.plot(np.clip(ratio, 1e-6, 1e6), index, "o", color=get_color(row.model))
    axes.axvline(1, color=TEXT_COLOR, linewidth=0.8, zorder=0)
    axes.update_datalim([(0.8, 0), (1.25, 0)])  # so that a negligible difference is not magnified
    axes.set(xscale="log", ylim=(len(ranking) - 0.5, -0.5))
    axes.set_yticks(range(len(ranking)), [row.model for row in ranking])
    set_log_ticks(axes.xaxis)
    return axes


def _draw_cost(ranking: Sequence[RankingRow], rmse_label: str) -> Axes:
    axes = make_panel("Lower left is better", "seconds for one fit", rmse_label, height=2.9)
    for row, marker in zip(ranking, "osD^vP<>X*" * len(ranking), strict=False):
        seconds, model = row.fit_seconds.median, row.model
        axes.plot(
            seconds, row.rmse.overall, marker, color=get_color(model), markersize=8, label=model
        )
    axes.set_xscale("log")
    axes.margins(x=0.15)
    axes.set_ylim(0, 1.15 * max(row.rmse.overall for row in ranking) or 1)
    set_log_ticks(axes.xaxis)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0, frameon=True)
    return axes


def _draw_learning_curves(
    metrics: pd.DataFrame, comparisons: Sequence[SizeComparison], rmse_label: str
) -> ReportFigure:
    """`comparisons` starts with the largest size."""
    # Failed simulator runs and unequal folds make a fit smaller than its nominal size.
    by_size = metrics.assign(n_train=metrics["n_train"].fillna(metrics["size"])).groupby("size")
    row_counts = [round(by_size["n_train"].mean()[each.size]) for each in comparisons]

    curves = make_panel("Pooled error on held-out rows", "training rows", rmse_label)
    for model in (BASELINE, DEEP_KERNEL):
        fits = metrics[metrics["model"] == model]
        rmse = [pool_rmse(fits[fits["size"] == each.size]) for each in comparisons]
        curves.plot(row_counts, rmse, "o-", color=get_color(model), label=model)
    curves.legend()
    ratios = make_panel("deep_kernel, with its 95% interval", "training rows", "RMSE ÷ that of gp")
    ratio, low, high = np.clip(
        [astuple(each.comparison.rmse_ratio) for each in comparisons], 1e-6, 1e6
    ).T
    ratios.plot(row_counts, ratio, "o-", color=get_color(DEEP_KERNEL))
    ratios.fill_between(row_counts, low, high, color=get_color(DEEP_KERNEL), alpha=0.2, linewidth=0)
    ratios.axhline(1, color=TEXT_COLOR, linewidth=0.8)
    ratios.update_datalim([(row_counts[0], 0.8), (row_counts[0], 1.25)])
    ratios.set_yscale("log")
    set_log_ticks(ratios.yaxis)
    for axes in (curves, ratios):
        axes.set_xscale("log")
        axes.set_xticks(row_counts, [f"{count:,}" for count in row_counts])
        axes.minorticks_off()

    helps = [each.comparison.verdict == "helps" for each in comparisons]
    counts = [f"{count:,}" for count in compress(row_counts, helps)][::-1]
    if not counts:
        caption = "The deep kernel does not clearly help at any of these sizes."
    elif helps == sorted(helps, reverse=True):
        caption = f"The deep kernel helps from {counts[0]} training rows on."
    else:
        caption = f"The deep kernel helps at {' and '.join(counts)} training rows only."
    if any(each.comparison.deciding_scores == ("nlpd",) for each in compress(comparisons, helps)):
        caption += " Where the ratio's interval includes 1, NLPD alone shows that."
    return render_figure("learning-curves", "Learning curves", caption, [curves, ratios])
