"""Calibrate the inputs of a simulator or table, with its targets' models on all rows."""

import warnings
from typing import Any

from dklab.analysis.calibration.observations import Observations
from dklab.evaluation.records import FinalFit
from dklab.io.csv_output import to_csv
from dklab.reporting.calibration import CalibrationReport, make_calibration_report
from dklab.study.cache_keys import list_calibration_modules, make_cache_key
from dklab.study.final_models import hash_model, load_model
from dklab.study.job import Job, load_outcome, run_job
from dklab.study.observed import read_study_observations
from dklab.surrogates.calibration import CalibrationWarning, calibrate_parameters
from dklab.utils.atomic_write import write_atomically
from dklab.utils.records import save_record


def compute_outputs(
    name: str, final_fits: dict[str, FinalFit], observations: Observations
) -> dict[str, Any]:
    models = {target: load_model(final_fit) for target, final_fit in final_fits.items()}
    with warnings.catch_warnings(action="ignore", category=CalibrationWarning):  # in the findings
        calibration = calibrate_parameters(models, observations)
    return {
        "report": make_calibration_report(name, calibration),
        "samples": to_csv(calibration.samples),
        "summary": to_csv(calibration.summary.reset_index()),
    }


def main(job: Job) -> None:
    plan, name = job.plan, job.wildcards["calibration"]
    config = plan.config.calibrations[name]
    observations = read_study_observations(config)
    paths = {config.targets[path.parent.name]: [path] for path in job.inputs["final_fits"]}
    fits = {target: load_outcome(paths.get(target, [])) for target in observations.target_names}
    job.record_cache_keys({})
    if missing := [target for target, fit in fits.items() if not isinstance(fit, FinalFit)]:
        finding = f"No calibration was made, since no model of {missing[0]} was fitted to all rows."
        outputs: Any = {"report": CalibrationReport(name, [finding]), "samples": "", "summary": ""}
    else:
        job.check_code(modules := list_calibration_modules(plan, name))
        settings = name, observations.compute_digest(), observations.notes
        key = make_cache_key(plan, settings, modules, " ".join(map(hash_model, fits.values())))
        outputs = job.load_or_compute(
            "calibration", key, lambda: compute_outputs(name, fits, observations)
        )
    files = outputs["report"].get_files().items()
    job.write_undeclared_files({plan.directory / "figures" / path: svg for path, svg in files})
    write_atomically(job.outputs["samples"], outputs["samples"])
    write_atomically(job.outputs["summary"], outputs["summary"])
    save_record(outputs["report"], job.outputs["report"])


if __name__ == "__main__":
    run_job(main)
