"""Where a simulator's runs fail."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from dklab.data.dataset import Column
from dklab.evaluation.summary_records import FailureRegion
from dklab.reporting.figures.theme import (
    format_label,
    get_color,
    make_panel,
    render_figure,
    set_log_ticks,
)
from dklab.reporting.records import ReportFigure

__all__ = ["draw_failure_region"]

MAX_POINT_COUNT = 2000


def draw_failure_region(region: FailureRegion | None) -> Iterator[ReportFigure]:
    if region is None:
        return
    indices, rng = region.input_indices[:2], np.random.default_rng(0)
    columns = [region.columns[index] for index in indices]
    values = region.rows[:MAX_POINT_COUNT, indices]
    is_failed = region.is_failed[:MAX_POINT_COUNT]
    if len(indices) == 1:
        columns.append(Column(name="", kind="category", levels=["ok", "failed"]))
        values = np.column_stack([values, is_failed])
    # Discrete values are jittered, so that their runs do not hide each other.
    is_discrete = ["levels" in column or "type" in column for column in columns]
    values = values + rng.uniform(-0.2, 0.2, values.shape) * is_discrete
    names = [column["name"] for column in columns]
    axes = make_panel(f"Runs of {region.simulator}", names[0], "".join(names[1:]))
    for mask, label, marker, color in (
        (~is_failed, "ok", "o", get_color("gp")),
        (is_failed, "failed", "x", get_color("deep_kernel")),
    ):
        axes.plot(*values[mask].T, marker, color=color, markersize=4, label=label)
    scales = [column.get("scale", "linear") for column in columns]
    axes.set(xscale=scales[0], yscale=scales[1])
    for axis, column in zip((axes.xaxis, axes.yaxis), columns, strict=True):
        _set_ticks(axis, column)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    caption = "The runs, by the inputs that best separate the failed ones."
    yield render_figure("failures", "Where runs fail", caption, [axes])


def _set_ticks(axis: Axis, column: Column) -> None:
    if "levels" in column:
        labels = [format_label(level, 12) for level in column["levels"]]
        axis.set_ticks(range(len(labels)), labels)
    elif "scale" in column:
        set_log_ticks(axis)
    else:
        axis.set_major_locator(MaxNLocator(6, integer="type" in column))
