"""A GP estimator's predictor in the user's units, on tensors."""

from dataclasses import dataclass
from typing import cast

from torch import Tensor

from dklab.estimators.predictor.mixture import MixturePredictor
from dklab.preprocessing.standardizer import MAX_DISTANCE, Standardizer

__all__ = ["MixtureHead"]


@dataclass(frozen=True)
class MixtureHead:
    """Maps encoded features (rows, features) to the mean and the sd."""

    predictor: MixturePredictor
    x_center: Tensor
    x_gain: Tensor
    y_center: Tensor
    y_spread: Tensor

    @classmethod
    def from_predictor(
        cls, predictor: MixturePredictor, x_scaling: Standardizer, y_scaling: Standardizer
    ) -> MixtureHead:
        x_gain = x_scaling.is_varying / x_scaling.spread
        arrays = x_scaling.center, x_gain, y_scaling.center, y_scaling.spread
        return cls(predictor, *map(predictor.weights.new_tensor, arrays))

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        x = ((features - self.x_center) * self.x_gain).clip(-MAX_DISTANCE, MAX_DISTANCE)
        members, support = self.predictor.predict_members(x.mT), self.predictor.support
        if support.is_censored:
            prediction = self.predictor.build_prediction(members, support)
            mean, std = cast(tuple[Tensor, Tensor], (prediction.mean, prediction.std))
        else:
            mean, std = self.predictor.mix_members(members)
        return self.y_center + self.y_spread * mean, self.y_spread * std
