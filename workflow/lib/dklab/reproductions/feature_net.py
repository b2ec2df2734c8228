"""The notebook's feature net, which learns to copy the teacher feature."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dklab.data.dataset import Dataset
from dklab.data.splits import split_rows
from dklab.reproductions.teacher import replace_inputs

__all__ = ["learn_feature", "train_feature_net"]


def learn_feature(
    data: Dataset,
    teacher_data: Dataset,
    epochs: int,
    batch_size: int | None,
    seed: int,
    compile: bool = False,
) -> Dataset:
    """Replace the inputs by the output of a network that is trained on the teacher feature."""
    train, test = split_rows(data, 0, 0, 1)
    teacher = teacher_data.X
    start = time.perf_counter()
    net, losses = train_feature_net(
        data.X[train], teacher[train], epochs, batch_size, seed, compile
    )
    seconds = time.perf_counter() - start
    rmse = np.sqrt(np.mean((net(data.X[test]) - teacher[test]) ** 2))
    return replace_inputs(data, net, seconds=seconds, losses=np.array(losses), test_rmse=rmse)


def train_feature_net(
    X: np.ndarray,
    teacher: np.ndarray,
    epochs: int,
    batch_size: int | None,
    seed: int,
    compile: bool = False,
) -> tuple[Callable[[np.ndarray], np.ndarray], list[float]]:
    """Return the learned map from raw inputs to shape (rows, 1), and each epoch's loss.

    `compile` is off because compiling takes far longer than the training that it speeds up.
    """
    mean, std = X.mean(0), X.std(0)

    def standardize_inputs(rows: np.ndarray) -> Tensor:
        return torch.tensor((rows - mean) / std, dtype=torch.float32)

    x, target = standardize_inputs(X), torch.tensor(teacher, dtype=torch.float32)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        net = nn.Sequential(
            nn.Linear(X.shape[1], 32), nn.Tanh(), nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 1)
        )
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=1e-4)

    def train_step(inputs: Tensor, expected: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(net(inputs), expected)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run_step = torch.compile(train_step) if compile else train_step
    generator, losses = torch.Generator().manual_seed(seed), []
    for _ in range(epochs):
        order = torch.randperm(len(x), generator=generator) if batch_size else torch.arange(len(x))
        batches = order.split(batch_size or len(x))
        losses.append(
            sum(run_step(x[batch], target[batch]).item() * len(batch) for batch in batches) / len(x)
        )
    return lambda rows: net(standardize_inputs(rows)).detach().numpy().astype(float), losses
