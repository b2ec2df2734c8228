"""A predictive distribution whose rows have different numbers of components."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dklab.estimators.prediction import Prediction

__all__ = ["PartitionedPrediction"]


class PartitionedPrediction:
    """Has the statistics and scores of `Prediction`; `parts[i]` predicts the rows `indices[i]`."""

    def __init__(self, parts: Sequence[Prediction], indices: Sequence[np.ndarray]) -> None:
        self.parts, self.indices = parts, indices
        self._order = np.argsort(np.concatenate(indices))
        self.mean = self._merge_rows([part.mean for part in parts])
        self.std = self._merge_rows([part.std for part in parts])
        self.latent_std = self._merge_rows([part.latent_std for part in parts])

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        return self._score_values(Prediction.log_prob, y)

    def cdf(self, y: ArrayLike) -> np.ndarray:
        return self._score_values(Prediction.cdf, y)

    def compute_pit(self, y: ArrayLike) -> np.ndarray:
        return self._score_values(Prediction.compute_pit, y)

    def crps(self, y: ArrayLike) -> np.ndarray:
        return self._score_values(Prediction.crps, y)

    def quantile(self, probability: float) -> np.ndarray:
        return self._merge_rows([part.quantile(probability) for part in self.parts])

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._merge_rows([np.array(part.interval(level)) for part in self.parts])
        return lower, upper

    def _merge_rows(self, results: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(results, -1)[..., self._order]

    def _score_values(self, score: Callable[..., np.ndarray], y: ArrayLike) -> np.ndarray:
        if np.size(y) not in (1, len(self.mean)):
            raise ValueError(f"y has shape {np.shape(y)}, for {len(self.mean)} rows.")
        values = np.broadcast_to(np.ravel(y), self.mean.shape)
        pairs = zip(self.parts, self.indices, strict=True)
        return self._merge_rows([score(part, values[indices]) for part, indices in pairs])
