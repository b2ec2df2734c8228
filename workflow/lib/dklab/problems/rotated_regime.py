"""The hidden regime, turned so that no input lines up with it."""

import numpy as np

from dklab.problems.synthetic import SyntheticProblem, compute_wave

ALONG, ACROSS = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 2)))[0].T

PROBLEM = SyntheticProblem(
    description="The hidden regime along two oblique directions of a 10-D box.",
    truth=lambda X: compute_wave(X @ ALONG + 2 * (X @ ACROSS >= 0)),
    bounds=[(-2.5, 2.5)] * 10,
    train_row_count=240,
    noise_std=0.05,
)
