"""Choosing the library and the precision that predict a batch of rows fastest."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dklab.estimators.mixture import FittedMixture
from dklab.estimators.predictor.mixture import ComponentPredictor, MemberMoments, MixturePredictor
from dklab.estimators.target_support import TargetSupport
from dklab.gp.prepared.feature_maps import OpaqueMap
from dklab.preprocessing.vicinal_sampling import find_binary_columns, sample_vicinal_rows
from dklab.utils.approximation import ALLOWS_APPROXIMATION
from dklab.utils.arrays import Array, map_arrays
from dklab.utils.torch_context import isolate_computation

__all__ = ["BatchPredictor"]

MAX_NUMPY_ROW_COUNT = 8  # a NumPy call has a third of the overhead, but slower functions
# Smaller batches keep float64, so finite differences and optimizers see a smooth function.
MIN_FLOAT32_ROW_COUNT = 2000
MAX_FLOAT32_DISTANCE = 1e3  # in sds; far below an overflow
PROBE_COUNT = 128  # of training rows, and again of rows between them
FLOAT32_TOLERANCE = 0.003  # on any probe's change in mean and in sd, as a share of its sd


@dataclass(frozen=True)
class BatchPredictor:
    """Takes standardized rows (rows, inputs) and returns NumPy arrays.

    The fields are the arguments of `MixturePredictor.from_mixture`, which runs on first use, and
    some training rows, around which a component must prove that float32 is precise enough for it.
    """

    mixture: FittedMixture
    input_bounds: np.ndarray
    trend_gradients: np.ndarray
    support: TargetSupport
    training_rows: np.ndarray

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def predictor(self) -> MixturePredictor:
        with isolate_computation():
            return MixturePredictor.from_mixture(
                self.mixture, self.input_bounds, self.trend_gradients, self.support
            )

    def predict_mean(self, x: np.ndarray) -> np.ndarray:
        return self._run_method("predict_mean", x)

    def predict_members(self, x: np.ndarray) -> MemberMoments:
        return self._run_method("predict_members", x)

    @cached_property
    def numpy_predictor(self) -> MixturePredictor:
        """On a CPU it shares the tensors' memory."""
        return map_arrays(self.predictor, lambda tensor: tensor.cpu().numpy())

    @cached_property
    def _supports_numpy(self) -> bool:
        maps = [component.ensemble.feature_map for component in self.predictor.components]
        return not any(isinstance(feature_map, OpaqueMap) for feature_map in maps)

    @cached_property
    def float32_predictor(self) -> MixturePredictor:
        return self._lower_precision(self.predictor, ComponentPredictor.to_float32)

    @cached_property
    def approximate_predictor(self) -> MixturePredictor:
        return self._lower_precision(self.float32_predictor, ComponentPredictor.to_float32_variance)

    def _lower_precision(
        self, start: MixturePredictor, convert: Callable[[ComponentPredictor], ComponentPredictor]
    ) -> MixturePredictor:
        """Convert each component in turn, unless the probes' predictions change."""
        rows, best, rng = self.training_rows, start, np.random.default_rng(0)
        probes = sample_vicinal_rows(rows, find_binary_columns(rows), PROBE_COUNT, rng)
        x = self._to_tensor(np.vstack([probes, rows[:PROBE_COUNT]]))
        mean, std = self.predictor.mix_members(self.predictor.predict_members(x))
        for index, component in enumerate(start.components):
            components = best.components.copy()
            components[index] = convert(component)
            candidate = replace(best, components=components)
            actual_mean, actual_std = candidate.mix_members(candidate.predict_members(x))
            errors = torch.maximum((actual_mean - mean).abs(), (actual_std - std).abs()) / std
            if errors.max() <= FLOAT32_TOLERANCE:
                best = candidate
        return best

    def _run_method(self, name: str, x: np.ndarray) -> Array:
        if len(x) <= MAX_NUMPY_ROW_COUNT and self._supports_numpy:
            with np.errstate(over="ignore", under="ignore"):  # far from a point, 1 / inf is right
                return getattr(self.numpy_predictor, name)(x.T)
        with isolate_computation():
            result = getattr(self._select_predictor(x), name)(self._to_tensor(x))
        if isinstance(result, MemberMoments):
            return MemberMoments(*(tensor.cpu().numpy() for tensor in result))
        return result.cpu().numpy()

    def _select_predictor(self, x: np.ndarray) -> MixturePredictor:
        if ALLOWS_APPROXIMATION.get() and _allows_float32(x):
            return self.approximate_predictor
        is_large = len(x) >= MIN_FLOAT32_ROW_COUNT
        return self.float32_predictor if is_large and _allows_float32(x) else self.predictor

    def _to_tensor(self, x: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(np.ascontiguousarray(x.T), device=self.predictor.weights.device)


def _allows_float32(x: np.ndarray) -> bool:
    # The caller may have let torch round the operands of float32 products to fewer bits.
    modes = {each.matmul.fp32_precision for each in (torch.backends.mkldnn, torch.backends.cuda)}
    return modes <= {"none", "ieee"} and np.abs(x).max() < MAX_FLOAT32_DISTANCE
