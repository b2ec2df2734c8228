"""What lies between a table's columns and a model's features, for estimators and studies alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dklab.data.dataset import Column
from dklab.estimators.partitioned_prediction import PartitionedPrediction
from dklab.estimators.prediction import Prediction
from dklab.preprocessing.applicability_domain import IMPUTATION_COUNT, ApplicabilityDomain
from dklab.preprocessing.encoder import Encoder

__all__ = ["TableAdapter"]

CHUNK_ROW_COUNT = 4096

type Compute[T] = Callable[[np.ndarray], T]


@dataclass(frozen=True)
class TableAdapter:
    """Applies functions of encoded features to the rows of a converted table, a chunk at a time.

    Where an input is missing or a new category, and training gave that no meaning, the result is
    that of a mixture over imputations. Only such rows pay for the mixture.
    """

    columns: list[Column]
    encoder: Encoder
    domain: ApplicabilityDomain

    def compute_average(self, matrix: np.ndarray, compute: Compute[np.ndarray]) -> np.ndarray:
        """Return `compute(features)`, whose first axis is the row, averaged over imputations."""
        return self._average_imputations(matrix, lambda rows: compute(self.encoder.transform(rows)))

    def compute_moments(
        self, matrix: np.ndarray, compute: Compute[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and sd of the mixture over imputations, given those of features."""
        if len(matrix) <= CHUNK_ROW_COUNT and not self.domain.find_unknown_cells(matrix).any():
            return compute(self.encoder.transform(matrix))

        def predict(features: np.ndarray) -> Prediction:
            mean, std = compute(features)
            return Prediction.from_gaussian(mean, std, std)

        mean, std = self.summarize_rows(
            matrix, predict, lambda each: (each.mean, each.std)
        ).T.copy()
        return mean, std

    def compute_gradient(self, matrix: np.ndarray, compute: Compute[np.ndarray]) -> np.ndarray:
        """Convert the gradient in the features to one in the columns; NaN for a missing value."""
        gradients = self._average_imputations(
            matrix,
            lambda rows: self.encoder.compute_vjp(rows, compute(self.encoder.transform(rows))),
        )
        return np.where(np.isnan(matrix), np.nan, gradients)

    def summarize_rows(
        self,
        matrix: np.ndarray,
        predict: Compute[Prediction],
        summarize: Callable[[Prediction], Sequence[np.ndarray]],
    ) -> np.ndarray:
        """Return `summarize(prediction)` as (rows, statistics), in bounded memory."""
        return self._map_chunks(
            matrix,
            lambda imputations: np.column_stack(
                summarize(self._mix_imputations(imputations, predict))
            ),
        )

    def predict_distribution(
        self, matrix: np.ndarray, predict: Compute[Prediction]
    ) -> Prediction | PartitionedPrediction:
        parts, indices = [], []
        for row_indices, chunks in self._partition_rows(matrix):
            parts.append(
                Prediction.concatenate_rows(
                    [self._mix_imputations(each, predict) for each in chunks]
                )
            )
            indices.append(row_indices)
        return parts[0] if len(parts) == 1 else PartitionedPrediction(parts, indices)

    def encode_scenarios(self, matrix: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Return equally likely features of all rows, with each row imputed independently."""
        if not self.domain.find_unknown_cells(matrix).any():
            return [self.encoder.transform(matrix)]
        order = rng.permuted(np.tile(np.arange(IMPUTATION_COUNT)[:, None], len(matrix)), axis=0)
        scenarios = self.domain.impute_rows(matrix)[order, np.arange(len(matrix))]
        return list(map(self.encoder.transform, scenarios))

    def _partition_rows(
        self, matrix: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Iterator[np.ndarray]]]:
        """Yield the indices and chunks of the fully known rows, and then of the others."""
        has_unknown = self.domain.find_unknown_cells(matrix).any(1)
        for is_imputed in (False, True):
            if len(indices := np.flatnonzero(has_unknown == is_imputed)):
                yield indices, self._iterate_chunks(matrix, indices, is_imputed)

    def _iterate_chunks(
        self, matrix: np.ndarray, indices: np.ndarray, is_imputed: bool
    ) -> Iterator[np.ndarray]:
        """Yield arrays of shape (imputations, rows, columns)."""
        size = CHUNK_ROW_COUNT // (IMPUTATION_COUNT if is_imputed else 1)
        for start in range(0, len(indices), size):
            rows = matrix[indices[start : start + size]]
            yield self.domain.impute_rows(rows) if is_imputed else rows[None]

    def _map_chunks(self, matrix: np.ndarray, compute: Compute[np.ndarray]) -> np.ndarray:
        results, indices = list[np.ndarray](), []
        for row_indices, chunks in self._partition_rows(matrix):
            results += map(compute, chunks)
            indices.append(row_indices)
        result = np.concatenate(results)
        return result if len(indices) == 1 else result[np.argsort(np.concatenate(indices))]

    def _average_imputations(self, matrix: np.ndarray, compute: Compute[np.ndarray]) -> np.ndarray:
        def average_chunk(imputations: np.ndarray) -> np.ndarray:
            values = compute(imputations.reshape(-1, matrix.shape[1]))
            if len(imputations) == 1:
                return values
            return values.reshape(*imputations.shape[:2], *values.shape[1:]).mean(0)

        return self._map_chunks(matrix, average_chunk)

    def _mix_imputations(self, imputations: np.ndarray, predict: Compute[Prediction]) -> Prediction:
        count, row_count, column_count = imputations.shape
        prediction = predict(self.encoder.transform(imputations.reshape(-1, column_count)))
        if count == 1:
            return prediction
        starts = range(0, count * row_count, row_count)
        parts = [prediction.take_rows(slice(start, start + row_count)) for start in starts]
        return Prediction.mix_components(parts, np.full(count, 1 / count))

    def to_state_dict(self) -> dict[str, Any]:
        """Without the columns, which all targets share."""
        return {"encoding": self.encoder.to_state_dict(), "support": self.domain.to_state_dict()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any], columns: list[Column]) -> TableAdapter:
        encoder = Encoder.from_state_dict(state["encoding"])
        domain = ApplicabilityDomain.from_state_dict(state["support"])
        if isinstance(state["support"], list):
            # Format 1 records only whether a column had missing values.
            has_missing = [encoding.has_missing_indicator for encoding in encoder.encodings]
            domain = domain._replace(missing_rates=np.array(has_missing, float))
        return cls(columns, encoder, domain)
