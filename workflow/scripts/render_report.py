"""Write the study's HTML report and its findings."""

from pathlib import Path

from dklab.evaluation.records import FinalFit
from dklab.evaluation.summary_records import ProblemSummary
from dklab.reporting.calibration import CalibrationReport
from dklab.reporting.findings import format_findings, has_fit_failures
from dklab.reporting.page import render_report
from dklab.reporting.records import ProblemFigures, ProblemReport, StudyInfo
from dklab.study.job import Job, load_outcome, run_job
from dklab.study.ownership import delete_obsolete_files, sign_report
from dklab.study.problem_plan import ProblemPlan
from dklab.utils.atomic_write import write_atomically
from dklab.utils.records import load_record


def load_problem_report(job: Job, problem: ProblemPlan) -> ProblemReport:
    def get_paths(name: str) -> list[Path]:
        return [path for path in job.inputs[name] if path.parent.name == problem.name]

    final_fit = load_outcome(get_paths("final_fits"))
    is_saved = problem.saves_model and isinstance(final_fit, FinalFit)
    return ProblemReport(
        load_record(get_paths("summaries")[0], ProblemSummary),
        load_record(get_paths("figures")[0], ProblemFigures),
        final_fit,
        str(job.plan.get_model_path(problem.name)) if is_saved else None,
        load_outcome(get_paths("sensitivities")),
    )


def main(job: Job) -> None:
    plan = job.plan
    reports = [load_problem_report(job, problem) for problem in plan.problems.values()]
    versions = {n: v for code in plan.code.values() for n, v in code.library_versions.items()}
    name, device = plan.config.name, plan.execution.device
    study = StudyInfo(name, plan.config.settings, device, versions, str(plan.directory))
    calibrations = [load_record(path, CalibrationReport) for path in job.inputs["calibrations"]]
    page = sign_report(render_report(study, reports, calibrations), name)
    # A network file system may show other hosts' manifests too late for the exit status.
    if has_fit_failures(reports) or any(report.summary.run_failures for report in reports):
        job.manifest.failures = ["see the report"]
    delete_obsolete_files(plan, job.id)
    findings = [format_findings(reports).strip(), *(each.format_text() for each in calibrations)]
    write_atomically(job.outputs["findings"], "\n".join(findings) + "\n")
    write_atomically(job.outputs["page"], page)


if __name__ == "__main__":
    run_job(main)
