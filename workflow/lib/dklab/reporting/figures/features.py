"""What a deep kernel's feature map does to the rows."""

from collections.abc import Iterator

import numpy as np

from dklab.analysis.diagnostics import (
    compute_principal_features,
    measure_feature_collapse,
)
from dklab.estimators.registry import DEEP_KERNEL
from dklab.evaluation.records import FeatureSample
from dklab.evaluation.summary_records import ProblemSummary
from dklab.reporting.figures.theme import (
    MAX_POINT_COUNT,
    TEXT_COLOR,
    draw_points,
    draw_scatter,
    get_color,
    make_panel,
    render_figure,
)
from dklab.reporting.records import ReportFigure
from dklab.utils.formatting import format_fit_summary, format_percent

__all__ = ["draw_learned_features"]


def draw_learned_features(summary: ProblemSummary) -> Iterator[ReportFigure]:
    if summary.feature_sample:
        yield _draw_features(summary, summary.feature_sample)
        yield _draw_collapse(summary.feature_sample)


def _draw_features(summary: ProblemSummary, sample: FeatureSample) -> ReportFigure:
    mixture = summary.list_results(DEEP_KERNEL)[0].details.summary
    points, fraction = compute_principal_features(sample.features)
    axes = make_panel(
        "Rows in the feature space of deep_kernel", "principal component 1", "principal component 2"
    )
    draw_points(axes, points, sample.y, summary.target)
    caption = (
        f"The first component holds {format_percent(fraction)} of the learned features' variance "
        f"in the first fold's model ({format_fit_summary(mixture)})."
    )
    return render_figure("features", "The learned features", caption, [axes])


def _draw_collapse(sample: FeatureSample) -> ReportFigure:
    pairs = measure_feature_collapse(sample.inputs, sample.features, sample.y)
    axes = make_panel(
        "Pairs of rows", "distance between standardized inputs", "distance between features"
    )
    misleading = pairs.is_misleading
    sample_indices = np.random.default_rng(0).permutation(len(misleading))[: MAX_POINT_COUNT - 1]
    draw_scatter(
        axes,
        pairs.input_distances[sample_indices],
        pairs.feature_distances[sample_indices],
        get_color(DEEP_KERNEL),
    )
    if len(misleading_indices := sample_indices[misleading[sample_indices]]):
        draw_scatter(
            axes,
            pairs.input_distances[misleading_indices],
            pairs.feature_distances[misleading_indices],
            TEXT_COLOR,
            "merged, different targets",
        )
        axes.legend()
    distant_count = pairs.is_distant.sum()
    caption = (
        f"Of the pairs that are far apart, deep_kernel maps "
        f"{pairs.is_merged.sum() / distant_count:.1%} together, and "
        f"{misleading.sum() / distant_count:.1%} together although their targets differ by "
        "over one sd."
    )
    return render_figure("collapse", "Feature collapse", caption, [axes])
