"""The records that the figure and report stages exchange."""

from dataclasses import dataclass, field
from typing import Any

from dklab.analysis.sensitivity.records import SobolIndices
from dklab.evaluation.records import FinalFit, FitFailure
from dklab.evaluation.summary_records import ProblemSummary

__all__ = ["ProblemFigures", "ProblemReport", "ReportFigure", "StudyInfo"]


@dataclass(frozen=True)
class ReportFigure:
    """`panels` are SVG images; `scene` is the HTML of a plotly figure, or ""."""

    name: str
    title: str
    caption: str
    panels: list[bytes]
    scene: str = ""


@dataclass(frozen=True)
class ProblemFigures:
    problem: str
    ranking: list[ReportFigure] = field(default_factory=list)
    published: list[ReportFigure] = field(default_factory=list)
    sensitivity: list[ReportFigure] = field(default_factory=list)
    diagnostics: list[ReportFigure] = field(default_factory=list)

    def get_figures(self) -> list[ReportFigure]:
        return [*self.ranking, *self.published, *self.sensitivity, *self.diagnostics]

    def get_files(self) -> dict[str, bytes]:
        """Each panel's content, by file name."""
        return {
            f"{self.problem}-{figure.name}-{number}.svg": panel
            for figure in self.get_figures()
            for number, panel in enumerate(figure.panels, 1)
        }


@dataclass(frozen=True)
class ProblemReport:
    """All that the report shows of a problem. `model_path` is where `final_fit` is saved."""

    summary: ProblemSummary
    figures: ProblemFigures
    final_fit: FinalFit | FitFailure | None = None
    model_path: str | None = None
    sensitivity: SobolIndices | FitFailure | None = None


@dataclass(frozen=True)
class StudyInfo:
    name: str
    config: dict[str, Any]
    device: str
    library_versions: dict[str, str]
    results_directory: str
