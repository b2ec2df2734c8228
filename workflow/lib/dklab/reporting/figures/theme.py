"""The style of all figures. Each panel is an image of its own, so that panels stack on a phone."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib
import numpy as np
import seaborn
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from dklab.estimators.registry import MODELS, ModelSpec
from dklab.reporting.records import ReportFigure

__all__ = [
    "MAX_POINT_COUNT",
    "TEXT_COLOR",
    "draw_points",
    "draw_scatter",
    "format_label",
    "get_color",
    "make_panel",
    "render_figure",
    "set_log_ticks",
    "use_theme",
]

MAX_POINT_COUNT = 2000
TEXT_COLOR = "#1c2128"
STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "text.parse_math": False,  # a $ in a column's name is a dollar
    "svg.fonttype": "none",  # the browser draws the text, so every script shows
    "svg.hashsalt": "dklab",
}


_models: ContextVar[Mapping[str, ModelSpec]] = ContextVar("models")


@contextmanager
def use_theme(models: Mapping[str, ModelSpec]) -> Iterator[None]:
    """Apply the style, with the colors of `models` beside those of the built-in ones."""
    style = {**seaborn.axes_style("ticks"), **STYLE}
    with _models.set({**MODELS, **models}), matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def get_color(model: str) -> str:
    return _models.get()[model].color


def format_label(text: str, width: int = 45) -> str:
    """A user's name for something, short enough for an axis and fit for XML."""
    printable = "".join(filter(str.isprintable, text))
    return printable if len(printable) <= width else printable[: width - 1] + "…"


def make_panel(
    title: str, x: str = "", y: str = "", height: float = 3.4, width: float = 4.8
) -> Axes:
    axes = Figure(figsize=(width, height), layout="constrained").subplots()
    axes.set(
        title=textwrap.fill(format_label(title, 100), int(10 * width)),
        xlabel=format_label(x, 60),
        ylabel=format_label(y),
    )
    return axes


def draw_points(axes: Axes, points: np.ndarray, values: np.ndarray, name: str) -> None:
    """Points in a plane, colored by a value."""
    collection = axes.scatter(
        x=points[:, 0],
        y=points[:, 1],
        c=values,
        s=22,
        cmap="viridis",
        linewidths=0,
        rasterized=len(points) > 200,
    )
    axes.figure.colorbar(collection, label=format_label(name))


def draw_scatter(axes: Axes, x: np.ndarray, y: np.ndarray, color: str, name: str = "") -> None:
    step = len(x) // MAX_POINT_COUNT + 1
    axes.scatter(
        x[::step],
        y[::step],
        s=10,
        color=color,
        alpha=0.55,
        linewidths=0,
        rasterized=True,
        label=name,
    )
    axes.locator_params("x", nbins=5)


def set_log_ticks(axis: Axis) -> None:
    """A few decimal tick labels on a log axis of any span."""
    low, high = axis.get_view_interval()
    span = high / low
    multiples = (1,) if span > 300 else (1, 2, 5) if span > 6 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=multiples) if span > 2 else MaxNLocator(5))
    abbreviate = EngFormatter(sep="")  # 20k, 5M
    axis.set_major_formatter(lambda value, _: abbreviate(value) if value >= 1e4 else f"{value:g}")
    axis.set_minor_formatter(NullFormatter())


def render_figure(
    name: str, title: str, caption: str, panels: Sequence[Axes], scene: str = ""
) -> ReportFigure:
    images = []
    for axes in panels:
        buffer, figure = io.BytesIO(), axes.figure
        assert isinstance(figure, Figure)
        figure.savefig(buffer, format="svg", dpi=130, metadata={"Date": None})
        images.append(buffer.getvalue())
    return ReportFigure(name=name, title=title, caption=caption, panels=images, scene=scene)
