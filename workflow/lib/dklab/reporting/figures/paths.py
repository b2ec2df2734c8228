"""Held-out paths beside their predictions."""

from collections.abc import Iterator

import numpy as np

from dklab.data.dataset import Dataset
from dklab.evaluation.records import HeldOutPredictions
from dklab.evaluation.tables import get_row_numbers
from dklab.reporting.figures.theme import TEXT_COLOR, get_color, make_panel, render_figure
from dklab.reporting.records import ReportFigure

__all__ = ["draw_paths"]


def draw_paths(held_out: HeldOutPredictions, model: str, data: Dataset) -> Iterator[ReportFigure]:
    if data.paths is None:
        return
    positions, color, panels = data.list_stored_positions(), get_color(model), []
    errors = np.square(held_out.observed - held_out.mean).reshape(-1, len(positions)).mean(1)
    order, row_indices = np.argsort(errors), held_out.row_indices[:: len(positions)]
    for label, rank in (("median", len(order) // 2), ("largest", -1)):
        mask = held_out.row_indices == (index := row_indices[order[rank]])
        title = f"The {label} error: row {get_row_numbers(data)[index]}"
        axes = make_panel(title, "position", data.target)
        bounds = held_out.lower[mask], held_out.upper[mask]
        axes.fill_between(positions, *bounds, color=color, alpha=0.2, linewidth=0)
        axes.plot(positions, held_out.mean[mask], color=color, label=model)
        axes.plot(positions, held_out.observed[mask], ".", color=TEXT_COLOR, label="simulated")
        axes.legend()
        panels.append(axes)
    caption = "Two held-out runs, with the predicted mean and 95% interval of each value."
    yield render_figure("paths", "Predicted paths", caption, panels)
