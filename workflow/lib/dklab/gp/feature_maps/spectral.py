"""The spectral-mixture base kernel (Wilson and Adams, 2013; Wilson et al., 2016):

    k(z, z') = sum_q w_q exp(-|(z - z') / l_q|^2 / 2) cos(m_q . (z - z')).

Its parameters live in a feature map, which hands the kernel z / l_q, m_q . z and sqrt(w_q) for
each component. So it is sampled, stored and differentiated like any other.
"""

from typing import Any

import torch
from torch import Tensor

from dklab.gp.feature_maps.base import FeatureMap, ParameterSpec

__all__ = ["COMPONENT_COUNT", "SpectralFeatureMap"]

COMPONENT_COUNT = 4


class SpectralFeatureMap(FeatureMap):
    def __init__(self, inner: FeatureMap, features: int) -> None:
        self.inner, self.features, self.heteroscedastic = inner, features, inner.heteroscedastic
        shape = (1, COMPONENT_COUNT, features)
        self.parameter_specs = {
            "spectral_log_scale": ParameterSpec(shape, 1, 0.3, limit=6),
            "spectral_frequency": ParameterSpec(shape, 3 * features**-0.5, features**-0.5),
            "spectral_logit": ParameterSpec((1, COMPONENT_COUNT, 1), 3, 0.1, limit=20),
        } | inner.parameter_specs

    def to_state_dict(self) -> dict[str, Any]:
        return {"spectral": self.inner.to_state_dict(), "features": self.features}

    def __call__(self, theta: Tensor, x: Tensor) -> Tensor:
        log_scale, frequency, logit, *_ = self.unflatten_parameters(theta).values()
        outputs = self.inner(theta[:, COMPONENT_COUNT * (2 * self.features + 1) :], x)
        z = outputs[:, :, None, : self.features]
        phase = (z * frequency).sum(3, keepdim=True)
        amplitude = logit.softmax(2).sqrt().expand_as(phase)
        components = torch.cat([z * log_scale.exp(), phase, amplitude], 3).flatten(2)
        return torch.cat([components, outputs[..., self.features :]], 2)
