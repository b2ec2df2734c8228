"""The observed table of a study's calibration."""

from dklab.analysis.calibration.observations import Observations, read_observations
from dklab.study.config import CalibrationConfig
from dklab.utils.errors import InputError, make_unknown_name_error

__all__ = ["read_study_observations"]


def read_study_observations(config: CalibrationConfig) -> Observations:
    """Return the observations, with each target spelled as in the config."""
    targets = list(config.targets.values())
    observations = read_observations(config.path).normalize_targets(targets)
    for name in observations.target_names:
        if name not in targets:
            raise InputError(
                f"In {config.path}: {make_unknown_name_error('target', name, targets)}"
            )
    return observations
