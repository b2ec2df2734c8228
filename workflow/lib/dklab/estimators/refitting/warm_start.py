"""A fit that continues from an earlier one's mixture, in place of the search for a structure."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np

from dklab.estimators.baseline.structure_search import MAX_EXACT_ROW_COUNT
from dklab.estimators.mixture import FittedMixture
from dklab.estimators.refitting.warm_baseline import continue_baseline
from dklab.estimators.training_problem import TrainingProblem
from dklab.preprocessing.standardizer import Standardizer

__all__ = ["PreviousFit", "get_search_settings"]

# By import path, so that a study's baseline fits do not depend on the deep kernel's code.
DEEP_KERNEL_IMPORT_PATH = "dklab.estimators.refitting.warm_networks:continue_deep_kernel"
MAX_ROW_COUNT_RATIO = 2.0  # to the rows of the last search, either way
MAX_SPREAD_RATIO, MAX_CENTER_SHIFT = 2.0, 1.0  # of a feature; the latter in its earlier sds
CHANGEABLE_SETTINGS = {"warm_start", "noise_std", "learning_rate", "random_state"}


def get_search_settings(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the estimator's parameters that decide which models a fit tries."""
    return {
        name: np.asarray(value).tolist() if name == "hidden_layers" else value
        for name, value in parameters.items()
        if name not in CHANGEABLE_SETTINGS
    }


@dataclass(frozen=True)
class PreviousFit:
    """One target's fitted state. A saved file holds all of it.

    Attributes
    ----------
    settings, search_row_count : of the last fit that was not a warm start
    family_weights : of a deep kernel, in the order of its components
    """

    mixture: FittedMixture
    x_scaling: Standardizer
    feature_names: list[str]
    settings: dict[str, Any]
    search_row_count: int
    family_weights: Mapping[str, float]
    structure: str
    summary: str

    def accepts_rows(self, features: np.ndarray, feature_names: list[str]) -> bool:
        """Whether the rows are like enough to the earlier ones for the same structure to hold."""
        row_counts = len(features), self.search_row_count
        if feature_names != self.feature_names:
            return False
        old, new = self.x_scaling, Standardizer.fit(features)
        is_similar = np.abs(np.log(new.spread / old.spread)) <= np.log(MAX_SPREAD_RATIO)
        is_similar &= np.abs(new.center - old.center) <= MAX_CENTER_SHIFT * old.spread
        is_similar = np.where(old.is_varying, is_similar & new.is_varying, ~new.is_varying)
        return bool(is_similar.all()) and max(row_counts) <= MAX_ROW_COUNT_RATIO * min(row_counts)

    def continue_mixture(
        self, problem: TrainingProblem, configs: Mapping[str, Any], seed: int
    ) -> tuple[FittedMixture, str] | None:
        """Return the mixture and its baseline's structure, or None if the rows need a new search.

        `problem` is standardized by `x_scaling`, and `configs` are the families for its rows.
        """
        if self.family_weights:
            return resolve_name(DEEP_KERNEL_IMPORT_PATH)(self, problem, configs, seed)
        kernel, structure = self.settings["kernel"], self.settings["structure"]
        baseline = continue_baseline(
            self.mixture.components, problem, kernel, structure, MAX_EXACT_ROW_COUNT
        )
        return None if baseline is None else (baseline.mixture, baseline.description)
