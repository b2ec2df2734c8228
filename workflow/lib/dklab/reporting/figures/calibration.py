"""A calibration's corner plot, its implausibility map, and its fit to the observed values."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from dklab.analysis.calibration.implausibility import map_implausibility
from dklab.analysis.calibration.result import Calibration
from dklab.reporting.figures.theme import (
    TEXT_COLOR,
    format_label,
    make_panel,
    render_figure,
    use_theme,
)
from dklab.reporting.records import ReportFigure
from dklab.simulation.input_space import Input
from dklab.utils.formatting import MISSING_LABEL

__all__ = ["draw_calibration_figures", "plot_implausibility", "plot_posterior"]

MAX_CORNER_INPUT_COUNT, MAX_MAP_INPUT_COUNT = 6, 4
MAX_BAR_COUNT, MAX_TICK_COUNT = 12, 8
POINT_COUNT, BIN_COUNT = 2000, 30
POSTERIOR_COLOR, BEST_FIT_COLOR, EXCLUDED_COLOR = "#2166ac", "#d6410b", "#8c8c8c"
IMPLAUSIBILITY_COLORS = ("#08519c", "#4292c6", "#9ecae1", "#fdf0d5", "#f6d8a8")
POSTERIOR_STYLE: dict[str, Any] = {"fill": True, "color": POSTERIOR_COLOR, "alpha": 0.75}
PRIOR_STYLE: dict[str, Any] = {"color": TEXT_COLOR, "linewidth": 0.8, "baseline": None}
BEST_FIT_STYLE: dict[str, Any] = {
    "marker": "X",
    "color": BEST_FIT_COLOR,
    "markeredgecolor": "white",
    "ms": 9,
}


def plot_posterior(calibration: Calibration) -> Figure:
    """Draw a corner plot of up to six inputs, the best determined of them."""
    indices, rng = _select_inputs(calibration, MAX_CORNER_INPUT_COUNT), np.random.default_rng(0)
    prior = calibration.posterior.prior
    prior_rows = prior.to_rows(calibration.posterior.prior_points)
    with use_theme({}):
        figure, grid = _make_triangle(len(indices), panel_size=1.55)
        edges = [_make_bin_edges(calibration, index) for index in indices]
        columns = [prior.free_indices[index] for index in indices]
        points, best_row = calibration.rows[:POINT_COUNT, columns], calibration.best_row[columns]
        for position, index in enumerate(indices):
            if prior.free_inputs[index].is_discrete:
                points[:, position] += rng.uniform(-0.3, 0.3, len(points))
        for (row, column), axes in grid.items():
            if row == column:
                for rows, style in ((calibration.rows, POSTERIOR_STYLE), (prior_rows, PRIOR_STYLE)):
                    counts = np.histogram(rows[:, columns[row]], edges[row])[0]
                    axes.stairs(counts / len(rows), edges[row], **style)
                axes.axvline(best_row[row], color=BEST_FIT_COLOR, linewidth=1.2)
                _hide_y_axis(axes)
            else:
                x, y = points[:, column], points[:, row]
                axes.scatter(x, y, 4, POSTERIOR_COLOR, alpha=0.25, linewidths=0, rasterized=True)
                axes.plot(best_row[column], best_row[row], **BEST_FIT_STYLE)
                _format_axis(axes.yaxis, calibration, indices[row], edges[row], column == 0)
            is_last_row = row == len(indices) - 1
            _format_axis(axes.xaxis, calibration, indices[column], edges[column], is_last_row)
    return figure


def plot_implausibility(calibration: Calibration) -> Figure:
    """Map the least implausibility over the other inputs, for each pair of up to four inputs."""
    posterior, cutoff = calibration.posterior, calibration.implausibility_cutoff
    indices = _select_inputs(calibration, MAX_MAP_INPUT_COUNT)
    best_row = calibration.best_row[posterior.prior.free_indices]
    levels = cutoff * np.array([0, 1 / 3, 2 / 3, 1, 2, 3])
    colors = ListedColormap(IMPLAUSIBILITY_COLORS).with_extremes(bad=EXCLUDED_COLOR)
    with use_theme({}):
        figure, grid = _make_triangle(max(len(indices) - 1, 1), panel_size=2.4)
        if len(indices) == 1:
            (edges,), minima = map_implausibility(
                posterior, *calibration.scored_points, tuple(indices)
            )
            axes = grid[0, 0]
            axes.stairs(np.where(np.isfinite(minima), minima, np.nan), edges, baseline=None)
            axes.axhline(cutoff, color=TEXT_COLOR, linestyle="--", linewidth=0.8)
            axes.set(ylabel="implausibility", ylim=(0, None))
            _format_axis(axes.xaxis, calibration, indices[0], edges, has_label=True)
            return figure
        for (column, x_index), (row, y_index) in combinations(enumerate(indices), 2):
            pair_edges, minima = map_implausibility(
                posterior, *calibration.scored_points, (x_index, y_index)
            )
            axes = grid[row - 1, column]
            mesh = axes.pcolormesh(
                *pair_edges,
                np.ma.masked_invalid(minima.T),
                cmap=colors,
                norm=BoundaryNorm(levels, colors.N),
                rasterized=True,
            )
            axes.plot(best_row[x_index], best_row[y_index], **BEST_FIT_STYLE)
            _format_axis(axes.xaxis, calibration, x_index, pair_edges[0], row == len(indices) - 1)
            _format_axis(axes.yaxis, calibration, y_index, pair_edges[1], column == 0)
        colorbar = figure.colorbar(mesh, ax=figure.axes, label="implausibility", shrink=0.7)
        labels = [f"{level:.1f}" for level in levels[:-1]]
        labels[3] += " (cutoff)"
        colorbar.set_ticks(levels[:-1].tolist(), labels=labels)
    return figure


def draw_calibration_figures(calibration: Calibration) -> Iterator[ReportFigure]:
    """For the report; call it under `use_theme`."""
    yield render_figure(
        "calibration-posterior",
        "The posterior",
        "The diagonal shows each input's posterior (filled) and its prior (line). Below it are "
        "the samples for each pair; a narrow band is a ridge, along which the inputs offset each "
        "other. Red marks the best fit.",
        plot_posterior(calibration).axes[:1],
    )
    yield render_figure(
        "calibration-implausibility",
        "Which inputs the data rule out",
        "Implausibility is the largest distance of any predicted value from its observation, in "
        "standard deviations of both errors together. Each cell shows its minimum over the other "
        f"inputs. Above {calibration.implausibility_cutoff:.1f} the cell is ruled out; gray cells "
        "break a constraint or would fail.",
        plot_implausibility(calibration).axes[:1],
    )
    yield render_figure(
        "calibration-residuals",
        "The best fit against the data",
        "Observed minus predicted, in standard deviations of both errors together. The dashed "
        "lines are the implausibility cutoff.",
        [_draw_residuals(calibration)],
    )


def _draw_residuals(calibration: Calibration) -> Axes:
    z_scores = calibration.residuals["z_score"]
    is_short = len(z_scores) <= MAX_BAR_COUNT
    targets = pd.Series(calibration.posterior.likelihood.observations.targets)
    labels = z_scores.index.to_series().reset_index(drop=True)
    axes = make_panel("Residuals", "standard deviations", height=2.6 if is_short else 3.4)
    axes.plot(z_scores, range(len(z_scores)), "o", color=POSTERIOR_COLOR, ms=5 if is_short else 3)
    for sign in (-1, 0, 1):
        position = sign * calibration.implausibility_cutoff
        axes.axvline(position, color=TEXT_COLOR, linewidth=0.7, linestyle="--" if sign else "-")
    # For long paths, label each target's middle value.
    middles = [group.index[len(group) // 2] for _, group in targets.groupby(targets)]
    ticks = labels if is_short else targets[middles[:: len(middles) // MAX_BAR_COUNT + 1]]
    axes.set_yticks(ticks.index, [format_label(label, 24) for label in ticks])
    axes.set_ylim(len(z_scores) - 0.4, -0.6 - len(z_scores) / 50)
    return axes


def _select_inputs(calibration: Calibration, count: int) -> list[int]:
    """Return the indices of the free inputs whose posterior is narrowest, in the user's order."""
    posterior = calibration.posterior
    ratios = calibration.particles.unit_points.std(0) / posterior.prior_points.std(0).clip(1e-12)
    is_unidentified = calibration.summary["identification"] == "not identified"
    return sorted(np.lexsort([ratios, is_unidentified])[:count].tolist())


def _make_triangle(size: int, panel_size: float) -> tuple[Figure, dict[tuple[int, int], Axes]]:
    width = max(panel_size * size + 0.8, 4.8)
    figure = Figure(figsize=(width, 3.4 if size == 1 else 0.88 * width), layout="constrained")
    grid = figure.add_gridspec(size, size)
    cells = [(row, column) for row in range(size) for column in range(row + 1)]
    return figure, {cell: figure.add_subplot(grid[cell]) for cell in cells}


def _make_bin_edges(calibration: Calibration, index: int) -> np.ndarray:
    """Cover the samples and a margin, within the input's range."""
    prior = calibration.posterior.prior
    if (each := prior.free_inputs[index]).is_discrete:
        return np.arange(each.low - 0.5, each.high + 1)
    scale = Input(each.name, each.low, each.high, each.is_log)
    rows = np.vstack([calibration.rows, calibration.best_row])
    values = scale.scale_to_unit(rows[:, prior.free_indices[index]])
    margin = max(0.1 * np.ptp(values), 1e-8)
    low, high = np.clip([values.min() - margin, values.max() + margin], 0, 1)
    edges = scale.scale_from_unit(np.linspace(low, high, BIN_COUNT + 1))
    if each.is_integer and not each.is_log:  # every bin must hold as many integers
        step = max(np.ceil(np.ptp(edges) / BIN_COUNT), 1)
        return np.arange(np.floor(edges[0]) - 0.5, edges[-1] + step + 0.5, step)
    return edges


def _hide_y_axis(axes: Axes) -> None:
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _format_axis(
    axis: Axis, calibration: Calibration, index: int, edges: np.ndarray, has_label: bool
) -> None:
    prior, name = calibration.posterior.prior, getattr(axis, "axis_name", "x")
    each, column = prior.free_inputs[index], calibration.columns[prior.free_indices[index]]
    is_log = each.is_log and not each.is_discrete
    axis.axes.set(**{f"{name}scale": "log" if is_log else "linear"})
    axis.axes.set(**{f"{name}lim": (edges[0], edges[-1])})
    span = edges[-1] / edges[0] if is_log else 1
    axis.set_major_locator(
        LogLocator(subs=(1,) if span > 100 else (1, 3), numticks=4)
        if span > 10
        else MaxNLocator(3 + is_log, integer=each.is_integer)
    )
    axis.set_minor_locator(NullLocator())
    if each.values:
        ticks = range(int(each.low), int(each.high) + 1, len(each.values) // MAX_TICK_COUNT + 1)
        labels = [str(each.values[tick]) or MISSING_LABEL for tick in ticks]
        axis.set_ticks(ticks, [format_label(label, 12) for label in labels])
    elif column["kind"] == "date":
        axis.set_major_formatter(
            FuncFormatter(lambda days, _: f"{pd.to_datetime(days, unit='D'):%Y-%m-%d}")
        )
    else:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.8g}".replace("-", "−")))
    axis.set_tick_params(labelsize=8, label1On=has_label)
    if name == "x":
        axis.set_tick_params(labelrotation=35, labelrotation_mode="xtick")
    axis.set_label_text(format_label(each.name, 20) if has_label else "")
