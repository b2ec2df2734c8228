"""Draw every figure of one problem."""

from dklab.data.dataset import Dataset
from dklab.evaluation.records import Fit, FitResult
from dklab.evaluation.summary_records import ProblemSummary
from dklab.reporting.figures.problem import draw_figures
from dklab.reproductions.figure_data import ReproductionFigureData
from dklab.study.datasets import DatasetArchive
from dklab.study.job import Job, load_outcome, run_job
from dklab.utils.records import load_record, save_record


def load_reproduction_data(job: Job) -> ReproductionFigureData:
    def load_features(name: str) -> Dataset | None:
        data = DatasetArchive(job.get_input(name)).load(0) if job.inputs[name] else None
        return data if isinstance(data, Dataset) else None

    fits = {
        fit.model: fit.outcome
        for path in job.inputs["fits"]
        for fit in load_record(path, list[Fit])
        if fit.seed == 0 and isinstance(fit.outcome, FitResult)
    }
    data = DatasetArchive(job.get_input("dataset")).get_dataset(0)
    features = load_features("teacher"), load_features("learned")
    return ReproductionFigureData(job.problem.built_in, data, fits, *features)


def main(job: Job) -> None:
    problem = job.problem
    seed = problem.get_dataset_seed(problem.fitted_seeds[0])
    figures = draw_figures(
        load_record(job.get_input("summary"), ProblemSummary),
        DatasetArchive(job.get_input("dataset")).load(seed),
        load_outcome(job.inputs["final_fit"]),
        load_outcome(job.inputs["sensitivity"]),
        load_reproduction_data(job) if problem.has_reproduction_figures else None,
    )
    directory = job.plan.directory / "figures"
    job.write_undeclared_files({directory / name: svg for name, svg in figures.get_files().items()})
    save_record(figures, job.outputs["figures"])


if __name__ == "__main__":
    run_job(main)
