"""Seed 0 of a published problem, with everything that its figures show."""

from dataclasses import dataclass

import numpy as np

from dklab.data.dataset import Dataset
from dklab.evaluation.records import FitResult
from dklab.problems.synthetic import SyntheticProblem

__all__ = ["ReproductionFigureData"]


@dataclass(frozen=True)
class ReproductionFigureData:
    """`fits` is by model. The last two fields are `data` with a feature in place of the inputs."""

    problem: SyntheticProblem
    data: Dataset
    fits: dict[str, FitResult]
    teacher_data: Dataset | None = None
    learned_data: Dataset | None = None

    @property
    def X_train(self) -> np.ndarray:
        return self.data.X[: self.problem.train_row_count]

    @property
    def y_train(self) -> np.ndarray:
        return self.data.y[: self.problem.train_row_count]

    def compute_truth(self, view: str) -> np.ndarray:
        return self.problem.truth(self.data.views[view])
