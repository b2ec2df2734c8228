"""Training a small network on a model's mean and sd."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.table_adapter import CHUNK_ROW_COUNT, TableAdapter
from dklab.gp.feature_maps.base import build_prior
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.inference.soap import SOAPPreconditioner
from dklab.gp.prepared.feature_maps import Network
from dklab.preprocessing.applicability_domain import RANGE_MARGIN
from dklab.preprocessing.standardizer import MAX_DISTANCE, Standardizer
from dklab.preprocessing.vicinal_sampling import find_binary_columns, sample_vicinal_rows
from dklab.utils.approximation import ALLOWS_APPROXIMATION
from dklab.utils.errors import InputError
from dklab.utils.progress import show_progress
from dklab.utils.torch_context import isolate_computation

__all__ = ["DistillationReport", "distill_model"]

VICINAL_ROW_COUNT, SHUFFLED_ROW_COUNT, UNIFORM_ROW_COUNT = 40_000, 10_000, 10_000
HELD_OUT_ROW_COUNT = 4000
WIDTH, DEPTH = 80, 3
STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 3000, 384, 0.01
WARMUP_STEP_COUNT, MOMENTUM_DECAY, SQUARE_DECAY = 100, 0.9, 0.99
LOG_STD_WEIGHT = 0.25  # in the loss, against the mean's squared error in sds


class DistillationReport(NamedTuple):
    """Root mean squares over held-out points, in the units of y.

    Attributes
    ----------
    distillation_error : of the difference between the network's mean and the model's
    model_error : of the model's predictive sd, which is its own estimate of its RMSE
    std_error : of the relative difference between their sds
    """

    distillation_error: float
    model_error: float
    std_error: float

    @property
    def rmse_increase(self) -> float:
        """The expected relative increase in RMSE."""
        return float(np.hypot(1, self.distillation_error / self.model_error) - 1)

    def __str__(self) -> str:
        return (
            f"On {HELD_OUT_ROW_COUNT:,} held-out points, the distilled mean differs from the "
            f"model's by {self.distillation_error:.3g} (RMS), and the model's own error is "
            f"{self.model_error:.3g}: RMSE rises by about {self.rmse_increase:.1%}. "
            f"The sd differs by {self.std_error:.1%}."
        )


@dataclass(frozen=True)
class DistilledHead:
    """The network runs in float32, and sees features that are clipped to its training ranges.

    Its mean is constant beyond them, so the sd grows by one sd of y for each sd of a feature.
    """

    network: Network
    x_center: Tensor
    x_gain: Tensor
    x_bounds: Tensor
    y_center: Tensor
    y_spread: Tensor
    y_bounds: Tensor
    log_std_offset: Tensor

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        x = ((features - self.x_center) * self.x_gain).clip(-MAX_DISTANCE, MAX_DISTANCE).float().mT
        inside = x.maximum(self.x_bounds[0]).minimum(self.x_bounds[1])
        mean, log_std = self.network(inside)[0]
        variance = (2 * (log_std + self.log_std_offset)).exp() + (x - inside).square().sum(0)
        mean = self.y_center + self.y_spread * mean.double()
        std = self.y_spread * variance.sqrt().double()
        return mean.maximum(self.y_bounds[0]).minimum(self.y_bounds[1]), std


def distill_model(
    adapter: TableAdapter,
    predict_moments: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    y_bounds: tuple[float, float],
) -> tuple[DistilledHead, DistillationReport]:
    """Distill the function from encoded features to a mean and an sd."""
    features = _sample_features(adapter, np.random.default_rng(0))
    chunks = np.array_split(features, len(features) // CHUNK_ROW_COUNT + 1)
    with ALLOWS_APPROXIMATION.set(True):
        mean, std = np.hstack([predict_moments(chunk) for chunk in chunks])
    train, held_out = slice(HELD_OUT_ROW_COUNT, None), slice(HELD_OUT_ROW_COUNT)
    x_scaling, y_scaling = Standardizer.fit(features[train]), Standardizer.fit(mean[train])
    y_spread = np.maximum(y_scaling.spread, np.median(std))
    x, y = x_scaling.transform(features[train]), (mean - y_scaling.center) / y_spread
    log_std = np.log(std / y_spread)
    offset = np.median(log_std[train])

    def to_float32(values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32)

    with isolate_computation():
        # Half of the weight serves RMSE, and half the rows where the model is most certain.
        weights = (1 + np.exp(2 * (offset - log_std[train])).clip(max=30)) / 2
        targets = np.column_stack([y[train], log_std[train] - offset])
        loss_weights = np.column_stack(
            [weights, np.full(len(x), LOG_STD_WEIGHT * np.exp(2 * offset))]
        )
        head = DistilledHead(
            _train_network(*map(to_float32, (x, targets, loss_weights))),
            torch.tensor(x_scaling.center),
            torch.tensor(x_scaling.is_varying / x_scaling.spread),
            to_float32(np.array([x.min(0), x.max(0)])[..., None]),
            torch.tensor(y_scaling.center),
            torch.tensor(y_spread),
            torch.tensor(y_bounds, dtype=torch.float64),
            to_float32(offset),
        )
        actual_mean, actual_std = (part.numpy() for part in head(torch.tensor(features[held_out])))
    report = DistillationReport(
        float(y_spread * _compute_rms((actual_mean - mean[held_out]) / y_spread)),
        float(y_spread * _compute_rms(std[held_out] / y_spread)),
        _compute_rms(actual_std / std[held_out] - 1),
    )
    if not report.distillation_error <= report.model_error:
        raise InputError(
            f"Distillation would lose more accuracy than the model's own error, so nothing was "
            f"written. {report} Export the model without distillation."
        )
    # The network's own error is part of its uncertainty.
    relative_error = _compute_rms((actual_mean - mean[held_out]) / std[held_out])
    head.log_std_offset.add_(np.log1p(min(relative_error, 1) ** 2) / 2)
    return head, report


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _sample_features(adapter: TableAdapter, rng: np.random.Generator) -> np.ndarray:
    """Return the held-out rows, which resemble the training rows, and then rows to train on."""
    donors, encode = adapter.domain.get_donors(), adapter.encoder.transform
    rows = encode(donors)
    is_binary = find_binary_columns(rows)
    count = HELD_OUT_ROW_COUNT + VICINAL_ROW_COUNT
    # The rows of a real table cluster, so new ones are often very near a training row.
    scales = rng.uniform(-0.1, 2, (count, 1)).clip(0, 1) ** 2
    vicinal = sample_vicinal_rows(rows, is_binary, count, rng, scales)
    shuffled = rng.permuted(np.resize(donors, (SHUFFLED_ROW_COUNT, donors.shape[1])), axis=0)
    unit_points = rng.uniform(size=(UNIFORM_ROW_COUNT, donors.shape[1]))
    uniform = encode(adapter.domain.map_unit_points(unit_points))
    center, stretch = uniform.mean(0), np.where(is_binary, 1, 1 + 2 * RANGE_MARGIN)
    return np.vstack([vicinal, encode(shuffled), center + (uniform - center) * stretch])


def _train_network(x: Tensor, targets: Tensor, loss_weights: Tensor) -> Network:
    """Minimize the weighted squared error by Adam in the axes of SOAP."""
    layers = [{"silu": WIDTH}] * DEPTH
    feature_map = MLPFeatureMap(x.shape[1], layers, latent=targets.shape[1])
    generator = torch.Generator().manual_seed(0)
    theta = build_prior(feature_map.parameter_specs, x).sample_initial_values(1, generator)
    momentum, squares = torch.zeros_like(theta), torch.zeros_like(theta)
    preconditioner = SOAPPreconditioner(feature_map, theta)
    for step in show_progress(range(STEP_COUNT), "distillation"):
        batch = torch.randint(len(x), (BATCH_SIZE,), generator=generator)
        outputs, vjp = feature_map.forward_with_vjp(theta, x[batch])
        gradient = vjp((outputs - targets[batch]) * loss_weights[batch])
        preconditioner.update_basis(gradient, step, momentum)
        preconditioner.rotate_to_basis(gradient)
        momentum.lerp_(gradient, 1 - MOMENTUM_DECAY)
        squares.lerp_(gradient.square(), 1 - SQUARE_DECAY)
        update = momentum / (squares.sqrt() + 1e-20)
        preconditioner.rotate_back(update)
        schedule = min((step + 1) / WARMUP_STEP_COUNT, 1 - step / STEP_COUNT)
        theta.sub_(update, alpha=LEARNING_RATE * schedule)
    return Network.from_parameters(feature_map, theta)
