"""Which inputs matter, and how the output changes with each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from dklab.analysis.sensitivity.records import SOBOL, SobolIndices
from dklab.data.dataset import Column, Dataset, get_level_names
from dklab.reporting.figures.theme import (
    MAX_POINT_COUNT,
    TEXT_COLOR,
    format_label,
    make_panel,
    render_figure,
    set_log_ticks,
)
from dklab.reporting.records import ReportFigure
from dklab.utils.formatting import MISSING_LABEL, format_percent

__all__ = ["draw_sensitivity", "rank_inputs"]

MAX_BAR_COUNT, MAX_PAIR_COUNT, MAX_CURVE_COUNT, MAX_CATEGORY_COUNT = 15, 5, 6, 10
MIN_SHARE = 0.01
FIRST_ORDER_COLOR, TOTAL_ORDER_COLOR = "#b9d6e5", "#4a90b5"
MEAN_COLOR, DATA_COLOR = "#1f5673", "#9aa3ad"
CURVE_COLORS = (MEAN_COLOR, "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#777777")
SHARE_LABEL = "share of the predictions' variance"


def rank_inputs(result: SobolIndices) -> pd.DataFrame:
    """Return the indices, sorted by `share`: the larger of each input's two."""
    table = result.indices
    table["share"] = table[["first_order", "total_order"]].max(axis=1)
    return table.sort_values("share", ascending=False, kind="stable")


def draw_sensitivity(result: SobolIndices, data: Dataset) -> Iterator[ReportFigure]:
    ranked = rank_inputs(result)
    yield _draw_indices(result, ranked)
    leading = ranked[ranked["share"] >= MIN_SHARE].head(MAX_CURVE_COUNT)
    if leading.empty:
        return
    if data.paths is not None:
        yield _draw_path(result, leading["input"].tolist(), data.target)
    effects = result.main_effects
    curves = {index: effects[effects["input"] == name] for index, name in leading["input"].items()}
    panels = [_draw_main_effect(curve, data, index) for index, curve in curves.items()]
    means = pd.concat(curves.values())["mean"]
    for axes in panels:
        _scale_output_axis(axes, data.y, means.to_numpy())
    target_label = (
        data.target if data.paths is None else f"{data.target}, averaged over its positions,"
    )
    caption = (
        f"The mean prediction of {target_label} at each value of one input, with its 95% "
        "interval. Gray points are the data, which scatter because the other inputs vary too."
    )
    if result.measure != SOBOL:
        caption += " A curve includes the effect of the inputs that move together with this one."
    yield render_figure("main-effects", "The output against each input", caption, panels)


def _draw_indices(result: SobolIndices, ranked: pd.DataFrame) -> ReportFigure:
    shown = ranked.head(MAX_BAR_COUNT)
    axes = _make_bar_panel("Each input", [format_label(name, 24) for name in shown["input"]])
    total_label = "with interactions" if result.measure == SOBOL else "unique"
    _draw_bars(axes, shown, "first_order", FIRST_ORDER_COLOR, -0.2, "alone (first order)")
    _draw_bars(axes, shown, "total_order", TOTAL_ORDER_COLOR, 0.2, f"{total_label} (total)")
    axes.figure.legend(loc="outside lower right", ncols=2)
    panels, leader = [axes], ranked.iloc[0]
    caption = (
        f"{leader['input']} matters most, with {format_percent(leader['share'])} of the variance. "
        f"Inputs with 1% or more: {(ranked['share'] >= MIN_SHARE).sum()} of {len(ranked)}."
    )
    if not leader["share"]:
        caption = "The predictions depend on none of the inputs."
    pairs = result.pairs[result.pairs["second_order_low"] >= MIN_SHARE].head(MAX_PAIR_COUNT)
    if len(pairs):
        names = pairs[["input", "other_input"]].map(format_label, width=22)
        panels.append(
            _make_bar_panel("Pairs that interact", names.agg(" ×\n".join, axis=1).tolist())
        )
        _draw_bars(panels[-1], pairs, "second_order", TOTAL_ORDER_COLOR)
        panels[-1].set_xlim(axes.get_xlim())
        caption += " A pair's share is what the two explain together beyond their first orders."
    caption += " Lines are 95% intervals."
    return render_figure("importance", f"{result.measure} indices", caption, panels)


def _make_bar_panel(title: str, labels: list[str]) -> Axes:
    axes = make_panel(title, SHARE_LABEL, height=1.4 + min(0.36 * len(labels), 3.6))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.locator_params("x", nbins=5)
    return axes


def _draw_bars(
    axes: Axes, table: pd.DataFrame, name: str, color: str, offset: float = 0, label: str = ""
) -> None:
    positions = np.arange(len(table)) + offset
    axes.barh(positions, table[name], 0.4, color=color, linewidth=0, label=label)
    axes.hlines(positions, table[f"{name}_low"], table[f"{name}_high"], TEXT_COLOR, linewidth=1)


def _draw_path(result: SobolIndices, names: list[str], target: str) -> ReportFigure:
    by_input, panels = result.path.groupby("input"), []
    for order, title in (("first_order", "First order"), ("total_order", "Total")):
        axes, lines = make_panel(title, f"position in {target}", SHARE_LABEL), []
        for name, color in zip(names, CURVE_COLORS, strict=False):
            curve = by_input.get_group(name)
            bounds = curve[f"{order}_low"], curve[f"{order}_high"]
            axes.fill_between(curve["position"], *bounds, color=color, alpha=0.2, linewidth=0)
            lines += axes.plot(curve["position"], curve[order], color=color)
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        labels = [format_label(name, 14) for name in names]
        axes.figure.legend(lines, labels, loc="outside lower right", ncols=3)
        panels.append(axes)
    caption = (
        "The indices of each position, with 95% intervals. Those above pool the positions, in "
        "proportion to their variances."
    )
    return render_figure("path-importance", "Along the path", caption, panels)


def _draw_main_effect(curve: pd.DataFrame, data: Dataset, index: int) -> Axes:
    column = data.columns[index]
    axes = make_panel("", column["name"], format_label(data.target, 28), height=2.7, width=3.6)
    step = len(data.y) // MAX_POINT_COUNT + 1
    draw_means = _draw_category_means if column["kind"] == "category" else _draw_mean_curve
    x = draw_means(axes, curve, column, data.X[::step, index])
    style: dict[str, Any] = {"alpha": 0.6, "linewidths": 0, "rasterized": True, "zorder": 0}
    axes.scatter(x, data.y[::step], s=8, color=DATA_COLOR, **style)
    if axes.get_xscale() == "log":
        set_log_ticks(axes.xaxis)
    return axes


def _draw_category_means(
    axes: Axes, curve: pd.DataFrame, column: Column, values: np.ndarray
) -> np.ndarray:
    """Return the positions of `values` on the axis; NaN for a category that is not shown."""
    curve = curve.nlargest(MAX_CATEGORY_COUNT, "fraction").sort_index()
    positions, level_indices = np.arange(len(curve)), pd.Index(get_level_names(column))
    axes.vlines(positions, curve["mean_low"], curve["mean_high"], MEAN_COLOR)
    axes.plot(positions, curve["mean"], "o", color=MEAN_COLOR)
    labels = [format_label(level, 14) for level in curve["value"].fillna(MISSING_LABEL)]
    rotation: dict[str, Any] = {"rotation": 40, "ha": "right"} if len("".join(labels)) > 24 else {}
    axes.set_xticks(positions, labels, **rotation)
    by_level = pd.Series(positions, level_indices.get_indexer(curve["value"]))  # -1 is missing
    x = by_level.reindex(np.nan_to_num(values, nan=-1).astype(int)).to_numpy(float)
    return x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))


def _draw_mean_curve(
    axes: Axes, curve: pd.DataFrame, column: Column, values: np.ndarray
) -> np.ndarray:
    """Return the positions of `values` on the axis."""
    for mean in curve["mean"][curve["value"].isna()]:
        axes.axhline(mean, color=MEAN_COLOR, linestyle=":", linewidth=1, label="where missing")
        axes.legend()
    curve = curve.dropna(subset="value")
    x = curve["value"].to_numpy("datetime64[s]" if column["kind"] == "date" else float)
    bounds = curve["mean_low"], curve["mean_high"]
    axes.fill_between(x, *bounds, color=MEAN_COLOR, alpha=0.25, linewidth=0)
    axes.plot(x, curve["mean"], ".-" if len(curve) <= 12 else "-", color=MEAN_COLOR)
    if column["kind"] == "date":  # matplotlib counts days since 1970 too
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif column.get("scale") == "log" or _is_skewed(values):
        axes.set_xscale("log")
    else:
        axes.locator_params("x", nbins=5, integer=not (values % 1 > 0).any())
    return values


def _scale_output_axis(axes: Axes, y: np.ndarray, means: np.ndarray) -> None:
    """Show all means and nearly all of y, whose gross values would flatten the curves."""
    values = np.hstack([np.quantile(y, [0.01, 0.99], method="nearest"), means])
    low, high = values.min(), values.max()
    if low > 0 and _is_skewed(y):
        axes.set(yscale="log", ylim=(low / 1.2, high * 1.2))
        set_log_ticks(axes.yaxis)
    elif high > low:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def _is_skewed(values: np.ndarray) -> bool:
    """Whether positive values would crowd into the first tenth of a linear axis."""
    values = values[~np.isnan(values)]
    return len(values) > 0 and values.min() > 0 and values.max() > 10 * np.median(values)
