"""A calibrated mixture of GP components, which predicts the standardized target."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.component import MixtureComponent

__all__ = ["FittedMixture", "VarianceSharing"]


class VarianceSharing(NamedTuple):
    """Member m takes `ratios[m]` times the latent variance of member `sources[m]` as its own."""

    sources: np.ndarray
    ratios: np.ndarray


@dataclass(frozen=True)
class FittedMixture:
    """`tail_weight` is the share of each component that goes to a wider copy of it."""

    components: list[MixtureComponent]
    tail_weight: float
    variance_sharing: VarianceSharing | None = None

    @property
    def device(self) -> torch.device:
        return self.components[0].ensemble.theta.device

    @property
    def active_components(self) -> list[MixtureComponent]:
        return [component for component in self.components if component.weight]

    @property
    def member_counts(self) -> list[int]:
        return [len(component.ensemble.theta) for component in self.active_components]

    @property
    def member_weights(self) -> np.ndarray:
        weights = [component.weight for component in self.active_components]
        return np.repeat(np.divide(weights, self.member_counts), self.member_counts)

    def compute_mean_gradient(self, x: Tensor) -> np.ndarray:
        gradients = [each.weight * each.compute_mean_gradient(x) for each in self.active_components]
        return torch.stack(gradients).sum(0).cpu().numpy()

    def iterate_correlations(
        self, x: Tensor, is_requested: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield the indices of requested members, and the upper triangle of their correlations.

        Where members share variances, those of a component share its first member's correlations.
        """
        start = 0
        for component in self.active_components:
            z = component.compute_features(x)[0]
            indices = start + np.flatnonzero(is_requested[start : start + len(z)])
            is_shared = self.variance_sharing is not None and len(indices)
            for group in [indices] if is_shared else indices[:, None]:
                member = 0 if is_shared else int(group[0] - start)
                posterior, key = component.ensemble.posterior, f"member {member}"
                if key not in posterior.cache:  # which keeps its factor
                    posterior.cache[key] = posterior.take_members([member])
                yield group, posterior.cache[key].compute_correlation(z[member, None])
            start += len(z)
