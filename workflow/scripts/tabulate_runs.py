"""Write every stored run of a simulator as CSV."""

from dklab.simulation.runs import read_runs
from dklab.simulation.tables import collect_runs, write_runs_csv
from dklab.study.job import Job, run_job


def main(job: Job) -> None:
    spec = job.problem.simulator
    runs = collect_runs(spec, read_runs(job.inputs["runs"]), read_runs(job.inputs["loop_runs"]))
    write_runs_csv(spec, job.plan.runs_directory, job.outputs["table"], runs)


if __name__ == "__main__":
    run_job(main)
