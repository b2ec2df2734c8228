"""One target's fitted model, as calibration uses it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dklab.analysis.basis_expansion import BasisExpansion
from dklab.analysis.run_history import RunHistory
from dklab.data.dataset import Column
from dklab.io.columns import ConvertedTable, convert_values
from dklab.simulation.input_space import InputSpace
from dklab.utils.approximation import ALLOWS_APPROXIMATION

__all__ = ["Emulator"]


@dataclass(frozen=True)
class Emulator:
    """The *factors* of a target are the coefficients of its `expansion`; a scalar is its own.

    Attributes
    ----------
    space : the calibration's, whose rows the methods take; it has all of `columns`
    """

    target: str
    estimator: Any
    columns: list[Column]
    space: InputSpace
    history: RunHistory | None = None

    @property
    def is_path(self) -> bool:
        return hasattr(self.estimator, "coefficient_models_")

    @cached_property
    def expansion(self) -> BasisExpansion:
        return BasisExpansion.from_estimator(self.estimator)

    def get_truncation_loadings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sd (values,) of a path's truncation error, and a square root (residuals,
        values) of its correlation matrix."""
        if not self.is_path:
            return np.zeros(1), np.zeros((0, 1))
        residuals = self.estimator.residuals_
        norms = np.linalg.norm(residuals, axis=0).clip(np.finfo(float).tiny)
        return self.estimator.truncation_std_, residuals / norms

    def convert_rows(self, rows: np.ndarray) -> ConvertedTable:
        """Select this model's inputs, and give the categories this model's indices."""
        matrix = np.empty((len(rows), len(self.columns)))
        for index, column in enumerate(self.columns):
            source = self.space.names.index(column["name"])
            matrix[:, index] = rows[:, source]
            if index in self._category_codes:
                matrix[:, index] = self._category_codes[index][rows[:, source].astype(int)]
        return ConvertedTable(matrix, self.columns)

    @cached_property
    def _category_codes(self) -> dict[int, np.ndarray]:
        """For each column that the space has as a category, its values in this model's matrix."""
        return {
            index: convert_values(values, column)
            for index, column in enumerate(self.columns)
            if (values := self.space.inputs[self.space.names.index(column["name"])].values)
        }

    def predict_factors(self, rows: np.ndarray) -> np.ndarray:
        """Return the means and sds of a new run's factors, of shape (2, rows, factors)."""
        table = self.convert_rows(rows)
        with ALLOWS_APPROXIMATION.set(True):
            moments = [model.predict(table, return_std=True) for model in self.expansion.models]
        return np.reshape(moments, (-1, 2, len(rows))).transpose(1, 2, 0)
