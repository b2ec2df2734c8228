"""The deep kernel: sampled networks under GP heads, mixed with the baseline GP."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from dklab.estimators.baseline.averaging import Baseline, average_estimates
from dklab.estimators.baseline.structure_search import BaselineSearch
from dklab.estimators.component import DataTransform
from dklab.estimators.deep_kernel.configs import (
    EFFORTS,
    ComponentConfig,
    get_baseline_row_counts,
    get_classic_config,
    get_component_configs,
)
from dklab.estimators.deep_kernel.cross_fit import CrossFit, NetworkData
from dklab.estimators.deep_kernel.selection import BASELINE_NAME, stack_with_baseline
from dklab.estimators.gp import check_kernel
from dklab.estimators.kernel_regressor import KernelRegressor
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.training_problem import TrainingProblem
from dklab.gp.feature_maps.base import FeatureMap
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.feature_maps.module import ModuleFeatureMap
from dklab.gp.feature_maps.spectral import SpectralFeatureMap
from dklab.gp.kernels import KERNELS, SPECTRAL
from dklab.gp.model import DEFAULT_JITTER, GPModel, TrainingData
from dklab.utils.errors import InputError, make_unknown_name_error

__all__ = ["DeepKernelRegressor"]

DEFAULT_LEARNING_RATE, MAX_STABLE_LEARNING_RATE = 0.04, 0.4
MIN_NETWORK_ROW_COUNT = 12  # fewer rows cannot validate a network
# In nats per row. Predicting the mean of y costs 1.42, and too high a rate leaves a network there.
DIVERGED_LOSS = 1.3


class DeepKernelRegressor(KernelRegressor):
    """A GP on learned features, which falls back to the baseline GP where that is better.

    Families of networks are sampled under their GP heads, and validated on held-out rows.
    The prediction mixes them with `GPRegressor`, by weights that those rows decide.

    Parameters
    ----------
    effort : {"quick", "standard", "thorough"}
    kernel : {"auto", "rbf", "matern32", "matern52", "spectral_mixture"}
        The base kernel. With "auto", each family has its own.
    hidden_layers : sequence of int, optional
        The widths of the networks' hidden layers.
    latent_dim : int, optional
        How many features a network learns.
    feature_map : torch.nn.Module, optional
        Your own network, from standardized (rows, inputs) to (rows, features). A copy is trained.
    noise_std : float or array of shape (rows,), optional
        The known sd of the noise, in the units of y; 0 for a deterministic simulator.
    sampling : bool
        False gives the classic deep kernel: one network, trained by maximum likelihood, with no
        baseline GP beside it and no calibration. Its intervals are usually far too narrow.
    learning_rate : float
        Every family's step sizes are proportional to it.
    warm_start : bool
        `fit` continues from the fitted parameters, and skips the search for a structure.
    device : str
        "cpu" or "cuda".
    random_state : int or None

    Attributes
    ----------
    family_weights_ : dict of str to float
        The weight of each family in the prediction; "plain" is the baseline GP.
    structure_ : str
        The baseline's structure and warps, in words.
    outlier_indices_ : array of int
        The rows of X with a gross value, which the fit left out.
    """

    def __init__(
        self,
        effort: str = "standard",
        *,
        kernel: str = "auto",
        hidden_layers: Sequence[int] | None = None,
        latent_dim: int | None = None,
        feature_map: torch.nn.Module | None = None,
        noise_std: Any = None,
        sampling: bool = True,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        warm_start: bool = False,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.effort = effort
        self.kernel = kernel
        self.hidden_layers = hidden_layers
        self.latent_dim = latent_dim
        self.feature_map = feature_map
        self.noise_std = noise_std
        self.sampling = sampling
        self.learning_rate = learning_rate
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state

    def _check_settings(self) -> None:
        if self.effort not in EFFORTS:
            raise make_unknown_name_error("effort", self.effort, EFFORTS)
        check_kernel(self.kernel, [*KERNELS, SPECTRAL])
        for name in ("hidden_layers", "latent_dim"):
            if (value := getattr(self, name)) is None:
                continue
            if np.asarray(value).dtype.kind not in "iu" or np.min(value) < 1:
                raise InputError(f"{name} takes positive whole numbers, not {value!r}.")
            if self.feature_map is not None:
                raise InputError(f"Give {name} or feature_map, not both: each sets the network.")
        if not isinstance(self.learning_rate, Real) or not 0 < self.learning_rate < np.inf:
            raise InputError(
                f"learning_rate must be a positive number, not {self.learning_rate!r}."
            )

    def _fit_mixture(self, problem: TrainingProblem, seed: int) -> tuple[FittedMixture, str]:
        if self.sampling:
            mixture = self._fit_with_baseline(problem, seed)
        else:
            (fit,) = self._make_fits(problem, DataTransform(), seed)
            mixture = FittedMixture([fit.finish_training()], 0.0)
            self.family_weights_, self.structure_ = {fit.name: 1.0}, "one network"
            self.is_approximate_ = False
        if self.learning_rate > MAX_STABLE_LEARNING_RATE:
            message = (
                f"learning_rate={self.learning_rate} exceeds {MAX_STABLE_LEARNING_RATE}; training "
                f"may diverge (default: {DEFAULT_LEARNING_RATE})."
            )
            # The classic model has no baseline to fall back on.
            if not self.sampling and fit.sampler.estimate_losses(2) > DIVERGED_LOSS:
                raise FloatingPointError(message)
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        weights = sorted(self.family_weights_.items(), key=lambda item: -item[1])
        names = {BASELINE_NAME: f"baseline GP ({self.structure_})"}
        return mixture, ", ".join(f"{w:.0%} {names.get(name, name)}" for name, w in weights if w)

    def _fit_with_baseline(self, problem: TrainingProblem, seed: int) -> FittedMixture:
        kernel = "auto" if self.kernel == SPECTRAL else self.kernel
        search = BaselineSearch(problem.data, kernel, "auto", problem.target_zero)

        def fit_baseline(row_count: int) -> Baseline:
            estimates, fitted_data = search.refine_estimates(row_count)
            return average_estimates(estimates, fitted_data, problem, row_count, is_calibrated=True)

        first_count, *larger_counts = get_baseline_row_counts(self.effort, len(problem.data.y))
        baseline = fit_baseline(first_count)
        # A user's module is promised the standardized inputs, all of them.
        transform = search.select_network_transform(self.feature_map is None)
        mixture, self.family_weights_, baseline = stack_with_baseline(
            self._make_fits(problem, transform, seed),
            baseline,
            partial(fit_baseline, *larger_counts) if larger_counts else None,
            problem,
        )
        self.structure_, self.is_approximate_ = baseline.description, baseline.is_approximate
        return mixture

    def _make_fits(
        self, problem: TrainingProblem, transform: DataTransform, seed: int
    ) -> list[CrossFit]:
        data = NetworkData(problem, transform)
        generator = torch.Generator(data.exact.y.device).manual_seed(seed)
        return [
            CrossFit(name, self._build_gp_model(config, data.exact), config, data, generator)
            for name, config in self._select_configs(data.exact).items()
        ]

    def _select_configs(self, data: TrainingData) -> dict[str, ComponentConfig]:
        configs = get_component_configs(self.effort, len(data.y))
        if data.noise is not None:
            configs = {k: c for k, c in configs.items() if not c.network.get("heteroscedastic")}
        if not self.sampling:
            configs = {"deep": get_classic_config(len(data.y))}
        elif len(data.y) < MIN_NETWORK_ROW_COUNT or not data.y.any():
            configs = {}
        elif self.feature_map is not None:
            first = next(iter(configs.values()))
            sampler_config = first.sampler_config.scale_learning_rate(0.5)
            configs = {"deep": replace(first, sampler_config=sampler_config)}
        return {name: self._apply_settings(config) for name, config in configs.items()}

    def _apply_settings(self, config: ComponentConfig) -> ComponentConfig:
        network = dict(config.network)
        if self.latent_dim is not None:
            network["latent"] = int(self.latent_dim)
        if self.hidden_layers is not None:
            *inner, last = map(int, np.ravel(self.hidden_layers))
            kinds = [next(iter(layer)) for layer in network["hidden"]]
            network["hidden"] = [*({kinds[0]: width} for width in inner), {kinds[-1]: last}]
        kernel = config.kernel if self.kernel == "auto" else self.kernel
        sampler_config = config.sampler_config.scale_learning_rate(
            self.learning_rate / DEFAULT_LEARNING_RATE
        )
        return replace(config, kernel=kernel, network=network, sampler_config=sampler_config)

    def _build_gp_model(self, config: ComponentConfig, data: TrainingData) -> GPModel:
        input_count = data.x.shape[1]
        feature_map: FeatureMap
        if self.feature_map is None:
            feature_map = MLPFeatureMap(input_count, **config.network)
        else:
            feature_map = ModuleFeatureMap(self.feature_map, input_count)
        noise_floor = DEFAULT_JITTER + (config.noise_floor if data.noise is None else 0)
        gp_model = GPModel(config.kernel, feature_map, noise_floor)
        if config.kernel != SPECTRAL:
            return gp_model
        theta = gp_model.build_prior(data.x).start[None]
        z = gp_model.compute_features(theta, data.take_first(1))[0]
        return replace(gp_model, feature_map=SpectralFeatureMap(feature_map, z.shape[2]))

    def _get_target_state(self) -> Mapping[str, Any]:
        return {**super()._get_target_state(), "family_weights_": self.family_weights_}

    def _set_target_state(self, state: Mapping[str, Any]) -> None:
        super()._set_target_state(state)
        self.family_weights_ = state["family_weights_"]
