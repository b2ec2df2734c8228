"""Making a fitted mixture cheaper to predict with, within a tolerance on synthetic probe rows.

It drops members, halves the inducing points of components, and lets members share the latent
variance of one. Each step is taken only while the predictions stay close to the original ones.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from dklab.estimators.component import MixtureComponent
from dklab.estimators.mixture import FittedMixture, VarianceSharing
from dklab.gp.ensemble import Ensemble
from dklab.gp.model import TrainingData
from dklab.gp.structured_kernels import StructuredKernel
from dklab.preprocessing.vicinal_sampling import find_binary_columns, sample_vicinal_rows

__all__ = ["compress_mixture"]

VICINAL_PROBE_COUNT, TRAINING_PROBE_COUNT, OUTER_PROBE_COUNT = 288, 64, 32
OUTER_PROBE_FACTOR = 1.4
MAX_DENSE_PROBE_COUNT, MAX_DENSE_KERNEL_CELLS = 4000, 16_000_000
MAX_NEIGHBOR_ROW_COUNT = 2000
# The mean's squared change, as a share of the predictive variance. RMSE rises by half of it.
MEAN_TOLERANCE = 0.006
LATENT_MEAN_TOLERANCE = 0.02  # the same, as a share of the latent variance
# Mean squared changes in the logarithm of a variance. NLPD rises by a quarter of the first.
VARIANCE_TOLERANCE, LATENT_VARIANCE_TOLERANCE = 0.02, 0.1
# On the mean change in log sharpness, which NLPD follows where residuals have a narrow peak.
SHARPNESS_TOLERANCE, TRAINING_SHARPNESS_TOLERANCE = 0.02, 0.04
# The shares of the tolerances that may be spent by the end of the first two steps.
MEMBER_BUDGET, POINT_BUDGET = 0.7, 0.95
# A common factor on the latent variances restores the disagreement of dropped members.
LATENT_FACTORS = np.array([1, 0.9, 0.95, 1.05, 1.1, 1.2])
SOURCE_SHORTLIST_SIZE = 6
MIN_POINT_COUNT = 64
MAX_RECONDITIONING_ROW_COUNT = 20_000
VARIANCE_FLOOR = 1e-13  # of the standardized target; a smaller variance is rounding error


class ProbeMoments(NamedTuple):
    """Calibrated predictions of the probe rows, each of shape (members, probes)."""

    means: np.ndarray
    latent: np.ndarray
    noise: np.ndarray

    @classmethod
    def from_component(cls, component: MixtureComponent, probes: torch.Tensor) -> ProbeMoments:
        means, latent, noise = component.predict_moments(probes)
        return cls(means, latent * component.scale**2 + VARIANCE_FLOOR, noise * component.scale**2)

    @classmethod
    def concatenate_members(cls, parts: list[ProbeMoments]) -> ProbeMoments:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take_members(self, indices: np.ndarray) -> ProbeMoments:
        return ProbeMoments(*(array[indices] for array in self))

    def mix_members(self, weights: np.ndarray) -> MixtureMoments:
        """Return the mixture's moments, for `weights` of shape (..., members)."""
        deviations = self.means - self.means[0]
        shift = weights @ deviations
        latent = weights @ self.latent + (weights @ deviations**2 - shift**2).clip(0)
        sharpness = weights @ (self.latent + self.noise) ** -0.5
        return MixtureMoments(self.means[0] + shift, latent, weights @ self.noise, sharpness)


class MixtureMoments(NamedTuple):
    """Of shape (..., probes). `sharpness` is the mean reciprocal of the members' sds."""

    means: np.ndarray
    latent: np.ndarray
    noise: np.ndarray
    sharpness: np.ndarray

    def compute_error(self, actual: MixtureMoments) -> np.ndarray:
        """Return the largest share of a tolerance that each candidate uses, as a change of this."""
        means, latent, noise, sharpness = self
        squares, inner = np.square(actual.means - means), slice(VICINAL_PROBE_COUNT)
        logs = np.log(actual.sharpness / sharpness)
        errors = [
            np.abs(logs[..., inner].mean(-1)) / SHARPNESS_TOLERANCE,
            np.abs(logs[..., -TRAINING_PROBE_COUNT:].mean(-1)) / TRAINING_SHARPNESS_TOLERANCE,
        ]
        for variance, actual_variance, mean_tolerance, tolerance in (
            (latent + noise, actual.latent + actual.noise, MEAN_TOLERANCE, VARIANCE_TOLERANCE),
            (latent, actual.latent, LATENT_MEAN_TOLERANCE, LATENT_VARIANCE_TOLERANCE),
        ):
            errors += [
                (squares / variance).mean(-1) / mean_tolerance,
                squares[..., inner].sum(-1) / variance[inner].sum() / mean_tolerance,
                np.square(np.log(actual_variance / variance)).mean(-1) / tolerance,
            ]
        return np.nan_to_num(np.max(np.broadcast_arrays(*errors), 0), nan=np.inf)


def compress_mixture(mixture: FittedMixture, data: TrainingData, seed: int) -> FittedMixture:
    """Return a cheaper mixture. Each family, of which the baseline is one, keeps its weight."""
    components, probes = mixture.active_components, _draw_probes(data.x, seed)
    parts = [ProbeMoments.from_component(component, probes) for component in components]
    moments = ProbeMoments.concatenate_members(parts)
    reference = moments.mix_members(mixture.member_weights)
    gram = _compute_deviation_gram(mixture, data.x, seed)
    components, parts = _drop_members(mixture, parts, reference, gram)
    weights = replace(mixture, components=components).member_weights
    if len(data.y) <= MAX_RECONDITIONING_ROW_COUNT:
        _halve_points(components, parts, weights, reference, data, probes)
    moments = ProbeMoments.concatenate_members(parts)
    sharing = _share_variances(components, moments, weights, reference)
    # A network without weight stays, since `transform` returns its features.
    unused = [each for each in mixture.components if not each.weight]
    components += [replace(each, ensemble=each.ensemble.take_members([0])) for each in unused]
    return FittedMixture(components, mixture.tail_weight, sharing)


def _draw_probes(x: torch.Tensor, seed: int) -> torch.Tensor:
    rows, rng = x[:MAX_NEIGHBOR_ROW_COUNT].cpu().numpy(), np.random.default_rng(seed)
    is_binary = find_binary_columns(rows)
    probes = sample_vicinal_rows(rows, is_binary, VICINAL_PROBE_COUNT + OUTER_PROBE_COUNT, rng)
    probes[VICINAL_PROBE_COUNT:, ~is_binary] *= OUTER_PROBE_FACTOR
    return torch.as_tensor(
        np.vstack([probes, rows[np.arange(TRAINING_PROBE_COUNT) % len(rows)]]), device=x.device
    )


def _compute_deviation_gram(mixture: FittedMixture, x: torch.Tensor, seed: int) -> np.ndarray:
    """Return the mean products of the members' deviations from the mixture's mean.

    Members differ most in a thin strip along a jump, which few of the ordinary probes hit. Means
    are cheap enough for many more.
    """
    components, weights = mixture.active_components, mixture.member_weights
    if not any(each.adds_extrapolation_variance for each in components):
        return np.zeros((len(weights), len(weights)))
    cost = sum(len(each.ensemble.theta) * _estimate_member_cost(each) for each in components)
    count = np.clip(MAX_DENSE_KERNEL_CELLS // cost, VICINAL_PROBE_COUNT, MAX_DENSE_PROBE_COUNT)
    rows, rng = x[:MAX_NEIGHBOR_ROW_COUNT].cpu().numpy(), np.random.default_rng([seed, 1])
    probes = x.new_tensor(sample_vicinal_rows(rows, find_binary_columns(rows), count, rng))
    means = np.vstack([each.predict_means(probes) for each in components])
    deviations = means - weights @ means
    return deviations @ deviations.T / count


def _get_point_count(component: MixtureComponent) -> int:
    return component.ensemble.posterior.inducing_points.shape[1]


def _estimate_member_cost(component: MixtureComponent) -> int:
    """Count the kernel evaluations for one row."""
    kernel = component.ensemble.posterior.kernel
    matrix_count = 1 + kernel.term_count if isinstance(kernel, StructuredKernel) else 1
    return matrix_count * _get_point_count(component)


def _drop_members(
    mixture: FittedMixture, parts: list[ProbeMoments], reference: MixtureMoments, gram: np.ndarray
) -> tuple[list[MixtureComponent], list[ProbeMoments]]:
    """Backward elimination, by the rise in error for the cost that it saves."""
    components, original_weights = mixture.active_components, mixture.member_weights
    moments = ProbeMoments.concatenate_members(parts)
    owners = np.repeat(np.arange(len(parts)), [len(part.means) for part in parts])
    costs = np.array(list(map(_estimate_member_cost, components)))[owners]
    is_network = np.array([each.adds_extrapolation_variance for each in components])[owners]
    families = np.where(is_network, owners, -1)
    is_same_family = (families[:, None] == families).astype(float)

    member_variances = moments.latent[:, :VICINAL_PROBE_COUNT].mean(1) + gram.diagonal()
    max_square_change = LATENT_MEAN_TOLERANCE * original_weights @ member_variances

    def normalize_weights(is_kept: np.ndarray) -> np.ndarray:
        weights = original_weights * is_kept
        return weights * (original_weights @ is_same_family) / (weights @ is_same_family)

    is_kept, error = np.ones(len(owners), bool), 0.0
    is_optional = np.ones(len(owners), bool)
    is_optional[np.flatnonzero(~is_network)[:1]] = False  # `structure_` describes it
    while len(indices := np.flatnonzero(is_kept & is_optional & (is_kept @ is_same_family > 1))):
        weights = normalize_weights(is_kept & (indices[:, None] != np.arange(len(owners))))
        errors = reference.compute_error(moments.mix_members(weights))
        errors = np.maximum(errors, (weights @ gram * weights).sum(1) / max_square_change)
        if errors.min() > MEMBER_BUDGET:
            break
        best = np.where(errors > MEMBER_BUDGET, np.inf, (errors - error) / costs[indices]).argmin()
        is_kept[indices[best]], error = False, errors[best]
    weights, kept_components, kept_parts = normalize_weights(is_kept), [], []
    for index, (component, part) in enumerate(zip(components, parts, strict=True)):
        if len(members := np.flatnonzero(is_kept[owners == index])):
            ensemble = component.ensemble.take_members(members.tolist())
            weight = float(weights[owners == index].sum())
            kept_components.append(replace(component, ensemble=ensemble, weight=weight))
            kept_parts.append(part.take_members(members))
    return kept_components, kept_parts


def _halve_points(
    components: list[MixtureComponent],
    parts: list[ProbeMoments],
    weights: np.ndarray,
    reference: MixtureMoments,
    data: TrainingData,
    probes: torch.Tensor,
) -> None:
    """Condition the costliest component again on half its points, until none can be; in place."""
    pending = set(range(len(components)))
    while pending := {i for i in pending if _get_point_count(components[i]) >= 2 * MIN_POINT_COUNT}:
        index = max(
            pending, key=lambda i: len(parts[i].means) * _estimate_member_cost(components[i])
        )
        component = components[index]
        try:
            ensemble = Ensemble.fit(
                component.ensemble.gp_model,
                component.ensemble.theta,
                component.transform.transform_data(data),
                _get_point_count(component) // 2,
            )
        except torch.linalg.LinAlgError:  # the precision matrix of noise-free rows is singular
            pending.remove(index)
            continue
        candidate = replace(component, ensemble=ensemble)
        part = ProbeMoments.from_component(candidate, probes)
        moments = ProbeMoments.concatenate_members([*parts[:index], part, *parts[index + 1 :]])
        if reference.compute_error(moments.mix_members(weights)) <= POINT_BUDGET:
            components[index], parts[index] = candidate, part
        else:
            pending.remove(index)


def _share_variances(
    components: list[MixtureComponent],
    moments: ProbeMoments,
    weights: np.ndarray,
    reference: MixtureMoments,
) -> VarianceSharing | None:
    """Add sources greedily, until multiples of their latent variances stand in for all others."""
    if len(weights) == 1:
        return None
    counts = [len(component.ensemble.theta) for component in components]
    scales = np.repeat([component.scale**2 for component in components], counts)
    costs = np.repeat(list(map(_get_point_count, components)), counts) + MIN_POINT_COUNT
    # Of shape (sources, members): the ratio that keeps each member's share of the total variance.
    precision = 1 / (reference.latent + reference.noise)
    shares = moments.latent @ precision
    ratios = shares / shares[:, None]
    logs = np.log(moments.latent)
    distances = np.square(logs[:, None] + np.log(ratios)[..., None] - logs).mean(2)
    members, selected = np.arange(len(weights)), list[int]()

    def evaluate_sources(candidates: list[int]) -> tuple[float, VarianceSharing]:
        sources = np.array(candidates)[distances[candidates].argmin(0)]
        shared = ratios[sources, members]
        latent = LATENT_FACTORS[:, None, None] * shared[:, None] * moments.latent[sources]
        errors = reference.compute_error(moments._replace(latent=latent).mix_members(weights))
        shared = LATENT_FACTORS[errors.argmin()] * shared * scales[sources] / scales
        return errors.min(), VarianceSharing(sources, shared)

    while len(selected) < len(members):
        remaining = [int(index) for index in members if index not in selected]
        remaining.sort(key=lambda index: distances[[*selected, index]].min(0) @ weights)
        results = {i: evaluate_sources([*selected, i]) for i in remaining[:SOURCE_SHORTLIST_SIZE]}
        if feasible := [index for index, (error, _) in results.items() if error <= 1]:
            return results[min(feasible, key=lambda index: costs[index] * results[index][0])][1]
        selected.append(min(results, key=lambda index: results[index][0]))
    return None
