"""From standardized inputs (inputs, rows) to each member's standardized prediction."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dklab.estimators.component import MixtureComponent
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.prediction import Prediction
from dklab.estimators.stacking import (
    TAIL_STD_FACTOR,
    ValidationPredictions,
    build_mixture_prediction,
)
from dklab.estimators.target_support import TargetSupport
from dklab.gp.prepared.ensemble import PreparedEnsemble
from dklab.preprocessing.prepared_warps import InputWarps, TargetUnwarp
from dklab.preprocessing.warps import Warp
from dklab.utils.arrays import Array, get_namespace, map_arrays

__all__ = ["MemberMoments", "MixturePredictor"]


class MemberMoments(NamedTuple):
    """Of shape (members, rows). The variances are calibrated, and leave out the heavy tails."""

    means: Array
    variances: Array
    noise_variances: Array  # before calibration


@dataclass(frozen=True)
class ComponentPredictor:
    """`warp_index` and `columns` select its inputs. Its arrays may have a lower precision."""

    ensemble: PreparedEnsemble
    warp_index: int | None
    columns: Array | None

    def __call__(self, x: Array, warped: Array | None, with_variance: bool) -> list[Array]:
        x = x if warped is None or self.warp_index is None else warped[self.warp_index]
        x = x if self.columns is None else x[self.columns]
        if x.dtype == self.ensemble.weights.dtype:
            return list(self.ensemble(x, with_variance))
        moments = self.ensemble(x.to(self.ensemble.weights.dtype), with_variance)
        return map_arrays(list(moments), lambda tensor: tensor.to(x.dtype))

    def to_float32(self) -> ComponentPredictor:
        ensemble = map_arrays(self.ensemble, lambda t: t.float() if t.is_floating_point() else t)
        return replace(self, ensemble=ensemble)

    def to_float32_variance(self) -> ComponentPredictor:
        """Large weights can need float64 for the mean, but the variance takes most of the time."""
        blocks = [block.float() for block in self.ensemble.factor_blocks]
        return replace(self, ensemble=replace(self.ensemble, factor_blocks=blocks))


@dataclass(frozen=True)
class MixturePredictor:
    """Arrays over members have shape (members, 1), but for `weights`, `origins` and the indices.

    Attributes
    ----------
    factor_indices : for each member, the computed latent variance that stands in for its own
    sources, ratios : see `VarianceSharing`
    scales : the calibration factors on the variances
    is_folding : 1 where the features can map a distant row next to the training rows
    is_noise_constant : 1 where the noise follows `TargetSupport.compute_noise_factors`
    squared_trends : each input's mean squared gradient
    """

    components: list[ComponentPredictor]
    input_warps: InputWarps | None
    unwarp: TargetUnwarp | None
    weights: Array
    origins: Array
    factor_indices: Array
    sources: Array
    ratios: Array
    scales: Array
    is_folding: Array
    is_noise_constant: Array
    input_bounds: Array  # (2, inputs, 1)
    squared_trends: Array
    support: TargetSupport
    fixed_noise: float | None
    tail_weight: float

    @classmethod
    def from_mixture(
        cls,
        mixture: FittedMixture,
        input_bounds: np.ndarray,
        trend_gradients: np.ndarray,
        support: TargetSupport,
    ) -> MixturePredictor:
        components, weights = mixture.active_components, mixture.member_weights
        device, counts = components[0].ensemble.theta.device, mixture.member_counts
        members = [c for c, count in zip(components, counts, strict=True) for _ in range(count)]
        sources, ratios = mixture.variance_sharing or (np.arange(len(weights)), 1 + 0 * weights)
        computed, factor_indices = np.unique_inverse(sources)

        def to_tensor(values: object) -> Tensor:
            return torch.tensor(np.array(values), device=device)

        def to_column(values: object) -> Tensor:
            return to_tensor(values).double()[:, None]

        predictors: list[ComponentPredictor] = []
        warps: list[Warp] = []
        for component, count, stop in zip(components, counts, np.cumsum(counts), strict=True):
            own = computed[(stop - count <= computed) & (computed < stop)] - (stop - count)
            warp, columns = component.transform.input_warp, component.transform.input_columns
            predictors.append(
                ComponentPredictor(
                    PreparedEnsemble.from_ensemble(component.ensemble, own.tolist()),
                    None if warp is None else len(warps),
                    None if columns is None else to_tensor(columns).long(),
                )
            )
            warps += [] if warp is None else [warp]
        fixed_noise = components[0].ensemble.fixed_noise_variance
        return cls(
            predictors,
            InputWarps.from_warps(warps) if warps else None,
            _stack_target_warps(members),
            to_tensor(weights),
            to_tensor([member.transform.target_origin for member in members]),
            to_tensor(factor_indices),
            to_tensor(sources),
            to_column(ratios),
            to_column([member.scale**2 for member in members]),
            to_column([member.adds_extrapolation_variance for member in members]),
            to_column([bool(member.has_constant_noise) for member in members]),
            to_tensor(input_bounds)[..., None],
            to_tensor(trend_gradients**2),
            support,
            None if fixed_noise is None else fixed_noise.item(),
            float(mixture.tail_weight),
        )

    @property
    def tail_factor(self) -> float:
        """By which the heavy tails raise the variances."""
        return 1 + self.tail_weight * (TAIL_STD_FACTOR**2 - 1)

    def predict_mean(self, x: Array) -> Array:
        means, _, noise = self._predict_components(x, with_variance=False)
        return self.weights @ (means if self.unwarp is None else self.unwarp.get_mean(means, noise))

    def predict_members(self, x: Array) -> MemberMoments:
        means, latent, noise = self._predict_components(x, with_variance=True)
        latent = latent[self.factor_indices]
        if self.unwarp is not None:
            means, latent, noise = self.unwarp.get_moments(means, latent, noise)
            latent = latent[self.sources]
        if self.support.is_censored:
            factors = self.support.compute_noise_factors(means)
            noise = noise * (1 + self.is_noise_constant * (factors - 1))
        variances = self.scales * (self.ratios * latent + noise)
        variances = variances + self.compute_extrapolation_variance(x)
        if self.fixed_noise is not None:  # calibration may not lower known noise
            variances = get_namespace(x).maximum(variances, noise)
        return MemberMoments(means, variances, noise)

    def mix_members(self, members: MemberMoments) -> tuple[Array, Array]:
        """Return the mixture's mean and sd, before any censoring."""
        mean = self.weights @ members.means
        squares = (members.means - mean) ** 2 + self.tail_factor * members.variances
        return mean, get_namespace(mean).sqrt(self.weights @ squares)

    def build_prediction(
        self, members: MemberMoments, support: TargetSupport, center: float = 0, spread: float = 1
    ) -> Prediction:
        """Return the distribution of center + spread * target, whose support is `support`."""
        xp, deviations = get_namespace(self.weights), members.means - self.weights @ members.means
        latent = self.weights @ (self.compute_latent_variances(members) + deviations**2)
        means, origins = center + spread * members.means, center + spread * self.origins
        return build_mixture_prediction(
            ValidationPredictions(
                self.weights, means, spread * xp.sqrt(members.variances), origins
            ),
            self.tail_weight,
            support,
            spread * xp.sqrt(latent),
            has_warps=self.unwarp is not None,
        )

    def compute_latent_variances(self, members: MemberMoments) -> Array:
        """Return the parts of the members' variances that are not noise."""
        if self.fixed_noise is None:
            return (members.variances - self.scales.clip(max=1) * members.noise_variances).clip(0)
        return (members.variances * self.tail_factor - self.fixed_noise).clip(0)

    def compute_extrapolation_variance(self, x: Array) -> Array:
        """Return variances (members, rows), which are 0 inside the training ranges.

        Rows inside the ranges cannot show how the function bends outside them: that sd starts
        quadratically, and tends to a quarter of the linear change. Where features can fold a
        distant row back, a further sd reaches that of the target within a few sds.
        """
        xp = get_namespace(x)
        squares = (x - xp.minimum(xp.maximum(x, self.input_bounds[0]), self.input_bounds[1])) ** 2
        change = self.squared_trends @ squares
        folding = xp.expm1(squares.sum(0) ** 2 / -8)
        return change**2 / (32 + 16 * change) - self.is_folding * folding

    def _predict_components(self, x: Array, with_variance: bool) -> tuple[Array, Array, Array]:
        xp, warped = get_namespace(x), self.input_warps and self.input_warps(x)
        results = [component(x, warped, with_variance) for component in self.components]
        if len(results) == 1:
            return results[0][0], results[0][1], results[0][2]
        means, latent, noise = zip(*results, strict=True)
        if any(component.ensemble.varying_noise is not None for component in self.components):
            noise = tuple(part + xp.zeros_like(mean) for mean, _, part in results)
        computed = [part for part in latent if part is not None]
        return xp.concatenate(means), computed and xp.concatenate(computed), xp.concatenate(noise)


def _stack_target_warps(members: list[MixtureComponent]) -> TargetUnwarp | None:
    transforms = [member.transform for member in members]
    return TargetUnwarp.from_warps(
        [transform.target_warp for transform in transforms],
        [transform.log_smearing for transform in transforms],
    )
