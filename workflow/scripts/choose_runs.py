"""Let the deep kernel choose a problem's runs in rounds, for one seed."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from dklab.analysis.active_learning import ActiveLoop
from dklab.data.dataset import Dataset
from dklab.data.splits import split_rows
from dklab.estimators.deep_kernel.regressor import DeepKernelRegressor
from dklab.estimators.low_rank import LowRankRegressor
from dklab.estimators.registry import DEEP_KERNEL
from dklab.io.columns import ConvertedTable
from dklab.simulation.runs import write_runs
from dklab.simulation.sources import FormulaSource, RunSource, SimulatorSource
from dklab.study.cache_keys import list_active_modules, make_cache_key
from dklab.study.datasets import DatasetArchive
from dklab.study.job import Job, is_out_of_memory, run_job
from dklab.study.observed import read_study_observations
from dklab.utils.records import save_record


def make_formula_source(job: Job, seed: int) -> FormulaSource:
    formula, data = job.problem.built_in, DatasetArchive(job.get_input("dataset")).get_dataset(seed)
    assert data.truth is not None
    _, test = split_rows(data, 0, 0, 1)
    return FormulaSource(
        formula.input_names,
        formula.bounds,
        formula.truth,
        formula.noise_std,
        data.X[test],
        data.truth[test],
    )


def score_model(model: Any, data: Dataset) -> float:
    prediction = model.predict(ConvertedTable(data.X, data.columns))
    return float(np.sqrt(np.mean((prediction - data.targets) ** 2)))


def main(job: Job) -> None:
    config, seed = job.plan.config.active, int(job.wildcards["seed"])
    assert config is not None
    options = job.problem.get_options(DEEP_KERNEL, job.problem.headline_mode)
    job.record_cache_keys({})

    torch.set_num_threads(1)  # the job's other threads are for runs, and must not change a score

    def fit_model(data: Dataset) -> Any:
        model = DeepKernelRegressor(**options, random_state=seed)
        regressor: Any = model if data.paths is None else LowRankRegressor(model)
        return regressor.fit(ConvertedTable(data.X, data.columns), data.targets)

    def load_or_compute(key: str, compute: Callable[[], Any]) -> Any:
        return job.load_or_compute(
            key, make_cache_key(job.plan, options, list_active_modules(), key), compute
        )

    calibration = job.plan.config.get_loop_calibration(job.problem.name)
    observations = read_study_observations(calibration) if calibration else None
    with ExitStack() as stack:
        source: RunSource
        if job.problem.formula:
            source = make_formula_source(job, seed)
        else:
            runner = stack.enter_context(job.open_simulator())
            shared = (
                (observations.target_names, observations.compute_digest()) if observations else ()
            )
            source = SimulatorSource(runner, config.test, options, *shared)
        loop = ActiveLoop(
            source,
            config,
            seed,
            fit_model=fit_model,
            score_model=score_model,
            load_or_compute=load_or_compute,
            force=job.is_forced,
            is_fatal=is_out_of_memory,
            observations=observations,
        )
        rounds = [loop.run_round(*each) for each in job.report_progress(config.list_rounds())]
    job.manifest.failures = [f"{r.design}, {r.run_count} runs" for r in rounds if r.error]
    runs = list(source.runs.values()) if isinstance(source, SimulatorSource) else []
    if runs:
        job.record_runs(runs)
    write_runs(job.outputs["runs"], runs)
    save_record(rounds, job.outputs["rounds"])


if __name__ == "__main__":
    run_job(main)
