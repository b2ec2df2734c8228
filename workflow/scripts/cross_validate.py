"""Fit and score one model on one shard of a problem's splits."""

from functools import partial

from dklab.evaluation.fitting import fit_and_score
from dklab.evaluation.records import Fit, FitResult
from dklab.evaluation.tables import make_fit_table
from dklab.io.csv_output import to_csv
from dklab.study.cache_keys import list_fit_modules, make_fit_key
from dklab.study.datasets import DatasetArchive
from dklab.study.job import Job, run_job
from dklab.study.problem_plan import FitSpec
from dklab.utils.atomic_write import write_atomically
from dklab.utils.records import save_record


def main(job: Job) -> None:
    problem, summary = job.problem, job.dataset_summary
    archive = DatasetArchive(job.get_input("dataset"))
    specs = problem.list_fits(job.shard, summary)
    job.check_code(list_fit_modules(problem, job.shard.model))
    job.record_cache_keys(
        {spec.label: make_fit_key(job.plan, problem, summary, spec) for spec in specs}
    )

    def compute_fit(spec: FitSpec) -> FitResult:
        assert spec.split is not None
        data = archive.get_dataset(problem.get_dataset_seed(spec.estimator.seed))
        return fit_and_score(data, spec.estimator, spec.split)

    fits: list[Fit] = [
        spec.make_fit(job.run_fit(spec.label, partial(compute_fit, spec)))
        for spec in job.report_progress(specs)
    ]
    save_record(fits, job.outputs["fits"])
    write_atomically(
        job.outputs["scores"], to_csv(make_fit_table(problem.make_info(summary), fits))
    )


if __name__ == "__main__":
    run_job(main)
