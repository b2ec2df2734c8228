"""Runs that the model chose, beside a Sobol design."""

from collections.abc import Iterator

import pandas as pd

from dklab.evaluation.summary_records import ProblemSummary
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

__all__ = ["draw_active_curves"]


def draw_active_curves(summary: ProblemSummary, target: str) -> Iterator[ReportFigure]:
    if not summary.active_points:
        return
    table, name = pd.DataFrame(summary.active_points), format_label(target, 30)
    score, score_label = (
        ("rmse", f"RMSE of {name}")
        if summary.problem.goal == "error" or table["best"].isna().all()
        else ("best", f"best {name} seen")
    )
    if summary.problem.goal == "calibrate":
        score_label += " in the posterior"
    axes, medians = make_panel("Median and range over seeds", "runs", score_label), {}
    for design, color in (("sobol", TEXT_COLOR), ("chosen", get_color("deep_kernel"))):
        values = table[table["design"] == design].pivot(
            index="run_count", columns="seed", values=score
        )
        medians[design] = values.median(axis=1, skipna=False)
        axes.plot(medians[design], "o-", color=color, label=design, markersize=4)
        axes.fill_between(
            values.index,
            values.min(axis=1),
            values.max(axis=1),
            color=color,
            alpha=0.12,
            linewidth=0,
        )
    if score == "rmse" and (table["rmse"] > 0).all():
        axes.set_yscale("log")
        set_log_ticks(axes.yaxis)
    axes.legend()
    run_count, sobol = medians["chosen"].index[-1], medians["sobol"]
    caption = (
        f"After {run_count} chosen runs the {score_label} is "
        f"{format_number(medians['chosen'][run_count])}; a Sobol design has "
        f"{format_number(sobol[run_count])} then, and {format_number(sobol.iloc[-1])} after "
        f"{sobol.index[-1]}."
    )
    yield render_figure("active", "Choosing the runs", caption, [axes])
