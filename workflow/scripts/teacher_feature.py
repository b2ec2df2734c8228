"""Replace each seed's inputs with the teacher feature."""

from dklab.reproductions.teacher import apply_teacher
from dklab.study.datasets import DatasetArchive, save_datasets
from dklab.study.job import Job, run_job


def main(job: Job) -> None:
    archive, teacher = DatasetArchive(job.get_input("dataset")), job.problem.built_in.teacher
    features = (
        (seed, apply_teacher(archive.get_dataset(seed), teacher))
        for seed in job.problem.fitted_seeds
    )
    save_datasets(features, job.outputs["features"])


if __name__ == "__main__":
    run_job(main)
