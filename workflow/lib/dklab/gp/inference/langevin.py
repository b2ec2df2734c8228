"""Langevin chains over a GP model's parameters, all advanced as one batch in float32."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import torch
from torch import Tensor

from dklab.gp.inference.soap import SOAPPreconditioner
from dklab.gp.model import GPModel, TrainingData
from dklab.utils.progress import show_progress

__all__ = ["LangevinSampler", "SamplerConfig"]

ADAM_BETA1, ADAM_BETA2 = 0.9, 0.99


@dataclass(frozen=True)
class SamplerConfig:
    """The step sizes and budget of a run.

    Attributes
    ----------
    batch_size : a step uses the marginal likelihood of this many rows, scaled to all rows
    learning_rate, final_learning_rate : the step size falls linearly from one to the other
    temperature : of the Langevin noise; 0 optimises
    damping : added to the root mean square gradient, so that flat directions move gently
    coarse : the share of the steps, at the start, that use half a batch
    prior : without it and at temperature 0, this is maximum likelihood
    rotate : take the step in the axes of a `SOAPPreconditioner`
    probe_count : estimate the inverse kernel matrix from this many random vectors; 0 computes it
    """

    steps: int
    batch_size: int
    learning_rate: float
    final_learning_rate: float
    temperature: float
    damping: float = 1.0
    prior: bool = True
    coarse: float = 0.55
    rotate: bool = False
    probe_count: int = 12

    def scale_learning_rate(self, factor: float) -> SamplerConfig:
        return replace(
            self,
            learning_rate=self.learning_rate * factor,
            final_learning_rate=self.final_learning_rate * factor,
        )


class LangevinSampler:
    """Adam's preconditioned step, with noise to match it. No step reads a value on the host."""

    def __init__(
        self,
        gp_model: GPModel,
        training_data: TrainingData,
        count: int,
        config: SamplerConfig,
        generator: torch.Generator,
    ) -> None:
        self.gp_model, self.config, self.generator = gp_model, config, generator
        self.training_data = training_data
        self.prior = gp_model.build_prior(training_data.x)
        self.theta = self.prior.sample_initial_values(count, generator)
        self.moments = self.theta.new_zeros(2, *self.theta.shape)
        self.preconditioner = (
            SOAPPreconditioner(gp_model.feature_map, self.theta) if config.rotate else None
        )
        self.step_count = 0

    def run(
        self, train_indices: Tensor, steps: int, samples_per_chain: int, label: str
    ) -> list[Tensor]:
        """Advance chain c on the rows `train_indices[c]`; return states from the second half."""
        gap = max(steps // (2 * samples_per_chain), 1)
        batches = enumerate(
            show_progress(islice(self._iterate_batches(train_indices), steps), label, steps), 1
        )
        prior_gradient, states = self.prior.make_gradient_function(), []
        config, theta, lowest = self.config, self.theta, -self.prior.limit
        for step, batch in batches:
            with torch.inference_mode():
                self.step_count += 1
                _, gradient, ok, *_ = self.gp_model.compute_loss_and_gradient(
                    theta, batch, self._draw_probes(batch.y.shape[1])
                )
                # A chain whose matrix could not be factored skips the step, and takes more noise.
                theta[:, 1].add_(~ok, alpha=0.3)
                gradient.nan_to_num_(0, 0, 0).mul_(
                    ok[:, None] * (train_indices.shape[1] / batch.y.shape[1])
                )
                if config.prior:
                    gradient += prior_gradient(theta)
                self._update_parameters(gradient.clamp_(-1e12, 1e12))
                theta.clamp_(lowest, self.prior.limit)
            if (steps - step) % gap == 0 and (steps - step) // gap < samples_per_chain:
                states.append(theta.double())
        return states

    def estimate_losses(self, batch_count: int = 8) -> Tensor:
        """Each chain's negative log marginal likelihood per row, on the same few batches."""
        row_indices = torch.arange(len(self.training_data.y), device=self.theta.device)
        total = self.theta.new_zeros(len(self.theta))
        for batch in islice(self._iterate_batches(row_indices.expand(len(total), -1)), batch_count):
            loss, _, ok, *_ = self.gp_model.compute_loss_and_gradient(self.theta, batch)
            total += torch.where(ok, loss, torch.inf) / (batch_count * batch.y.shape[1])
        return total

    def keep_best_chains(self, count: int) -> None:
        """Drop the chains that found poor modes."""
        if count < len(self.theta):
            assert self.preconditioner is None
            kept = self.estimate_losses().argsort()[:count]
            self.theta, self.moments = self.theta[kept], self.moments[:, kept]

    def _draw_probes(self, row_count: int) -> Tensor | None:
        """Give each row a random sign in one probe. The rows are in random order already."""
        count = self.config.probe_count
        if not 0 < 2 * count < row_count:
            return None
        signs = self.theta.new_empty(row_count).normal_(generator=self.generator).sign_()
        return _make_probe_pattern(count, row_count, signs.device) * signs

    def _update_parameters(self, gradient: Tensor) -> None:
        config, preconditioner, (mean, square) = self.config, self.preconditioner, self.moments
        if preconditioner:
            preconditioner.update_basis(gradient[:, 2:], self.step_count, mean[:, 2:])
            preconditioner.rotate_to_basis(gradient[:, 2:])
        mean.lerp_(gradient, 1 - ADAM_BETA1)
        square.lerp_(gradient.square_(), 1 - ADAM_BETA2)
        done = self.step_count / config.steps
        rate = config.learning_rate + (config.final_learning_rate - config.learning_rate) * done
        bias_correction = (1 - ADAM_BETA2**self.step_count) ** 0.5
        scale = square.sqrt().add_(config.damping * bias_correction).reciprocal_()
        rate *= bias_correction
        moved = torch.zeros_like(mean) if preconditioner else self.theta
        moved.addcmul_(scale, mean, value=-rate / (1 - ADAM_BETA1**self.step_count))
        if config.temperature:
            # Uniform noise with the right variance: the steps sum to a normal all the same.
            half_width = (6 * config.temperature * rate) ** 0.5
            moved.addcmul_(
                scale.sqrt_(), gradient.uniform_(-half_width, half_width, generator=self.generator)
            )
        if preconditioner:
            preconditioner.rotate_back(moved[:, 2:])
            self.theta += moved

    def _iterate_batches(self, train_indices: Tensor) -> Iterator[TrainingData]:
        config, count = self.config, train_indices.shape[1]
        while True:
            order, start = (
                torch.randperm(count, generator=self.generator, device=train_indices.device),
                0,
            )
            while True:
                early = self.step_count < config.coarse * config.steps
                end = start + min(config.batch_size // 2 if early else config.batch_size, count)
                if end > count:
                    break
                yield self.training_data.take_rows(train_indices[:, order[start:end]])
                start = end


@lru_cache(maxsize=16)
def _make_probe_pattern(count: int, row_count: int, device: torch.device) -> Tensor:
    return torch.eye(count, device=device)[:, torch.arange(row_count, device=device) % count]
