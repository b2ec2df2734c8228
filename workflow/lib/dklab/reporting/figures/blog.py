"""The blog post's two figures."""

from collections.abc import Iterator

import numpy as np
lazy import plotly.graph_objects as go

from dklab.reporting.figures.theme import (
    TEXT_COLOR,
    draw_points,
    get_color,
    make_panel,
    render_figure,
)
from dklab.reporting.records import ReportFigure
from dklab.reproductions.figure_data import ReproductionFigureData

__all__ = ["draw_mccormick"]

INITIALLY_VISIBLE = ("gpytorch_gp", "gpytorch_dkl")


def draw_mccormick(reproduction: ReproductionFigureData) -> Iterator[ReportFigure]:
    yield render_figure(
        "surfaces",
        "Blog figure 1: predicted surfaces, the truth and the data",
        "Drag to rotate; click a name to show or hide it.",
        [],
        _render_scene(reproduction),
    )
    if (fit := reproduction.fits.get("gpytorch_dkl")) and fit.feature_sample:
        inputs = make_panel("Training inputs", "x1", "x2")
        draw_points(inputs, reproduction.X_train, reproduction.y_train, "y")
        embedded = make_panel("Their embedding by gpytorch_dkl", "feature 1", "feature 2")
        draw_points(embedded, fit.feature_sample.features, reproduction.y_train, "y")
        caption = "The GP measures distance in the embedding."
        yield render_figure(
            "embedding", "Blog figure 2: the embedding", caption, [inputs, embedded]
        )


def _render_scene(reproduction: ReproductionFigureData) -> str:
    points = reproduction.data.views["surface"]
    side = round(len(points) ** 0.5)

    def make_surface(name: str, values: np.ndarray, color: str, is_visible: bool) -> go.Surface:
        return go.Surface(
            x=points[:side, 0],
            y=points[::side, 1],
            z=values.reshape(side, side).astype(np.float32),
            name=name,
            colorscale=[color, color],
            opacity=0.6,
            showscale=False,
            showlegend=True,
            visible=is_visible or "legendonly",
        )

    visible_models = [model for model in reproduction.fits if model in INITIALLY_VISIBLE] or list(
        reproduction.fits
    )
    x1, x2 = reproduction.X_train.T
    figure = go.Figure(
        [
            make_surface("truth", reproduction.compute_truth("surface"), "#bbbbbb", True),
            *(
                make_surface(
                    m, reproduction.fits[m].views["surface"].mean, get_color(m), m in visible_models
                )
                for m in reproduction.fits
            ),
            go.Scatter3d(
                x=x1,
                y=x2,
                z=reproduction.y_train,
                name="data",
                mode="markers",
                marker={"size": 3, "color": TEXT_COLOR},
            ),
        ],
        layout={
            "template": "none",
            "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
            "legend": {"orientation": "h"},
            "scene": {
                "xaxis_title": "x1",
                "yaxis_title": "x2",
                "zaxis_title": "y",
                "aspectmode": "cube",
                "camera_eye": {"x": -1.5, "y": -1.5, "z": 0.7},
            },
        },
    )
    return figure.to_html(
        full_html=False,
        include_plotlyjs=False,
        div_id="mccormick-scene",
        default_height="480px",
        config={"displayModeBar": False, "scrollZoom": False},
    )
