"""Fit the recommended model on all rows, with the runs of any active loops."""

from dataclasses import replace

from dklab.evaluation.final_fit import fit_on_all_rows
from dklab.evaluation.summary_records import ProblemSummary
from dklab.simulation.runs import read_runs
from dklab.simulation.tables import gather_dataset
from dklab.study.cache_keys import list_fit_modules, make_fit_key
from dklab.study.datasets import DatasetArchive, compute_dataset_digest
from dklab.study.job import Job, run_job
from dklab.utils.records import load_record, save_record


def main(job: Job) -> None:
    problem, outcomes = job.problem, []
    job.record_cache_keys({})
    if model := load_record(job.get_input("summary"), ProblemSummary).recommended_model:
        spec, summary = problem.make_final_fit_spec(model), job.dataset_summary
        data = DatasetArchive(job.get_input("dataset")).get_dataset(0)
        if job.inputs["loop_runs"]:
            runs = read_runs(job.inputs["runs"]), read_runs(job.inputs["loop_runs"])
            data = gather_dataset(problem.simulator, *runs)
            summary = replace(summary, digests={"0": compute_dataset_digest(data)})
        job.check_code(list_fit_modules(problem, model, is_final=True))
        job.record_cache_keys({spec.label: make_fit_key(job.plan, problem, summary, spec)})
        outcomes = [job.run_fit(spec.label, lambda: fit_on_all_rows(data, spec.estimator))]
    save_record(outcomes, job.outputs["final_fit"])


if __name__ == "__main__":
    run_job(main)
