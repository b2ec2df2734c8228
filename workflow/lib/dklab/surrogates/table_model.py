"""The model that a study saves: an estimator, with its target's name and its domain."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from dklab.analysis.acquisition import Goal
from dklab.analysis.run_history import RunHistory
from dklab.analysis.user_inputs import make_input_space
from dklab.data.dataset import Column
from dklab.estimators.prediction import Prediction
from dklab.io.columns import ConvertedTable, TableConverter
from dklab.preprocessing.applicability_domain import ApplicabilityDomain
from dklab.serialization.model_file import Savable, deserialize_model, load, serialize_model
from dklab.surrogates.suggestion import suggest_rows
from dklab.utils.errors import InputError

__all__ = ["TableModel", "load_single_target_model", "load_target_models", "split_targets"]


@dataclass
class TableModel(Savable):
    """Takes any dataframe with the columns in any order, or an array with them in order.

    Unlike its estimator, it takes missing values in an array too.
    """

    estimator: Any
    target: str
    history: RunHistory | None = None

    @property
    def converter(self) -> TableConverter:
        return self.estimator.converter_

    @property
    def columns(self) -> list[Column]:
        return self.estimator.adapter_.columns

    @property
    def domain(self) -> ApplicabilityDomain:
        return self.estimator.adapter_.domain

    @property
    def path_length(self) -> int:
        """The number of values in a target that is an array; 0 for a scalar."""
        return len(getattr(self.estimator, "center_", ()))

    @property
    def feature_names_in_(self) -> list[str]:
        return self.converter.names

    def predict(self, X: Any, return_std: bool = False) -> Any:
        return self.estimator.predict(self._convert_table(X), return_std=return_std)

    def predict_distribution(self, X: Any) -> Any:
        return self.estimator.predict_distribution(self._convert_table(X))

    def summarize_rows(
        self, matrix: np.ndarray, summarize: Callable[[Prediction], Sequence[np.ndarray]]
    ) -> np.ndarray:
        """Return `summarize(prediction)` as (statistics, rows), for a matrix from `converter`."""
        return self.estimator.summarize_rows(ConvertedTable(matrix, self.columns), summarize)[0].T

    def to_torch(self) -> Any:
        return self.estimator.to_torch()

    def export(self, path: str | PathLike[str], distill: bool = False) -> Any:
        return self.estimator.export(path, distill)

    def transform(self, X: Any) -> np.ndarray:
        return self.estimator.transform(self._convert_table(X))

    def gradient(self, X: Any) -> np.ndarray:
        return self.estimator.gradient(self._convert_table(X))

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        return self.estimator.sample_y(self._convert_table(X), n_samples, random_state)

    def suggest(
        self, count: int, goal: Goal = "error", seed: int = 0, **options: Any
    ) -> pd.DataFrame:
        """The rows to observe next. The options are those of `suggest_rows`."""
        return suggest_rows(self, count, goal, seed, **options)

    def outside(self, X: Any) -> np.ndarray:
        """Whether each row is unlike the training data, breaks a constraint or would fail."""
        return self.find_outside_rows(self.converter.to_matrix(X))

    def find_outside_rows(self, matrix: np.ndarray) -> np.ndarray:
        """`outside`, for a matrix from `converter`."""
        is_outside = self.domain.is_outside(matrix)
        if self.history is None:
            return is_outside
        if self.history.constraints:
            space = make_input_space(self.columns, self.domain, self.history.constraints)
            is_outside |= ~space.satisfies_constraints(matrix)
        return is_outside | self.history.predict_failures(matrix)

    def _convert_table(self, X: Any) -> ConvertedTable:
        return ConvertedTable(self.converter.to_matrix(X), self.columns)

    def to_state_dict(self) -> dict[str, Any]:
        return {
            "estimator": serialize_model(self.estimator),
            "target": self.target,
            "history": self.history and self.history.to_state_dict(),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], **context: Any) -> Self:
        history = RunHistory.from_state_dict(state["history"]) if state.get("history") else None
        return cls(deserialize_model(state["estimator"], **context), state["target"], history)


def split_targets(model: Any) -> list[TableModel]:
    """Return a study's model, or wrap each target of an estimator. An unnamed target is ""."""
    if isinstance(model, TableModel):
        return [model]
    estimators = getattr(model, "estimators_", [model])
    names = getattr(model, "target_names_", None) or [""] * len(estimators)
    return list(map(TableModel, estimators, names, strict=True))


def load_target_models(path: str) -> list[TableModel]:
    """Load a model for each target. Unnamed ones are called y, or y0, y1 and so on."""
    models = split_targets(load(path))
    return [
        replace(model, target=model.target or f"y{index if len(models) > 1 else ''}")
        for index, model in enumerate(models)
    ]


def load_single_target_model(path: str) -> TableModel:
    """As `load_target_models`, for a command that takes one target."""
    model, *others = load_target_models(path)
    if others:
        raise InputError(f"{path} has several targets. Save each of its `estimators_` on its own.")
    return model
