"""The families of networks that a deep kernel tries, and how much work each gets.

Every budget is a continuous function of the number of rows. Small sampled networks fade out, and
large optimized ones fade in, over a range where validation rows choose between them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dklab.estimators.baseline.structure_search import MAX_EXACT_ROW_COUNT
from dklab.gp.inference.langevin import SamplerConfig

__all__ = [
    "EFFORTS",
    "ComponentConfig",
    "get_baseline_row_counts",
    "get_classic_config",
    "get_component_configs",
    "get_error_weight",
]

EFFORTS = ("quick", "standard", "thorough")
MIN_STEP_COUNT = 100
NOT_QUICK = ("wide_noisy", "large_noisy")


@dataclass(frozen=True)
class ComponentConfig:
    """One family.

    Attributes
    ----------
    network : arguments of `dklab.gp.feature_maps.mlp.MLPFeatureMap`
    samples_per_chain : how many late states of each chain become members
    inducing_point_count : the posterior is exact if there are no more rows
    is_cross_fitted : each chain leaves out one validation fold, not all of them
    validation_share : the share of the steps that a chain takes without its fold
    final_chain_share : the share of the chains, the best, that then continue on all rows
    """

    kernel: str
    network: dict[str, Any]
    sampler_config: SamplerConfig
    chain_count: int
    samples_per_chain: int
    inducing_point_count: int
    is_cross_fitted: bool = True
    validation_share: float = 0.65
    final_chain_share: float = 1.0
    noise_floor: float = 0.0


def _interpolate_budget(rows: int, curve: Mapping[int, float]) -> int:
    """Interpolate linearly in the logarithm of the row count."""
    return round(np.interp(np.log(rows), np.log(list(curve)), list(curve.values())))


def _get_inducing_point_count(max_count: int, rows: int) -> int:
    """More rows teach a network more, which leaves its posterior less to do."""
    count = round(max_count * np.clip((max_count / rows) ** 0.4, 0.5, 1))
    # With a few more rows than points, an exact posterior is cheaper to fit, and as cheap to use.
    return rows if count < rows <= min(1.5 * count, MAX_EXACT_ROW_COUNT) else count


def get_baseline_row_counts(effort: str, rows: int) -> list[int]:
    """The baseline is `GPRegressor` itself. A large table seldom repays that, so there it
    starts on a smaller budget, which is all that `quick` gives it."""
    curves = (
        {2000: MAX_EXACT_ROW_COUNT, 8000: 300},
        {6000: MAX_EXACT_ROW_COUNT, 12_000: 800},
        {1: MAX_EXACT_ROW_COUNT},
    )
    first = _interpolate_budget(rows, curves[EFFORTS.index(effort)])
    return [first] if effort == "quick" else sorted({first, MAX_EXACT_ROW_COUNT})


def get_error_weight(rows: int) -> int:
    """How much log RMSE counts beside NLPD in stacking. A large network can pin down most rows so
    tightly that its density outweighs any error on the rest."""
    return _interpolate_budget(rows, {1400: 1, 4000: 4, 12_000: 25})


def get_classic_config(rows: int) -> ComponentConfig:
    """One network, by maximum likelihood."""
    steps = _interpolate_budget(rows, {1000: 500, 10_000: 1000})
    sampler_config = SamplerConfig(
        steps, 1000, 0.01, 0.002, 0, damping=1e-6, prior=False, coarse=0, probe_count=0
    )
    network = {"hidden": [{"tanh": 32}, {"tanh": 16}], "latent": 2}
    return ComponentConfig(
        "rbf",
        network,
        sampler_config,
        chain_count=1,
        samples_per_chain=1,
        inducing_point_count=_get_inducing_point_count(MAX_EXACT_ROW_COUNT, rows),
    )


def get_component_configs(effort: str, rows: int) -> dict[str, ComponentConfig]:
    level = EFFORTS.index(effort)

    def get_budget(*curves: Mapping[int, float]) -> int:
        return _interpolate_budget(rows, curves[level])

    # A few coordinates, with room for a jump or a crease along a plane or a curve.
    sharp = ComponentConfig(
        "rbf",
        {
            "hidden": [{"tanh": 8, "square": 4}, {"tanh": 8}],
            "latent": 3,
            "gain": True,
            "sparsity": 0.035,
            "tail": 1.4,
        },
        SamplerConfig(
            steps=get_budget(
                {120: 460, 500: 1000, 4000: 1000, 10_000: 0},
                {120: 1400, 500: 1400, 2000: 2400, 5000: 2400, 12_000: 0},
                {120: 4000, 5000: 4000, 12_000: 0},
            ),
            batch_size=(64, 112, 160)[level],
            learning_rate=(0.04, 0.03, 0.03)[level],
            final_learning_rate=0.008,
            temperature=0.2,
            damping=0.1,
            coarse=get_budget({1: 55}, {200: 55, 400: 75}, {1: 55}) / 100,
        ),
        chain_count=4 * get_budget({1: 1}, {200: 4, 500: 2}, {1: 4}),
        samples_per_chain=_interpolate_budget(rows, {200: 3, 800: 1}),
        inducing_point_count=_get_inducing_point_count(500, rows),
        final_chain_share=(0.75, 0.5, 0.625)[level],
    )
    # The baseline's inputs, beside several piecewise linear features.
    wide = ComponentConfig(
        "matern52",
        {
            "hidden": [{"relu": 48}, {"tanh": 16}],
            "latent": 6,
            "include_ard_inputs": True,
            "skip_connections": True,
            "tail": 0.7,
        },
        SamplerConfig(
            steps=get_budget(
                {150: 0, 500: 500, 4000: 500, 10_000: 0},
                {120: 300, 500: 650, 1000: 1000, 5000: 1000, 12_000: 0},
                {120: 2400, 5000: 2400, 12_000: 0},
            ),
            batch_size=get_budget({1: 160}, {500: 240, 1500: 360}, {1: 360}),
            learning_rate=0.03,
            final_learning_rate=0.009,
            temperature=0.2,
            coarse=(0.55, 0.75, 0.55)[level],
        ),
        chain_count=(4, 4, 8)[level],
        samples_per_chain=_interpolate_budget(rows, {500: 2, 1500: 1}),
        inducing_point_count=_get_inducing_point_count(1500, rows),
        final_chain_share=0.75,
    )
    # With many rows, networks are optimized and not sampled. Four unlike ones average out each
    # other's errors better than copies of one would.
    steps = get_budget(
        {2000: 0, 10_000: 2000, 40_000: 3000, 2_000_000: 12_000},
        {1400: 0, 4000: 1200, 12_000: 3000, 40_000: 4500, 2_000_000: 20_000},
        {1000: 0, 4000: 2400, 12_000: 5000, 40_000: 10_000, 2_000_000: 50_000},
    )

    def make_large_config(
        kernel: str, unit: str, shape: tuple[int, int], rate: float, chains: int, **more: Any
    ) -> ComponentConfig:
        depth, width = shape
        network = {"hidden": [{unit: width}] * depth, "latent": 8, **more}
        sampler_config = SamplerConfig(
            steps, 256, rate, 0, temperature=0, prior="tail" in more, rotate=True
        )
        inducing_point_count = _get_inducing_point_count((1000, 1500, 1500)[level], rows)
        return ComponentConfig(
            kernel,
            network,
            sampler_config,
            (1, chains, 2 * chains)[level],
            1,
            inducing_point_count,
            is_cross_fitted=False,
            validation_share=1,
        )

    smooth = make_large_config("rbf", "silu", (4, 96), 0.015, 2, latent=16)
    sparse = make_large_config("rbf", "relu", (4, 64), 0.01, 3, sparsity=0.1, tail=0.7)
    components = {
        "sharp": sharp,
        "wide": wide,
        "wide_noisy": replace(
            wide, kernel="matern32", network=wide.network | {"heteroscedastic": True}
        ),
        # A floor stops a network from buying an exact fit to most rows with gross errors on a few.
        "large_smooth": replace(smooth, noise_floor=0.001),
        "large_sparse": replace(
            sparse, noise_floor=0.5, inducing_point_count=_get_inducing_point_count(500, rows)
        ),
        "large_noisy": make_large_config(
            "matern52", "silu", (4, 96), 0.015, 1, heteroscedastic=True, tail=0.7
        ),
        "large_rough_noisy": make_large_config(
            "matern32", "relu", (3, 128), 0.006, 2, heteroscedastic=True, latent=16
        ),
    }
    return {
        name: each
        for name, each in components.items()
        if each.sampler_config.steps >= MIN_STEP_COUNT
        and not (effort == "quick" and name in NOT_QUICK)
    }
