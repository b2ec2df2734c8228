"""Generate a built-in problem's rows, read a table, or gather a simulator's runs."""

from dklab.problems.registry import get_import_path
from dklab.simulation.digests import hash_file
from dklab.simulation.runs import read_runs
from dklab.study.config import TableConfig
from dklab.study.datasets import build_datasets, save_datasets
from dklab.study.job import Job, run_job
from dklab.utils.errors import InputError


def main(job: Job) -> None:
    problem, config = job.problem, job.problem.config
    if problem.built_in:
        job.check_code([get_import_path(problem.name)])
    summary, datasets = build_datasets(problem, read_runs(job.inputs["runs"]))
    if isinstance(config, TableConfig):
        table = job.plan.get_table(config)
        if table.digest and table.digest != hash_file(config.path):
            raise InputError(f"{config.path} was edited while the study ran. Run it again.")
        if not table.is_previewed:
            print(*(f"{problem.name}: {note}\n" for note in summary.notes), sep="", end="")
    save_datasets(datasets, job.outputs["dataset"])
    summary.save(job.outputs["dataset_summary"])


if __name__ == "__main__":
    run_job(main)
