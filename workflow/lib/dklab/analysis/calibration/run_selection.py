"""The next runs of a calibration: those that most reduce the surrogates' error in the posterior."""

import numpy as np

from dklab.analysis.calibration.posterior import Posterior
from dklab.analysis.run_history import match_rows

__all__ = ["draw_posterior_rows", "select_posterior_rows"]

MIN_PARTICLE_COUNT = 1000
POSTERIOR_ROW_COUNT, PRIOR_ROW_COUNT = 500, 200
# An early surrogate can be confidently wrong, so the runs cover a wider region than the posterior.
VARIANCE_FACTOR = 4


def draw_posterior_rows(posterior: Posterior, count: int) -> np.ndarray:
    particles = posterior.draw_particles(max(count, MIN_PARTICLE_COUNT))
    return posterior.prior.to_rows(posterior.shuffle_particles(particles)[:count])


def select_posterior_rows(posterior: Posterior, count: int) -> np.ndarray:
    """Select `count` new rows, greedily; fewer if a finite space has no more.

    A row's score is the variance that its run would remove at the posterior's points. Each
    factor's is relative to its total error, so a factor that is already more accurate than the
    data asks for no runs.
    """
    prior, likelihood = posterior.prior, posterior.likelihood
    posterior_rows = draw_posterior_rows(
        posterior.inflate_variances(VARIANCE_FACTOR), POSTERIOR_ROW_COUNT
    )
    prior_rows = prior.to_rows(posterior.prior_points[: PRIOR_ROW_COUNT + count])
    rows = np.vstack([posterior_rows, prior_rows])
    is_new, covariances, noise_variances = np.ones(len(rows), bool), [], []
    for emulator in likelihood.emulators:
        table = emulator.convert_rows(rows)
        if emulator.history:
            is_new &= ~match_rows(table.matrix, emulator.history.observed_rows)
        for model in emulator.expansion.models:
            _, covariance, noise_variance = model.joint(table)
            covariances.append(covariance)
            noise_variances.append(noise_variance + 1e-10 * covariance.diagonal().max() + 1e-300)
    factors = list(zip(covariances, noise_variances, likelihood.factor_precisions, strict=True))
    success_probabilities, indices = 1 - prior.predict_risk(rows), list[int]()
    while len(indices) < count and is_new.any():
        scores = np.zeros(len(rows))
        for covariance, noise_variance, precision in factors:
            variances = covariance.diagonal().clip(0) + noise_variance
            weights = precision / (1 + precision * variances[:POSTERIOR_ROW_COUNT])
            scores += weights @ covariance[:POSTERIOR_ROW_COUNT] ** 2 / variances
        if is_new[:POSTERIOR_ROW_COUNT].any():  # the prior's rows are for when none is left
            scores[POSTERIOR_ROW_COUNT:] = 0
        indices.append(index := int(np.where(is_new, scores * success_probabilities, -1).argmax()))
        is_new &= ~match_rows(rows, rows[[index]])
        for covariance, noise_variance, _ in factors:
            variance = max(covariance[index, index], 0) + noise_variance[index]
            covariance -= np.outer(covariance[index], covariance[index] / variance)
    return rows[indices]
