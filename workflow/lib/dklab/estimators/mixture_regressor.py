"""What a fitted GP estimator does: it predicts with a mixture of components, and saves it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import Tensor

from dklab.estimators.base import Regressor
from dklab.estimators.component_state import restore_component, serialize_component
from dklab.estimators.export.mixture_head import MixtureHead
from dklab.estimators.mixture import FittedMixture, VarianceSharing
from dklab.estimators.prediction import Prediction
from dklab.estimators.predictor.joint import JointPosterior
from dklab.estimators.predictor.precision import BatchPredictor
from dklab.gp.device import find_device
from dklab.gp.model import TrainingData
from dklab.preprocessing.standardizer import Standardizer
from dklab.utils.errors import InputError
from dklab.utils.torch_context import isolate_computation

__all__ = ["MixtureRegressor"]

MAX_JOINT_ROW_COUNT = 5000
GRADIENT_ROW_COUNT = 64


class MixtureRegressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Regressor):
    """A subclass's fit sets the attributes below, and ends with `_set_mixture`."""

    device: Any
    x_scaling_: Standardizer
    structure_: str
    is_approximate_: bool

    def gradient(self, X: ArrayLike) -> np.ndarray:
        """The gradient of the mean in the user's units, of shape (rows, inputs) or, with several
        targets, (rows, targets, inputs). It is per day for a date, and NaN for a category or a
        missing value."""
        gradients = self._map_targets(
            X, lambda model, rows: model.adapter_.compute_gradient(rows, model._compute_gradient)
        )
        return gradients[0] if len(gradients) == 1 else np.stack(gradients, 1)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The learned features, in which one unit is one length scale; each target's in turn.

        Members learn unrelated coordinates, so these are one member's: the first of the family
        with a network that has most weight.
        """
        features = self._map_targets(
            X, lambda model, rows: model.adapter_.compute_average(rows, model._compute_features)
        )
        return np.hstack(features)

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Joint draws of the noise-free function, of shape (rows, n_samples) or, with several
        targets, (rows, targets, n_samples)."""
        rows, rng = self._validate_joint_rows(X), np.random.default_rng(random_state)
        with isolate_computation():
            draws = [each._sample_table(rows, n_samples, rng) for each in self._get_target_models()]
        return draws[0] if len(draws) == 1 else np.stack(draws, 1)

    def joint(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The function's mean (rows,) and covariance (rows, rows), and the noise variances."""
        rows = self._validate_joint_rows(X)
        if len(self._get_target_models()) > 1:
            raise InputError("This model has several targets. Call `joint` on its `estimators_`.")
        scenarios = self.adapter_.encode_scenarios(rows, np.random.default_rng(0))
        if len(scenarios) == 1:
            return self._compute_joint(scenarios[0])
        means, noises, total = [], [], np.zeros((len(rows), len(rows)))
        for mean, covariance, noise in map(self._compute_joint, scenarios):
            means.append(mean)
            noises.append(noise)
            total += covariance
        # Rows are imputed independently, so the spread of their means adds only to the diagonal.
        return np.mean(means, 0), total / len(means) + np.diag(np.var(means, 0)), np.mean(noises, 0)

    def _compute_joint(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with isolate_computation():
            posterior = self._make_joint_posterior(rows)
            covariance = posterior.compute_covariance()
        prediction = self._predict_distribution(rows)
        # Censoring narrows the distribution.
        factors = prediction.latent_std / np.sqrt(covariance.diagonal().clip(np.finfo(float).tiny))
        covariance *= factors
        covariance *= factors[:, None]
        return prediction.mean, covariance, (prediction.std**2 - prediction.latent_std**2).clip(0)

    @property
    def _n_features_out(self) -> int:
        models = self._get_target_models()
        with isolate_computation():
            return sum(each._compute_features(each.x_scaling_.center[None]).size for each in models)

    def _set_mixture(self, mixture: FittedMixture, data: TrainingData) -> None:
        self.mixture_ = mixture
        self.input_bounds_ = torch.stack([data.x.amin(0), data.x.amax(0)]).cpu().numpy()
        gradients = mixture.compute_mean_gradient(data.x[:GRADIENT_ROW_COUNT])
        self.trend_gradients_ = np.sqrt(np.square(gradients).mean(0)).clip(max=1)
        self._reset_predictor()

    def _reset_predictor(self) -> None:
        """Call this after any change to the fitted state."""
        rows = self.adapter_.encoder.transform(self.adapter_.domain.get_donors())
        self.predictor_ = BatchPredictor(
            self.mixture_,
            self.input_bounds_,
            self.trend_gradients_,
            self._standardize_support(),
            self.x_scaling_.transform(rows),
        )

    def _standardize_inputs(self, X: np.ndarray) -> Tensor:
        return torch.as_tensor(self.x_scaling_.transform(X), device=self.mixture_.device)

    def _predict_mean(self, X: np.ndarray) -> np.ndarray:
        mean = self.predictor_.predict_mean(self.x_scaling_.transform(X))
        return self.y_scaling_.center + self.y_scaling_.spread * mean

    def _predict_moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.target_support_.is_censored:
            return super()._predict_moments(X)
        members = self.predictor_.predict_members(self.x_scaling_.transform(X))
        mean, std = self.predictor_.numpy_predictor.mix_members(members)
        return self.y_scaling_.center + self.y_scaling_.spread * mean, self.y_scaling_.spread * std

    def _predict_distribution(self, X: np.ndarray) -> Prediction:
        members = self.predictor_.predict_members(self.x_scaling_.transform(X))
        center, spread = float(self.y_scaling_.center), float(self.y_scaling_.spread)
        predictor = self.predictor_.numpy_predictor
        return predictor.build_prediction(members, self.target_support_, center, spread)

    def _make_head(self) -> MixtureHead:
        return MixtureHead.from_predictor(
            self.predictor_.predictor, self.x_scaling_, self.y_scaling_
        )

    def _compute_gradient(self, X: np.ndarray) -> np.ndarray:
        units = self.y_scaling_.spread / self.x_scaling_.spread * self.x_scaling_.is_varying
        gradient = self.mixture_.compute_mean_gradient(self._standardize_inputs(X)) * units
        if self.target_support_.is_censored:  # a mean that is held at a bound does not move
            prediction = self._predict_distribution(X)
            gradient[np.abs(prediction.mean - self._predict_mean(X)) > 1e-4 * prediction.std] = 0
        return gradient

    def _compute_features(self, X: np.ndarray) -> np.ndarray:
        component = max(
            self.mixture_.components, key=lambda c: (c.adds_extrapolation_variance, c.weight)
        )
        return component.embed_inputs(self._standardize_inputs(X)).cpu().numpy()

    def _validate_joint_rows(self, X: ArrayLike) -> np.ndarray:
        rows = self._convert_inputs(X)
        if len(rows) > MAX_JOINT_ROW_COUNT:
            raise InputError(
                f"X has {len(rows):,} rows; a joint posterior takes {MAX_JOINT_ROW_COUNT:,}."
            )
        return rows

    def _make_joint_posterior(self, X: np.ndarray) -> JointPosterior:
        return JointPosterior(self.predictor_, self.x_scaling_.transform(X))

    def _sample_table(self, rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        scenarios = self.adapter_.encode_scenarios(rows, rng)
        if len(scenarios) == 1:
            return self._draw_samples(scenarios[0], count, rng)
        picks, draws = rng.integers(len(scenarios), size=count), np.empty((len(rows), count))
        for pick, pick_count in zip(*np.unique_counts(picks), strict=True):
            draws[:, picks == pick] = self._draw_samples(scenarios[pick], int(pick_count), rng)
        return draws

    def _draw_samples(self, X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        posterior = self._make_joint_posterior(X)
        if self.target_support_.is_censored:
            mean = self.y_scaling_.transform(self._predict_distribution(X).mean)
            posterior.shift_for_censoring(mean, self._standardize_support().hard)
        draws = self.y_scaling_.center + self.y_scaling_.spread * posterior.draw_samples(count, rng)
        return draws.clip(*self.target_support_.hard)

    def _get_target_state(self) -> Mapping[str, Any]:
        sharing = self.mixture_.variance_sharing
        return {
            "x_scaling_": self.x_scaling_.to_state_list(),
            "y_scaling_": self.y_scaling_.to_state_list(),
            "box_": self.input_bounds_,
            "trend_gradients": self.trend_gradients_,
            "tail_": self.mixture_.tail_weight,
            "families_": list(map(serialize_component, self.mixture_.components)),
            "variance_sharing": sharing and {"sources": sharing.sources, "ratios": sharing.ratios},
            "structure": self.structure_,
            "is_approximate": self.is_approximate_,
        }

    def _set_target_state(self, state: Mapping[str, Any]) -> None:
        device, module = find_device(self.device), getattr(self, "feature_map", None)
        self.x_scaling_ = Standardizer.from_state_list(state["x_scaling_"])
        self.y_scaling_ = Standardizer.from_state_list(state["y_scaling_"])
        self.input_bounds_, self.trend_gradients_ = state["box_"], state["trend_gradients"]
        components = [restore_component(each, device, module) for each in state["families_"]]
        sharing = state["variance_sharing"]
        sharing = sharing and VarianceSharing(sharing["sources"], sharing["ratios"])
        self.mixture_ = FittedMixture(components, state["tail_"], sharing)
        self.structure_, self.is_approximate_ = state["structure"], state["is_approximate"]
        self._reset_predictor()
