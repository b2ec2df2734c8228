"""The notebook's seven figures. One is left out if the study lacks the models that it shows."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from dklab.estimators.registry import MODELS
from dklab.reporting.figures.theme import (
    TEXT_COLOR,
    draw_points,
    get_color,
    make_panel,
    render_figure,
    set_log_ticks,
)
from dklab.reporting.records import ReportFigure
from dklab.reproductions.figure_data import ReproductionFigureData
from dklab.utils.formatting import format_number

__all__ = ["draw_hidden_regime", "draw_warmup"]


def draw_warmup(reproduction: ReproductionFigureData) -> Iterator[ReportFigure]:
    panels = []
    for model in reproduction.fits:
        axes = make_panel(
            f"{model}, RMSE {format_number(reproduction.fits[model].metrics.rmse)}", "x", "y"
        )
        _draw_curves(axes, reproduction, "line", [model])
        axes.scatter(
            reproduction.X_train[:, 0],
            reproduction.y_train,
            s=16,
            color=TEXT_COLOR,
            zorder=3,
            label="data",
        )
        axes.legend()
        panels.append(axes)
    yield render_figure("warmup", "Notebook figure 1: the warm-up", "Means and 95% bands.", panels)


def draw_hidden_regime(reproduction: ReproductionFigureData) -> Iterator[ReportFigure]:
    fits, row_count = reproduction.fits, reproduction.problem.train_row_count
    yield render_figure(
        "data",
        "Notebook figure 2: the data and the true surface",
        "The dashed line is the boundary between the regimes.",
        [
            _draw_training_rows(reproduction, "Training rows", reproduction.y_train, "y"),
            _draw_surface(reproduction, None),
        ],
    )
    if raw := [model for model in ("rbf_gp", "matern_gp") if model in fits]:
        yield render_figure(
            "raw-inputs",
            "Notebook figure 3: GPs on the raw inputs",
            "One set of length scales must serve both the smooth parts and the jump.",
            [_draw_surface(reproduction, model) for model in (None, *raw)],
        )
    if "teacher_gp" in fits and reproduction.teacher_data:
        feature = reproduction.teacher_data.X[:row_count, 0]
        yield render_figure(
            "teacher",
            "Notebook figure 4: the teacher feature",
            "It is x0 + 2·sigmoid(8·x1), standardized.",
            [
                _draw_training_rows(reproduction, "Teacher feature", feature, "feature"),
                _draw_surface(reproduction, "teacher_gp"),
            ],
        )
    if "learned_feature_gp" in fits:
        yield _draw_feature_net(reproduction)
        yield render_figure(
            "learned",
            "Notebook figure 6: the GP on the learned feature",
            "Beside it, every model sorted by its RMSE at this seed.",
            [_draw_surface(reproduction, "learned_feature_gp"), _draw_score_table(reproduction)],
        )
    yield _draw_slices(reproduction)
    if own_models := [model for model in ("gp", "deep_kernel") if model in fits]:
        yield render_figure(
            "ours",
            "The baseline GP and the deep kernel",
            "Neither is given the boundary.",
            [_draw_surface(reproduction, model) for model in (None, *own_models)],
        )


def _draw_curves(
    axes: Axes, reproduction: ReproductionFigureData, view: str, models: list[str]
) -> None:
    x = reproduction.data.views[view][:, 0]
    for model in models:
        mean, half = (
            reproduction.fits[model].views[view].mean,
            1.96 * reproduction.fits[model].views[view].std,
        )
        axes.plot(x, mean, color=get_color(model), linewidth=1.4, label=model)
        axes.fill_between(
            x, mean - half, mean + half, color=get_color(model), alpha=0.15, linewidth=0
        )
    axes.plot(
        x, reproduction.compute_truth(view), "--", color=TEXT_COLOR, linewidth=1, label="truth"
    )


def _draw_training_rows(
    reproduction: ReproductionFigureData, title: str, values: np.ndarray, name: str
) -> Axes:
    axes = make_panel(title, "x0", "x1")
    draw_points(axes, reproduction.X_train, values, name)
    axes.axhline(0, color=TEXT_COLOR, linestyle="--", linewidth=1)
    return axes


def _draw_surface(reproduction: ReproductionFigureData, model: str | None) -> Axes:
    """A model's mean, or the truth, on the truth's color scale."""
    truth = reproduction.compute_truth("surface")
    values = reproduction.fits[model].views["surface"].mean if model else truth
    axes = make_panel(
        f"{model}, RMSE {format_number(reproduction.fits[model].metrics.rmse)}"
        if model
        else "Truth",
        "x0",
        "x1",
    )
    (left, right), (bottom, top) = reproduction.problem.bounds
    image = axes.imshow(
        values.reshape(round(len(values) ** 0.5), -1),
        extent=(left, right, bottom, top),
        origin="lower",
        aspect="auto",
        interpolation="none",
        cmap="viridis",
        vmin=truth.min(),
        vmax=truth.max(),
    )
    axes.figure.colorbar(image, label="y")
    axes.axhline(0, color="white", linestyle="--", linewidth=0.8)
    return axes


def _draw_feature_net(reproduction: ReproductionFigureData) -> ReportFigure:
    net, teacher = reproduction.learned_data, reproduction.teacher_data
    assert net and teacher
    row_count = reproduction.problem.train_row_count
    loss = make_panel("Training loss", "epoch", "mean squared error")
    loss.semilogy(net.extras["losses"], color=get_color("learned_feature_gp"), linewidth=1)
    set_log_ticks(loss.yaxis)
    match = make_panel("On the test rows", "teacher feature", "learned feature")
    match.scatter(
        teacher.X[row_count:], net.X[row_count:], s=8, color=get_color("learned_feature_gp")
    )
    match.axline((0, 0), slope=1, color=TEXT_COLOR, linestyle="--", linewidth=1)
    caption = (
        f"Its RMSE against the standardized teacher is {format_number(net.extras['test_rmse'])}."
    )
    return render_figure(
        "feature-net", "Notebook figure 5: the feature net", caption, [loss, match]
    )


def _draw_score_table(reproduction: ReproductionFigureData) -> Axes:
    axes = make_panel("Scores as the notebook defines them")
    axes.axis("off")
    scores = ("rmse", "obs_nlpd", "obs_coverage95")
    cells = [
        [model, *(f"{getattr(reproduction.fits[model].metrics, score):.4f}" for score in scores)]
        for model in sorted(
            reproduction.fits, key=lambda model: reproduction.fits[model].metrics.rmse
        )
    ]
    table = axes.table(
        cells,
        colLabels=["model", *scores],
        colWidths=[0.36, 0.17, 0.19, 0.28],
        cellLoc="right",
        colLoc="right",
        loc="center",
        edges="B",
    )
    table.auto_set_font_size(False)
    table.scale(1, 1.7)
    return axes


def _draw_slices(reproduction: ReproductionFigureData) -> ReportFigure:
    """Every model, in groups small enough for the bands to be distinguishable."""
    groups: dict[str, list[str]] = {}
    for model in reproduction.fits:
        group = "published"
        if model not in MODELS:
            group = "external"
        elif MODELS[model].feature_source:
            group = "oracle feature"
        elif MODELS[model].savable:
            group = "dklab"
        groups.setdefault(group, []).append(model)
    panels = []
    for view in ("below", "above"):
        for group, models in groups.items():
            axes = make_panel(f"x1 = {reproduction.data.views[view][0, 1]:g}: {group}", "x0", "y")
            _draw_curves(axes, reproduction, view, models)
            axes.set_ylim(
                reproduction.compute_truth(view).min() - 0.8,
                reproduction.compute_truth(view).max() + 0.8,
            )
            axes.legend()
            panels.append(axes)
    caption = "Means and 95% bands, on either side of the boundary."
    return render_figure("slices", "Notebook figure 7: slices along x0", caption, panels)
