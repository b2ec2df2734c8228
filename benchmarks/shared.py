"""Would several targets gain from one network? python benchmarks/shared.py

Trains the `sharp` family on three targets, with hidden layers of their own and with shared ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.deep_kernel.configs import get_component_configs
from dklab.gp.ensemble import Ensemble
from dklab.gp.feature_maps.base import Prior
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.inference.langevin import LangevinSampler
from dklab.gp.model import GPModel, TrainingData
from timing import print_header, print_row, use_one_thread

TARGET_COUNT, ROW_COUNT, SEED_COUNT = 3, 150, 8
CONFIG = get_component_configs("standard", ROW_COUNT)["sharp"]
NETWORK = MLPFeatureMap(3, **CONFIG.network)
GP_MODEL = GPModel(CONFIG.kernel, NETWORK)
CASES: dict[str, Callable[..., list[np.ndarray]]] = {
    "one regime": lambda a, b, c: [
        np.sin(a + 2 * (b > c)),
        np.cos(a) * (b > c),
        c + 2 * (b > c),
    ],
    "a regime each": lambda a, b, c: [
        np.sin(a + 2 * (b > c)),
        np.cos(b) * (a + c > 0),
        c + 2 * (a > b),
    ],
    "a regime, a kink, a smooth one": lambda a, b, c: [
        np.sin(a + 2 * (b > c)),
        np.abs(a - b + c),
        np.sin(a) * b + c**2,
    ],
}


@dataclass
class MultiTargetModel:
    """A GP model of all targets. `indices[t]` are the positions of the parameters of target t."""

    indices: Tensor

    @classmethod
    def from_sharing(cls, is_shared: bool) -> MultiTargetModel:
        size = len(GP_MODEL.build_prior(torch.zeros(1)).start)
        indices = torch.arange(TARGET_COUNT * size).view(TARGET_COUNT, size)
        for name, block in NETWORK.unflatten_parameters(indices[:, 2:]).items():
            if is_shared and not name.startswith("out"):
                block[1:] = block[0]
        return cls(indices)

    def build_prior(self, like: Tensor) -> Prior:
        return Prior(*(part.repeat(TARGET_COUNT) for part in GP_MODEL.build_prior(like)))

    def compute_loss_and_gradient(
        self, theta: Tensor, training_data: TrainingData
    ) -> tuple[Tensor, Tensor, Tensor]:
        each = TrainingData(
            training_data.x.repeat_interleave(TARGET_COUNT, 0), training_data.y.mT.flatten(0, 1)
        )
        loss, gradient, ok = (
            part.view(len(theta), -1)
            for part in GP_MODEL.compute_loss_and_gradient(
                theta[:, self.indices].flatten(0, 1), each
            )[:3]
        )
        total = torch.zeros_like(theta).index_add_(1, self.indices.flatten(), gradient)
        return loss.sum(1), total, ok.all(1)


def compute_errors(case: str, seed: int, is_shared: bool) -> list[float]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (ROW_COUNT + 1000, 3))
    truth = np.column_stack(CASES[case](*X.T))
    x, f = (torch.tensor((a - a[:ROW_COUNT].mean(0)) / a[:ROW_COUNT].std(0)) for a in (X, truth))
    training_data = TrainingData(
        x[:ROW_COUNT], f[:ROW_COUNT] + torch.tensor(rng.normal(0, 0.05, (ROW_COUNT, TARGET_COUNT)))
    )
    model: Any = MultiTargetModel.from_sharing(is_shared)
    generator = torch.Generator().manual_seed(seed)
    chains = LangevinSampler(
        model,
        training_data.to_dtype(torch.float32),
        CONFIG.chain_count,
        CONFIG.sampler_config,
        generator,
    )
    train_indices = torch.arange(ROW_COUNT).expand(CONFIG.chain_count, -1)
    theta = torch.cat(
        chains.run(train_indices, CONFIG.sampler_config.steps, CONFIG.samples_per_chain, case)
    )
    fits = (
        Ensemble.fit(GP_MODEL, theta[:, indices], TrainingData(training_data.x, y), ROW_COUNT)
        for indices, y in zip(model.indices, training_data.y.T, strict=True)
    )
    means = torch.stack([fit.predict(x[ROW_COUNT:])[0].mean(0) for fit in fits], 1)
    return (means - f[ROW_COUNT:]).square().mean(0).sqrt().tolist()


if __name__ == "__main__":
    use_one_thread()
    print_header("targets", *(f"target {index + 1}" for index in range(TARGET_COUNT)))
    for case in CASES:
        own, shared = (
            np.log([compute_errors(case, seed, is_shared) for seed in range(SEED_COUNT)])
            for is_shared in (False, True)
        )
        print_row(case, *np.exp((shared - own).mean(0)))
