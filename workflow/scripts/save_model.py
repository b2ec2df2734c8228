"""Write the fit on all rows as a model file, with a record of its origin."""

from dklab.evaluation.records import FinalFit
from dklab.study.job import Job, JobFailure, load_outcome, run_job
from dklab.study.origins import save_origin
from dklab.utils.atomic_write import write_atomically


def main(job: Job) -> None:
    outcome = load_outcome(job.inputs["final_fit"])
    if not isinstance(outcome, FinalFit):
        cause = outcome.error if outcome else "every model that can be saved has failed fits."
        raise JobFailure(f"No model was saved for {job.problem.name}: {cause}")
    save_origin(job.plan, job.problem.name, job.outputs["origin"])
    write_atomically(job.outputs["model"], outcome.model_file)


if __name__ == "__main__":
    run_job(main)
