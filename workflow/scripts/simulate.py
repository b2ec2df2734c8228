"""Run the user's simulator on one shard of a design."""

from dklab.simulation.runs import write_runs
from dklab.study.job import Job, run_job


def main(job: Job) -> None:
    name = job.wildcards["design"]
    design, _ = job.problem.designs[name]
    indices = job.problem.partition_runs(name)[int(job.wildcards["shard"])]
    with job.open_simulator() as runner:
        runs = runner.run_design(design, indices, force=job.is_forced)
    job.record_runs(runs)
    write_runs(job.outputs["runs"], runs)


if __name__ == "__main__":
    run_job(main)
