"""Any estimator as a linear combination of scalar models, whose errors are independent."""

from typing import Any, NamedTuple, Self

import numpy as np

__all__ = ["BasisExpansion"]


class BasisExpansion(NamedTuple):
    """The outputs are `center + coefficients @ basis`, and each model predicts one coefficient.

    An estimator that is not low-rank has the identity as its basis.
    """

    models: list[Any]
    center: np.ndarray  # (outputs,)
    basis: np.ndarray  # (models, outputs)

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        if hasattr(estimator, "basis_"):
            return cls(estimator.coefficient_models_, estimator.center_, estimator.basis_)
        models = getattr(estimator, "estimators_", [estimator])
        return cls(models, np.zeros(len(models)), np.eye(len(models)))
