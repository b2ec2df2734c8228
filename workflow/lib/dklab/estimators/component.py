"""One component of a mixture of Gaussian processes, with its warps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dklab.gp.ensemble import Ensemble
from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.gp.model import TrainingData
from dklab.preprocessing.prepared_warps import TargetUnwarp
from dklab.preprocessing.warps import Warp

__all__ = ["DataTransform", "MixtureComponent", "Moments"]

WARP_BLOCK_ROW_COUNT = 16_384  # a warp makes several temporary copies of its rows


class Moments(NamedTuple):
    """Each member's prediction of the standardized target, of shape (members, rows)."""

    means: np.ndarray
    latent_variances: np.ndarray
    noise_variances: np.ndarray


@dataclass(frozen=True)
class DataTransform:
    """From standardized data to what a component's GP sees, and back for its predictions.

    Attributes
    ----------
    input_columns : the inputs that are used, after `input_warp`; None for all
    log_smearing : corrects the bias of a warped target's mean (Duan, 1983)
    """

    input_warp: Warp | None = None
    target_warp: Warp | None = None
    input_columns: list[int] | None = None
    log_smearing: float = 0.0

    @property
    def target_origin(self) -> float:
        """The finite end of a warped target's support."""
        return -np.inf if self.target_warp is None else self.target_warp.origin.item()

    def transform_inputs(self, x: Tensor) -> Tensor:
        x = x if self.input_warp is None else self.input_warp.transform(x)
        return x if self.input_columns is None else x[:, self.input_columns]

    def transform_data(self, data: TrainingData) -> TrainingData:
        y = data.y if self.target_warp is None else self.target_warp.transform(data.y)
        if self.input_warp is None:
            return data._replace(x=self.transform_inputs(data.x), y=y)
        blocks = [self.transform_inputs(block) for block in data.x.split(WARP_BLOCK_ROW_COUNT)]
        return data._replace(x=torch.cat(blocks), y=y)

    def unwarp_mean(self, mean: Tensor, noise: Tensor) -> Tensor:
        """Return the target's mean over the noise, given the GP's mean."""
        unwarp = TargetUnwarp.from_warps([self.target_warp], [self.log_smearing])
        return mean if unwarp is None else unwarp.get_mean(mean, noise)

    def unwarp_moments(self, mean: Tensor, latent: Tensor, noise: Tensor) -> Moments:
        unwarp = TargetUnwarp.from_warps([self.target_warp], [self.log_smearing])
        tensors = (
            (mean, latent, noise) if unwarp is None else unwarp.get_moments(mean, latent, noise)
        )
        return Moments(*(tensor.cpu().numpy() for tensor in tensors))


@dataclass(frozen=True)
class MixtureComponent:
    """An ensemble whose members have equal weight.

    Attributes
    ----------
    weight : in the mixture
    scale : the calibration factor on its predictive sds
    adds_extrapolation_variance : its features can map a distant row next to the training rows
    """

    ensemble: Ensemble
    transform: DataTransform = DataTransform()
    weight: float = 1.0
    scale: float = 1.0
    adds_extrapolation_variance: bool = False

    @property
    def has_constant_noise(self) -> bool:
        """Whether its noise is learned, and the same for every row."""
        ensemble = self.ensemble
        is_learned = ensemble.fixed_noise_variance is None
        is_varying = ensemble.gp_model.feature_map.heteroscedastic or self.transform.target_warp
        return is_learned and not is_varying

    def compute_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.ensemble.compute_features(self.transform.transform_inputs(x))

    def embed_inputs(self, x: Tensor) -> Tensor:
        """Return the first member's coordinates of each row, in length scales."""
        feature_map, theta = self.ensemble.gp_model.feature_map, self.ensemble.theta
        if isinstance(feature_map, StructuredFeatureMap):
            return self.transform.transform_inputs(x) * feature_map.compute_input_scales(
                theta[:1, 2:]
            )
        return self.compute_features(x)[0][0]

    def predict_moments(self, x: Tensor) -> Moments:
        moments = self.ensemble.predict(self.transform.transform_inputs(x))
        return self.transform.unwarp_moments(*moments)

    def predict_means(self, x: Tensor) -> np.ndarray:
        """As the means of `predict_moments`, without the cost of the latent variances."""
        z, noise = self.compute_features(x)
        mean = self.ensemble.posterior.predict_mean(z)
        return self.transform.unwarp_mean(mean, noise).cpu().numpy()

    def compute_mean_gradient(self, x: Tensor) -> Tensor:
        """Return the gradient (rows, inputs) of the members' average mean."""
        posterior = self.ensemble.posterior
        with torch.enable_grad():
            leaf = x.clone().requires_grad_()
            z, noise = self.compute_features(leaf)
            # The kernels work in place, so their closed-form gradient is spliced into the graph.
            constant = z.detach()
            change = ((z - constant) * posterior.compute_mean_gradient(constant)).sum(2)
            mean = change
            if self.transform.target_warp is not None:
                mean = self.transform.unwarp_mean(posterior.predict_mean(constant) + change, noise)
            return torch.autograd.grad(mean.mean(0).sum(), leaf)[0]
