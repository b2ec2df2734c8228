"""Axes for Adam in which a weight matrix has uncorrelated gradients: SOAP (Vyas et al., 2024).

Adam scales each weight on its own, so it converges slowly where gradients are correlated. In these
axes a large network needs about a third of the steps.
"""

import torch
from torch import Tensor

from dklab.gp.feature_maps.base import FeatureMap

__all__ = ["SOAPPreconditioner"]

MAX_MATRIX_WIDTH = 512  # past this, rotating a matrix costs more than the steps that it saves
MOMENT_INTERVAL, BASIS_INTERVAL = 4, 24  # steps
MOMENT_DECAY = 0.97


class SOAPPreconditioner:
    """For each weight matrix with gradient G, the eigenvectors of the averages of G G' and G' G.

    Its methods take tensors (members, parameters) of the feature map, and change them in place.
    """

    def __init__(self, feature_map: FeatureMap, like: Tensor) -> None:
        self.feature_map = feature_map
        self.axes = {
            name: [torch.diag_embed(like.new_ones(len(like), size)) for size in spec.shape]
            for name, spec in feature_map.parameter_specs.items()
            if len(spec.shape) == 2 and min(spec.shape) > 1 and max(spec.shape) <= MAX_MATRIX_WIDTH
        }
        self.moments = {name: list(map(torch.zeros_like, pair)) for name, pair in self.axes.items()}

    def update_basis(self, gradient: Tensor, step_count: int, momentum: Tensor) -> None:
        """Accumulate a gradient. When the basis changes, `momentum` is rotated with it."""
        if step_count % MOMENT_INTERVAL:
            return
        matrices = self.feature_map.unflatten_parameters(gradient)
        for name, (left, right) in self.moments.items():
            left.baddbmm_(matrices[name], matrices[name].mT, beta=MOMENT_DECAY)
            right.baddbmm_(matrices[name].mT, matrices[name], beta=MOMENT_DECAY)
        if step_count % BASIS_INTERVAL:
            return
        self.rotate_back(momentum)
        for name, pair in self.axes.items():
            for axes, moment in zip(pair, self.moments[name], strict=True):
                # One step of orthogonal iteration: `eigh` is slower, and would stall a GPU. The
                # ridge holds still the axes that no gradient has touched.
                unit = moment / (moment.amax((1, 2), keepdim=True) + 1e-20)
                axes.copy_(torch.linalg.qr(torch.baddbmm(axes, unit, axes, beta=1e-6)).Q)
        self.rotate_to_basis(momentum)

    def rotate_to_basis(self, values: Tensor) -> None:
        matrices = self.feature_map.unflatten_parameters(values)
        for name, (left, right) in self.axes.items():
            matrices[name].copy_(left.mT.bmm(matrices[name]).bmm(right))

    def rotate_back(self, values: Tensor) -> None:
        matrices = self.feature_map.unflatten_parameters(values)
        for name, (left, right) in self.axes.items():
            matrices[name].copy_(left.bmm(matrices[name]).bmm(right.mT))
