"""What the report shows of a calibration."""

from dataclasses import dataclass, field

from dklab.reporting.records import ReportFigure
lazy from dklab.analysis.calibration.findings import format_estimate, format_posterior_range
lazy from dklab.analysis.calibration.result import Calibration
lazy from dklab.reporting.figures.calibration import draw_calibration_figures
lazy from dklab.reporting.figures.theme import use_theme

__all__ = ["CalibrationReport", "make_calibration_report"]

MAX_RESIDUAL_COUNT = 12


@dataclass(frozen=True)
class EstimateRow:
    name: str
    best_fit: str
    posterior_range: str
    identification: str
    r_hat: float
    effective_sample_size: int


@dataclass(frozen=True)
class ResidualRow:
    target: str
    value: float
    std: float
    predicted: float
    surrogate_std: float
    z_score: float


@dataclass(frozen=True)
class CalibrationReport:
    """A calibration that could not be made has only its name and one finding.

    Attributes
    ----------
    residuals : the largest of the `value_count`, in the user's order
    """

    name: str
    findings: list[str]
    is_reliable: bool = False
    estimates: list[EstimateRow] = field(default_factory=list)
    residuals: list[ResidualRow] = field(default_factory=list)
    value_count: int = 0
    plausible_fraction: float = 0
    figures: list[ReportFigure] = field(default_factory=list)

    def format_text(self) -> str:
        return "\n  ".join([f"Calibration of {self.name}: {self.findings[0]}", *self.findings[1:]])

    def get_files(self) -> dict[str, bytes]:
        """Each panel's content, by file name."""
        return {f"{self.name}-{each.name}.svg": each.panels[0] for each in self.figures}


def make_calibration_report(name: str, calibration: Calibration) -> CalibrationReport:
    estimates = [
        EstimateRow(
            row["input"],
            format_estimate(calibration, row["input"], row["best_fit"]),
            format_posterior_range(calibration, row["input"]),
            row["identification"],
            row["r_hat"],
            row["effective_sample_size"],
        )
        for row in calibration.summary.reset_index().to_dict("records")
    ]
    residuals = calibration.residuals.reset_index()
    largest = residuals["z_score"].abs().nlargest(MAX_RESIDUAL_COUNT).index.sort_values()
    with use_theme({}):
        figures = list(draw_calibration_figures(calibration))
    return CalibrationReport(
        name,
        calibration.findings,
        calibration.is_matched and calibration.is_converged,
        estimates,
        [ResidualRow(**row) for row in residuals.loc[largest].to_dict("records")],
        len(residuals),
        calibration.plausible_fraction,
        figures,
    )
