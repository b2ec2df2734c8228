"""The report as one HTML file that needs no network."""

import base64
import math
import platform
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, compress

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
lazy from plotly.offline import get_plotlyjs

from dklab.reporting.calibration import CalibrationReport
from dklab.reporting.failures import collect_failures
from dklab.reporting.findings import make_finding
from dklab.reporting.glossary import find_terms, link_terms
from dklab.reporting.overview import GRADES, make_overview
from dklab.reporting.records import ProblemFigures, ProblemReport, StudyInfo
from dklab.reproductions.claims import check_claims
from dklab.utils.formatting import format_count, format_fit_summary, format_number, format_percent
from dklab.utils.paths import PROJECT_ROOT

__all__ = ["render_report"]

MAX_FIGURE_BYTES = 3_500_000  # in base64 and with plotly's script, a page stays under 10 MB


def render_report(
    study: StudyInfo,
    problems: Sequence[ProblemReport],
    calibrations: Sequence[CalibrationReport] = (),
) -> str:
    templates = Environment(
        loader=FileSystemLoader(PROJECT_ROOT / "workflow" / "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=format_number,
        fit_summary=format_fit_summary,
        counted=format_count,
        percent=format_percent,
        r_squared=_format_r_squared,
        link_terms=link_terms,
        svg_width=_get_svg_width,
        base64=lambda content: base64.b64encode(content).decode(),
    )
    # Calibrations come first, and each section's figures are embedded whole or not at all.
    sections: list[CalibrationReport | ProblemFigures]
    sections = [*calibrations, *(report.figures for report in problems)]
    panels = [list(section.get_files().values()) for section in sections]
    byte_counts = accumulate(sum(map(len, each)) for each in panels)
    is_embedded = [count <= MAX_FIGURE_BYTES for count in byte_counts]
    embedded_reports = list(compress(problems, is_embedded[len(calibrations) :]))
    has_scene = any(
        each.scene for report in embedded_reports for each in report.figures.get_figures()
    )
    summaries = [report.summary for report in problems]
    return templates.get_template("page.html.j2").render(
        study=study,
        config=yaml.safe_dump(
            study.config, sort_keys=False, allow_unicode=True, default_flow_style=None
        ),
        versions={
            "Python": platform.python_version(),
            **dict(sorted(study.library_versions.items())),
        },
        models={name: spec for each in summaries for name, spec in each.problem.models.items()},
        problems=problems,
        embedded_problems=[report.summary.problem.name for report in embedded_reports],
        calibrations=calibrations,
        embedded_calibrations=[each.name for each in compress(calibrations, is_embedded)],
        make_overview=make_overview,
        grades=GRADES,
        find_terms=lambda body: find_terms(
            _extract_text(body, chain(*compress(panels, is_embedded)))
        ),
        findings=list(map(make_finding, problems)),
        failures=collect_failures(problems),
        claims=list(check_claims(summaries)),
        plotly=get_plotlyjs() if has_scene else "",
    )


def _extract_text(body: str, panels: Iterable[bytes]) -> str:
    """Return the words of the page and of its figures."""
    markup = " ".join([body, *map(bytes.decode, panels)])
    return re.sub(r"(?s)<script.*?</script>|<[^>]*>|\s+", " ", markup)


def _get_svg_width(svg: bytes) -> int:
    """In CSS pixels."""
    match = re.search(rb'<svg[^>]* width="([\d.]+)pt"', svg)
    assert match
    return round(float(match[1]) * 96 / 72)


def _format_r_squared(value: float) -> str:
    """Round down, so that the value agrees with its grade and is never a false 1."""
    if not math.isfinite(value) or value < -10:
        return format_number(value)
    digits = 4 if value >= 0.999 else 3 if value >= 0.9 else 2
    return f"{math.floor(value * 10**digits) / 10**digits:.{digits}f}".replace("-", "−")
