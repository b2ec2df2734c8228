"""Compute the sensitivity indices of the model that was fitted on all rows."""

import pandas as pd

from dklab.analysis.sensitivity.indices import compute_sobol_indices
from dklab.analysis.sensitivity.records import SobolIndices
from dklab.evaluation.records import FinalFit
from dklab.io.csv_output import to_csv
from dklab.study.cache_keys import list_sensitivity_modules, make_cache_key
from dklab.study.final_models import hash_model, load_model
from dklab.study.job import Job, load_outcome, run_job
from dklab.utils.atomic_write import write_atomically
from dklab.utils.records import save_record

LABEL = "sensitivity"


def main(job: Job) -> None:
    outcomes, table = [], pd.DataFrame(columns=["input"])
    job.record_cache_keys({})
    final_fit = load_outcome(job.inputs["final_fit"])
    if isinstance(final_fit, FinalFit):
        modules, digest = list_sensitivity_modules(job.problem), hash_model(final_fit)
        job.check_code(modules)
        job.record_cache_keys({LABEL: make_cache_key(job.plan, LABEL, modules, digest)})
        outcomes = [job.run_fit(LABEL, lambda: compute_sobol_indices(load_model(final_fit)))]
        if isinstance(outcomes[0], SobolIndices):
            table = outcomes[0].get_labeled_table()
    write_atomically(job.outputs["table"], to_csv(table))
    save_record(outcomes, job.outputs["sensitivity"])


if __name__ == "__main__":
    run_job(main)
