"""Train a network to copy the teacher feature, for each seed of one shard."""

from functools import partial

from dklab.reproductions.feature_net import learn_feature
from dklab.study.cache_keys import make_feature_net_key
from dklab.study.datasets import DatasetArchive, save_datasets
from dklab.study.job import Job, run_job


def main(job: Job) -> None:
    problem, mode = job.problem, job.shard.mode
    inputs, teacher = (DatasetArchive(job.get_input(name)) for name in ("dataset", "teacher"))
    seeds = problem.list_shard_seeds(job.shard)
    make_key = partial(make_feature_net_key, job.plan, problem, job.dataset_summary, mode)
    job.record_cache_keys({f"seed {seed}": make_key(seed) for seed in seeds})
    train = partial(learn_feature, **problem.get_feature_net_options(mode))
    features = (
        (
            seed,
            job.run_fit(
                f"seed {seed}",
                partial(train, inputs.get_dataset(seed), teacher.get_dataset(seed), seed=seed),
            ),
        )
        for seed in job.report_progress(seeds)
    )
    save_datasets(features, job.outputs["features"])


if __name__ == "__main__":
    run_job(main)
