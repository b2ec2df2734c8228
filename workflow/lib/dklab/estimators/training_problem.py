"""What a GP estimator is given to fit for one target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dklab.estimators.component import MixtureComponent
from dklab.estimators.stacking import StackingProblem, ValidationPredictions
from dklab.estimators.target_support import TargetSupport
from dklab.estimators.validation import ValidationPlan, ValidationScheme
from dklab.gp.model import TrainingData

__all__ = ["TrainingProblem"]


@dataclass(frozen=True)
class TrainingProblem:
    """Standardized distinct rows in random order.

    Attributes
    ----------
    support : of the standardized target
    target_zero : the standardized value of a target of 0
    input_names : for descriptions
    """

    data: TrainingData
    scheme: ValidationScheme
    support: TargetSupport
    target_zero: float
    input_names: Sequence[str]

    def predict_validation_rows(
        self, component: MixtureComponent, plan: ValidationPlan, by_fold: bool
    ) -> ValidationPredictions:
        transform = component.transform
        data = transform.transform_data(self.data)
        means, latent, noise = plan.predict_rows(component.ensemble, transform, data, by_fold)
        if component.has_constant_noise:
            noise = noise * self.support.compute_noise_factors(means)
        weights = np.full(len(means), 1 / len(means))
        origins = np.full(len(means), transform.target_origin)
        return ValidationPredictions(weights, means, np.sqrt(latent + noise), origins)

    def make_stacking_problem(
        self,
        candidates: Sequence[ValidationPredictions],
        plan: ValidationPlan,
        error_weight: float = 1,
    ) -> StackingProblem:
        rows = self.data.take_rows(plan.indices)
        row_weights = None if rows.noise_scale is None else 1 / rows.noise_scale.cpu().numpy()
        return StackingProblem(
            candidates, rows.y.cpu().numpy(), self.support, error_weight, row_weights
        )
