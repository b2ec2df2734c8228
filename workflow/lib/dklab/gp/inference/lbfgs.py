"""The maximum a posteriori estimate of a GP model that has few parameters, with its warps."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from scipy.optimize import Bounds, OptimizeResult, minimize
from torch import Tensor

from dklab.gp.feature_maps.structured import StructuredFeatureMap
from dklab.gp.model import GPModel, TrainingData
from dklab.preprocessing.warps import warp_with_vjp

__all__ = [
    "PRIOR_SCALE_FACTOR",
    "MAPEstimate",
    "WarpPrior",
    "compute_map_objective",
    "find_map_estimate",
]

FAILURE_LOSS = 1e10
MIN_FLOAT32_ROW_COUNT, MIN_FLOAT32_LOG_NOISE_RATIO = 150, -6.0
PRIOR_SCALE_FACTOR = 2.5  # an optimum needs the prior only to break ties


@dataclass(frozen=True)
class WarpPrior:
    """A truncated normal prior on the curvatures of the inputs and, last, of the target.

    `ranges` has the columns' lowest and highest values. Equal bounds fix a curvature.
    """

    ranges: Tensor
    center: Tensor
    std: Tensor
    lower: Tensor
    upper: Tensor


@dataclass(frozen=True)
class MAPEstimate:
    """A start or a result of `find_map_estimate`.

    Attributes
    ----------
    theta : Tensor of shape (1, parameters)
    curvature : Tensor of shape (inputs + 1,), if there is a `warp_prior`
    prior_std, prior_center : Tensor of shape (parameters,); by default the model's prior, widened
    loss : the negative log posterior, which includes the Jacobian of the target's warp
    """

    gp_model: GPModel
    theta: Tensor
    warp_prior: WarpPrior | None = None
    curvature: Tensor | None = None
    prior_center: Tensor | None = None
    prior_std: Tensor | None = None
    loss: float = np.inf


def compute_map_objective(
    gp_model: GPModel, values: Tensor, data: TrainingData, unit: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the negative log marginal likelihood, its gradient and its validity.

    `values` holds theta and then any curvatures of `unit`, which is [x, y] scaled to [0, 1]. The
    likelihood is evaluated in the precision of `data`.
    """
    dtype = data.y.dtype
    if unit is None:
        batch = data._replace(x=data.x[None], y=data.y[None])
        result = gp_model.compute_loss_and_gradient(values[None].to(dtype), batch)
        return result.loss[0], result.d_theta[0], result.ok
    theta, curvature = values[None, : -unit.shape[1]].to(dtype), values[-unit.shape[1] :]
    warped, log_jacobian, vjp = warp_with_vjp(unit, curvature)
    x, y = warped[None, :, :-1].to(dtype), warped[None, :, -1].to(dtype)
    result = gp_model.compute_loss_and_gradient(theta, data._replace(x=x, y=y))
    assert isinstance(gp_model.feature_map, StructuredFeatureMap)
    d_x = gp_model.feature_map.compute_input_gradient(theta[:, 2:], x, result.d_outputs)
    d_log_jacobian = torch.zeros_like(curvature)
    d_log_jacobian[-1] = -1
    d_curvature = vjp(torch.cat([d_x[0], result.d_y.T], 1), d_log_jacobian)
    return result.loss[0] - log_jacobian[-1], torch.cat([result.d_theta[0], d_curvature]), result.ok


def find_map_estimate(
    start: MAPEstimate, data: TrainingData, max_steps: int = 60, tolerance: float = 0.05
) -> MAPEstimate:
    """Run L-BFGS for `max_steps`, or until three steps lower the loss by less than `tolerance`.

    Where the noise keeps the kernel matrix well conditioned, float32 halves the cost.
    """

    def is_well_conditioned(estimate: MAPEstimate) -> bool:
        log_noise_ratio = estimate.theta[0, 1] - estimate.theta[0, 0]
        if data.noise_scale is not None:
            log_noise_ratio = log_noise_ratio + data.noise_scale.min().log()
        return bool(log_noise_ratio > MIN_FLOAT32_LOG_NOISE_RATIO)

    if data.noise is None and len(data.y) >= MIN_FLOAT32_ROW_COUNT and is_well_conditioned(start):
        start = _run_lbfgs(start, data, torch.float32, max_steps, tolerance)
        if is_well_conditioned(start) and start.loss < FAILURE_LOSS:
            return start
    return _run_lbfgs(start, data, torch.float64, max_steps, tolerance)


def _run_lbfgs(
    start: MAPEstimate, data: TrainingData, dtype: torch.dtype, max_steps: int, tolerance: float
) -> MAPEstimate:
    prior, warps, size = (
        start.gp_model.build_prior(start.theta),
        start.warp_prior,
        start.theta.numel(),
    )
    prior_center = prior.center if start.prior_center is None else start.prior_center
    prior_std = prior.scale * PRIOR_SCALE_FACTOR if start.prior_std is None else start.prior_std
    vectors = [start.theta[0], prior_center, prior_std, -prior.limit, prior.limit]
    unit, constant = None, 0.0
    if warps is not None and start.curvature is not None:
        extras = [start.curvature, warps.center, warps.std, warps.lower, warps.upper]
        vectors = [torch.cat(pair) for pair in zip(vectors, extras, strict=True)]
        low, high = warps.ranges
        width = torch.where(high > low, high - low, 1)
        unit = (torch.cat([data.x, data.y[:, None]], 1) - low) / width
        constant = len(unit) * width[-1].log().item()  # the rest of the target's Jacobian
    initial, center, std, lower, upper = (vector.cpu().numpy() for vector in vectors)
    data = data.to_dtype(dtype)
    # Every row informs the noise and the target's warp, so the loss is far more curved in them.
    step_sizes = np.ones(len(initial))
    step_sizes[[1] if unit is None else [1, -1]] = min(np.sqrt(20 / len(data.y)), 1)

    @lru_cache(maxsize=1)
    @torch.inference_mode()
    def compute_objective(packed: bytes) -> tuple[float, np.ndarray]:
        values = np.frombuffer(packed) * step_sizes
        loss, gradient, ok = compute_map_objective(
            start.gp_model, start.theta.new_tensor(values), data, unit
        )
        if not ok:
            return FAILURE_LOSS, np.zeros_like(values)
        z = (values - center) / std
        return loss.item() + constant + z @ z / 2, (gradient.cpu().numpy() + z / std) * step_sizes

    scaled = initial.clip(lower, upper) / step_sizes
    loss, gradient = compute_objective(scaled.tobytes())
    # The first step is the gradient itself, so scale the objective to keep that short.
    scale, losses = max(np.linalg.norm(gradient), 20.0), [loss]

    def check_convergence(intermediate_result: OptimizeResult) -> None:
        losses.append(intermediate_result.fun * scale)
        log_noise_ratio = intermediate_result.x[1] * step_sizes[1] - intermediate_result.x[0]
        needs_float64 = dtype == torch.float32 and log_noise_ratio < MIN_FLOAT32_LOG_NOISE_RATIO - 2
        if needs_float64 or (len(losses) > 3 and losses[-4] - losses[-1] < tolerance):
            raise StopIteration

    if max_steps:
        result = minimize(
            lambda x: tuple(part / scale for part in compute_objective(x.tobytes())),
            scaled,
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(lower / step_sizes, upper / step_sizes),
            callback=check_convergence,
            options={
                "ftol": 0,
                "gtol": 0,
                "maxcor": 20,
                "maxls": 8,
                "maxiter": max_steps,
                "maxfun": 3 * max_steps // 2,
            },
        )
        scaled, loss = result.x, losses[-1]
    values = start.theta.new_tensor(scaled * step_sizes)
    curvature = None if warps is None else values[size:]
    return replace(start, theta=values[None, :size], curvature=curvature, loss=loss)
