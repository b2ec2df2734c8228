"""What is known about a model's runs besides the model: which were made, and where they fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dklab.analysis.failure_classifier import FailureClassifier
from dklab.simulation.input_space import InputSpace

__all__ = ["RunHistory", "match_rows"]

MAX_STORED_ROW_COUNT = 10_000


def match_rows(rows: np.ndarray, reference_rows: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` is one of `reference_rows`."""
    row_dtype = f"V{8 * rows.shape[1]}"
    keys = (
        np.ascontiguousarray(each + 0.0).view(row_dtype).ravel() for each in (rows, reference_rows)
    )
    return np.isin(next(keys), next(keys))


@dataclass(frozen=True)
class RunHistory:
    """The rows that a model was fitted to, and those whose runs failed.

    Attributes
    ----------
    outlier_indices : into `observed_rows`, of the rows that the model left out
    classifier : None if no run failed
    """

    observed_rows: np.ndarray
    failed_rows: np.ndarray
    outlier_indices: np.ndarray
    targets: np.ndarray
    constraints: tuple[str, ...] = ()
    classifier: FailureClassifier | None = None

    @classmethod
    def fit(
        cls,
        space: InputSpace,
        X: np.ndarray,
        y: np.ndarray,
        failed_rows: np.ndarray | None = None,
        outlier_indices: Sequence[int] | np.ndarray = (),
    ) -> Self:
        failed_rows = X[:0] if failed_rows is None else failed_rows[~match_rows(failed_rows, X)]
        classifier = None
        if len(failed_rows):
            rows = np.vstack([X, failed_rows])
            classifier = FailureClassifier.fit(space.inputs, rows, np.arange(len(rows)) >= len(X))
        sample = np.random.default_rng(0).permutation(len(X))[:MAX_STORED_ROW_COUNT]
        is_outlier = np.isin(sample, outlier_indices)
        return cls(
            X[sample],
            failed_rows,
            np.flatnonzero(is_outlier),
            y[sample],
            space.constraints,
            classifier,
        )

    @property
    def inlier_rows(self) -> np.ndarray:
        return np.delete(self.observed_rows, self.outlier_indices, axis=0)

    def predict_failures(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each row's run has failed, or is more likely to than not."""
        if self.classifier is None:
            return np.zeros(len(rows), bool)
        is_likely = self.classifier.predict_probability(rows) > 0.5
        return (is_likely & ~match_rows(rows, self.observed_rows)) | match_rows(
            rows, self.failed_rows
        )

    def to_state_dict(self) -> dict[str, Any]:
        return vars(self) | {"classifier": self.classifier and self.classifier.to_state_dict()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        classifier = state["classifier"] and FailureClassifier.from_state_dict(state["classifier"])
        return cls(**{**state, "classifier": classifier, "constraints": (*state["constraints"],)})
