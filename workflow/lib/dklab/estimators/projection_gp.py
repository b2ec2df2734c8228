"""A GP that can also rotate its inputs."""

import torch

from dklab.estimators.baseline.ard_search import get_free_inputs, get_loss, regroup_scales
from dklab.estimators.baseline.averaging import Baseline, CandidateModel, average_candidates
from dklab.estimators.baseline.candidates import count_active_parameters
from dklab.estimators.baseline.structure_search import MAX_EXACT_ROW_COUNT, BaselineSearch
from dklab.estimators.component import DataTransform
from dklab.estimators.gp import GPRegressor
from dklab.estimators.training_problem import TrainingProblem
from dklab.gp.feature_maps.mlp import MLPFeatureMap
from dklab.gp.inference.lbfgs import MAPEstimate, find_map_estimate
from dklab.gp.model import GPModel

__all__ = ["ProjectionGPRegressor"]

DIRECTION_COUNT = 3
MAX_FITTED_ROW_COUNT = 1000
MIN_ROWS_PER_INPUT = 6


class ProjectionGPRegressor(GPRegressor):
    """One stationary kernel on a linear map: the scaled inputs, beside a few learned directions.

    If this does as well as a deep kernel, the problem was only rotated, not warped.
    """

    def _fit_baseline(self, problem: TrainingProblem, seed: int) -> Baseline:
        search = BaselineSearch(problem.data, self.kernel, "ard", problem.target_zero)
        (ard, *_), data = search.refine_estimates(MAX_FITTED_ROW_COUNT)
        theta, columns = regroup_scales(ard).theta[0], list(range(data.x.shape[1]))
        if len(data.y) < MIN_ROWS_PER_INPUT * len(columns):  # directions in all would overfit
            columns = sorted(get_free_inputs(ard)) or columns[:1]
        transform, count = DataTransform(input_columns=columns), len(columns)
        feature_map = MLPFeatureMap(
            count, latent=min(DIRECTION_COUNT, count), include_ard_inputs=True, sparsity=0.2
        )
        gp_model, data = GPModel(ard.gp_model.kernel, feature_map), transform.transform_data(data)
        generator = torch.Generator(data.x.device).manual_seed(seed)
        thetas = gp_model.build_prior(data.x).sample_initial_values(2, generator)
        # One start keeps the ARD solution; the other leaves the work to the directions.
        thetas[0, :2], thetas[0, -count:] = theta[:2], theta[2:][columns]
        thetas[1, -count:] -= 2
        starts = (MAPEstimate(gp_model, start) for start in thetas.split(1))
        best = min((find_map_estimate(start, data) for start in starts), key=get_loss)
        parameter_count = count_active_parameters(ard) + count
        candidate = CandidateModel(best, transform, parameter_count, 0, "a linear projection")
        return average_candidates([candidate], problem, MAX_EXACT_ROW_COUNT, is_calibrated=True)
