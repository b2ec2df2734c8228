"""Every figure of one problem."""

from dklab.analysis.sensitivity.records import SobolIndices
from dklab.data.dataset import Dataset
from dklab.evaluation.records import FinalFit, FitFailure
from dklab.evaluation.summary_records import ProblemSummary
from dklab.reporting.figures.active import draw_active_curves
from dklab.reporting.figures.blog import draw_mccormick
from dklab.reporting.figures.diagnostics import draw_diagnostics
from dklab.reporting.figures.failure_region import draw_failure_region
from dklab.reporting.figures.notebook import draw_hidden_regime, draw_warmup
from dklab.reporting.figures.ranking import draw_model_comparison
from dklab.reporting.figures.sensitivity import draw_sensitivity, rank_inputs
from dklab.reporting.figures.theme import use_theme
from dklab.reporting.records import ProblemFigures
from dklab.reproductions.figure_data import ReproductionFigureData

__all__ = ["draw_figures"]

PUBLISHED_FIGURES = {
    "warmup": draw_warmup,
    "hidden_regime": draw_hidden_regime,
    "mccormick": draw_mccormick,
}


def draw_figures(
    summary: ProblemSummary,
    data: Dataset | FitFailure,
    final_fit: FinalFit | FitFailure | None,
    sensitivity: SobolIndices | FitFailure | None = None,
    reproduction: ReproductionFigureData | None = None,
) -> ProblemFigures:
    name = summary.problem.name
    figures = ProblemFigures(name)
    with use_theme(summary.problem.models):
        figures.diagnostics.extend(draw_failure_region(summary.failure_region))
        if isinstance(data, FitFailure):
            return figures
        figures.ranking.extend(draw_model_comparison(summary, data.target))
        figures.ranking.extend(draw_active_curves(summary, data.target))
        if reproduction:
            figures.published.extend(PUBLISHED_FIGURES[name](reproduction))
        input_order = []
        if isinstance(sensitivity, SobolIndices):
            figures.sensitivity.extend(draw_sensitivity(sensitivity, data))
            input_order = rank_inputs(sensitivity).index.tolist()
        if isinstance(final_fit, FinalFit):
            figures.diagnostics.extend(draw_diagnostics(summary, data, input_order))
    return figures
