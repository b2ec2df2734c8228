"""Gather a problem's fits into rankings, verdicts, a recommendation and its predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from dklab.analysis.active_learning import RoundResult
from dklab.evaluation.failure_region import find_failure_region
from dklab.evaluation.records import Fit
from dklab.evaluation.summary import summarize_problem
from dklab.evaluation.summary_records import ActivePoint, ProblemSummary, RunFailure
from dklab.evaluation.tables import make_metrics_table, make_prediction_table
from dklab.io.csv_output import to_csv
from dklab.simulation.input_space import format_point
from dklab.simulation.runs import read_runs
from dklab.simulation.tables import collect_runs, list_errors
from dklab.study.datasets import DatasetArchive
from dklab.study.job import Job, run_job
from dklab.utils.atomic_write import write_atomically
from dklab.utils.records import load_record, save_record


def load_fits(job: Job) -> list[Fit]:
    """Return the scored seeds' fits, under every mode that shares them."""
    problem, seeds = job.problem, set(job.problem.config.seeds)
    modes = {
        (model, mode): problem.get_fitted_mode(model, mode)
        for model in problem.models
        for mode in problem.study.modes
    }
    return [
        replace(fit, mode=mode)
        for path in job.inputs["fits"]
        for fit in load_record(path, list[Fit])
        for mode in problem.study.modes
        if fit.seed in seeds and modes[fit.model, mode] == fit.mode
    ]


def add_runs(job: Job, summary: ProblemSummary) -> ProblemSummary:
    spec = job.problem.simulator
    runs = collect_runs(spec, read_runs(job.inputs["runs"]), read_runs(job.inputs["loop_runs"]))
    errors = list_errors(runs, spec.target)
    new_runs = [run for run in runs if not (run.is_initial and run.error)]
    job.record_runs(new_runs)
    region = find_failure_region(spec, new_runs, job.problem.max_failure_fraction)
    failures = [
        RunFailure(spec.function_name, format_point(run.point), error)
        for run, error in zip(runs, errors, strict=True)
        if error and not run.is_initial and region and not region.is_tolerated
    ]
    # The fit on all rows has the loops' runs too, after those of the dataset.
    row_numbers = np.flatnonzero([error is None for error in errors]) + 1
    return replace(summary, run_failures=failures, failure_region=region, row_numbers=row_numbers)


def main(job: Job) -> None:
    problem, fits = job.problem, load_fits(job)
    first_seed = problem.get_dataset_seed(problem.config.seeds[0])
    data = DatasetArchive(job.get_input("dataset")).load(first_seed)
    rounds = [
        each for path in job.inputs["rounds"] for each in load_record(path, list[RoundResult])
    ]
    fields: list[dict[str, Any]] = [vars(each) | {"error": each.error or ""} for each in rounds]
    points = [ActivePoint(**each) for each in fields]
    summary = summarize_problem(problem.make_info(job.dataset_summary), data, fits, points)
    if problem.designs:
        summary = add_runs(job, summary)
    save_record(summary, job.outputs["summary"])
    write_atomically(job.outputs["metrics"], to_csv(make_metrics_table([summary])))
    write_atomically(job.outputs["predictions"], make_prediction_table(data, fits).to_parquet())


if __name__ == "__main__":
    run_job(main)
