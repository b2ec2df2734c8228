"""Training a family of networks so that it also yields out-of-sample predictions.

Leave-one-out is optimistically biased for a deep kernel, whose network has seen the row. So each
chain first trains without one fold, and predicts that fold. Only then does it continue on all rows.
"""

from dataclasses import replace

import torch

from dklab.estimators.component import DataTransform, MixtureComponent
from dklab.estimators.deep_kernel.configs import ComponentConfig
from dklab.estimators.stacking import ValidationPredictions
from dklab.estimators.training_problem import TrainingProblem
from dklab.estimators.validation import ValidationPlan
from dklab.gp.ensemble import Ensemble
from dklab.gp.inference.langevin import LangevinSampler
from dklab.gp.model import GPModel, TrainingData

__all__ = ["CrossFit", "NetworkData"]

# Chains that finish on the same rows agree more than validation saw, which costs 2 points of
# coverage at 100 rows. The sds grow by this over the square root of the row count.
FINISHING_INFLATION = 1.5
TARGET_RESOLUTION = 2**-10  # in sds; well below the noise floor of float32


class NetworkData:
    """The transformed rows that all families share."""

    def __init__(self, problem: TrainingProblem, transform: DataTransform) -> None:
        self.problem, self.transform = problem, transform
        self.exact = transform.transform_data(problem.data)
        # Chains amplify the last digit, so hide from them what a change of y's origin does to it.
        y = (self.exact.y / TARGET_RESOLUTION).round() * TARGET_RESOLUTION
        self.rounded: TrainingData = self.exact._replace(y=y).to_dtype(torch.float32)


class CrossFit:
    """One family's chains. `component` is their state when they last predicted."""

    component: MixtureComponent

    def __init__(
        self,
        name: str,
        gp_model: GPModel,
        config: ComponentConfig,
        data: NetworkData,
        generator: torch.Generator,
    ) -> None:
        self.name, self.gp_model, self.config, self.data = name, gp_model, config, data
        self.sampler = LangevinSampler(
            gp_model, data.rounded, config.chain_count, config.sampler_config, generator
        )

    def predict_validation_rows(
        self, plan: ValidationPlan, share: float = 1
    ) -> ValidationPredictions:
        """Train each chain without its fold, up to this share of the steps for that, and predict
        the fold."""
        config = self.config
        plan = plan if config.is_cross_fitted else plan.merge_folds()
        row_count = min(map(len, plan.train_folds))
        train_indices = torch.stack([indices[:row_count] for indices in plan.train_folds])
        train_indices = train_indices.repeat(config.chain_count // len(train_indices), 1)
        end = round(config.sampler_config.steps * config.validation_share * share)
        sample_count = config.samples_per_chain if share == 1 else 1
        self.component = self._run_sampler(train_indices, end, sample_count)
        return self.data.problem.predict_validation_rows(self.component, plan, by_fold=True)

    def finish_training(self) -> MixtureComponent:
        """Spend any remaining steps on all rows."""
        config, sampler, y = self.config, self.sampler, self.data.exact.y
        if sampler.step_count == config.sampler_config.steps:
            return self.component
        is_validated = sampler.step_count > 0
        if is_validated:
            sampler.keep_best_chains(round(config.chain_count * config.final_chain_share))
        train_indices = torch.arange(len(y), device=y.device).expand(len(sampler.theta), -1)
        component = self._run_sampler(
            train_indices, config.sampler_config.steps, config.samples_per_chain
        )
        return replace(component, scale=1 + is_validated * FINISHING_INFLATION / len(y) ** 0.5)

    def _run_sampler(
        self, train_indices: torch.Tensor, end: int, sample_count: int
    ) -> MixtureComponent:
        steps = end - self.sampler.step_count
        theta = torch.cat(self.sampler.run(train_indices, steps, sample_count, self.name))
        point_count = self.config.inducing_point_count
        ensemble = Ensemble.fit(self.gp_model, theta, self.data.exact, point_count)
        return MixtureComponent(ensemble, self.data.transform, adds_extrapolation_variance=True)
