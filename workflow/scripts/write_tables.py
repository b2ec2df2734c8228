"""Write the tables that span all problems."""

from dklab.evaluation.summary_records import ProblemSummary
from dklab.evaluation.tables import make_active_table, make_metrics_table, make_verdict_table
from dklab.io.csv_output import to_csv
from dklab.study.job import Job, run_job
from dklab.utils.atomic_write import write_atomically
from dklab.utils.records import load_record

TABLES = {
    "metrics": make_metrics_table,
    "verdicts": make_verdict_table,
    "active": make_active_table,
}


def main(job: Job) -> None:
    summaries = [load_record(path, ProblemSummary) for path in job.inputs["summaries"]]
    for name, path in job.outputs.items():
        write_atomically(path, to_csv(TABLES[name](summaries)))


if __name__ == "__main__":
    run_job(main)
