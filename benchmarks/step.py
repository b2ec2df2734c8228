"""Milliseconds a member for one evidence-and-gradient step: python benchmarks/step.py [DEVICE]"""

import sys

import gpytorch
import torch

from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.model import GPModel, TrainingData
from peers import ExactDKL, make_two_layer_network, use_exact_solves
from timing import (
    make_warped_table,
    measure_median_seconds,
    print_header,
    print_row,
    use_one_thread,
)

MEMBERS = {25: 8, 120: 8, 500: 4, 1000: 1, 2000: 1}


def measure_case(count: int, members: int, dtype: torch.dtype, device: str) -> None:
    x, y = (torch.tensor(part, dtype=dtype, device=device) for part in make_warped_table(count))
    gp_model = GPModel("rbf", MLPFeatureMap(6, [{"tanh": 32}, {"tanh": 16}], 2))
    theta = gp_model.build_prior(x).sample_initial_values(
        members, torch.Generator(device).manual_seed(0)
    )
    training_data = TrainingData(x[None], y.expand(members, -1))
    actual = (
        measure_median_seconds(
            torch.inference_mode()(lambda: gp_model.compute_loss_and_gradient(theta, training_data))
        )
        / members
    )

    peer = ExactDKL(x, y, make_two_layer_network(6)).to(x)
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(peer.likelihood, peer)
    with use_exact_solves():
        reference = measure_median_seconds(lambda: objective(peer(x), y).backward())

    matrices = peer.likelihood(peer(x)).covariance_matrix.detach().repeat(members, 1, 1).mT
    limit = (
        measure_median_seconds(lambda: torch.cholesky_inverse(torch.linalg.cholesky(matrices)))
        / members
    )
    print_row(
        count,
        str(dtype)[6:],
        members,
        actual * 1e3,
        reference * 1e3,
        reference / actual,
        actual / limit,
    )


if __name__ == "__main__":
    use_one_thread()
    print_header("rows", "type", "members", "dklab ms", "GPyTorch ms", "speed-up", "× LAPACK limit")
    for dtype in (torch.float32, torch.float64):
        for count, members in MEMBERS.items():
            measure_case(count, members, dtype, (*sys.argv[1:], "cpu")[0])
