"""The likelihood of the observed values, with the surrogates' errors integrated out.

At inputs x the observed vector is normal, with mean `center + mean(x) @ loadings` and covariance
`S + loadings.T @ diag(variance(x)) @ loadings`. S holds the observation errors and the paths'
truncation errors. It does not depend on x, so the data are whitened and projected once, and a row
costs the same for a path of any length.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from dklab.analysis.calibration.emulator import Emulator
from dklab.analysis.calibration.observations import Observations
from dklab.utils.errors import InputError

__all__ = ["FactorMoments", "Likelihood"]

# The held-out truncation errors are too few to span those of a new run.
INDEPENDENT_TRUNCATION_SHARE = 0.1
# Surrogates of the same runs err together, by amounts that no model records. So their evidence is
# discounted like a cluster sample's, by a design effect of 1 + FACTOR_CORRELATION * (factors - 1).
FACTOR_CORRELATION, MAX_DESIGN_EFFECT = 0.07, 2
MIN_STD_RATIO = 1e-3  # of an observation's sd to the surrogate's least, so that S is invertible
CHUNK_CELL_COUNT = 2_000_000


class FactorMoments(NamedTuple):
    """Both have shape (rows, factors)."""

    means: np.ndarray
    variances: np.ndarray


class Likelihood:
    """`emulators` are in the order of `observations.target_names`.

    Parameters
    ----------
    probe_rows : rows at which the surrogates' errors are measured

    Attributes
    ----------
    labels : a name for each observed value
    factor_precisions : (factors,) the precision of the data about each factor, given the others
    design_effect : multiplies the surrogates' variances, and divides the log determinant
    """

    def __init__(
        self, emulators: Sequence[Emulator], observations: Observations, probe_rows: np.ndarray
    ) -> None:
        self.emulators, self.observations = emulators, observations
        self.labels, indices = _locate_values(emulators, observations)
        truncation_stds, roots = zip(
            *(each.get_truncation_loadings() for each in emulators), strict=True
        )
        self._center = np.hstack([each.expansion.center for each in emulators])[indices]
        self._loadings = block_diag(*(each.expansion.basis for each in emulators))[:, indices]
        self._truncation_stds = np.hstack(truncation_stds)[indices]
        probe_variances = self.predict_factors(probe_rows).variances
        min_variances = probe_variances.min(0) @ self._loadings**2
        self._stds = np.maximum(observations.stds, MIN_STD_RATIO * np.sqrt(min_variances))

        data = np.vstack([observations.values - self._center, self._loadings]).T
        whitened = self._whiten_columns(data, block_diag(*roots)[:, indices].T)
        basis, self._projected_loadings = np.linalg.qr(whitened[:, 1:])
        self._projected_values = basis.T @ whitened[:, 0]
        self._min_misfit = np.sum((whitened[:, 0] - basis @ self._projected_values) ** 2)
        self.factor_precisions = np.square(self._projected_loadings).sum(0)
        ratios = np.median(probe_variances, axis=0) * self.factor_precisions
        # A factor counts by the surrogate's share of its error.
        factor_count = np.clip(np.sum(ratios / (1 + ratios)), 1, len(self.labels))
        self.design_effect = min(1 + FACTOR_CORRELATION * (factor_count - 1), MAX_DESIGN_EFFECT)

    def predict_factors(self, rows: np.ndarray) -> FactorMoments:
        means, stds = np.concatenate([each.predict_factors(rows) for each in self.emulators], 2)
        return FactorMoments(means, stds**2)

    def compute_misfit(
        self, moments: FactorMoments, precision: float = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's squared Mahalanobis distance from the data, and its log likelihood
        up to a constant, with S divided by `precision`."""
        loadings = np.sqrt(precision) * self._projected_loadings
        residuals = np.sqrt(precision) * self._projected_values - moments.means @ loadings.T
        covariances = (self.design_effect * loadings * moments.variances[:, None]) @ loadings.T
        diagonals = np.einsum("ijj->ij", covariances)
        diagonals += 1 + 1e-14 * diagonals  # rounding must not outweigh the identity
        factors = np.linalg.cholesky(covariances)
        for index in range(len(loadings)):  # forward substitution, for all rows at once
            residuals[:, index] -= np.vecdot(factors[:, index, :index], residuals[:, :index])
            residuals[:, index] /= factors[:, index, index]
        misfit = np.square(residuals).sum(1)
        log_determinant = 2 * np.log(np.einsum("ijj->ij", factors)).sum(1)
        log_likelihood = -(misfit + log_determinant / self.design_effect) / 2
        return misfit + precision * self._min_misfit, log_likelihood

    def predict_values(self, moments: FactorMoments) -> tuple[np.ndarray, np.ndarray]:
        """Return the surrogates' mean and sd of each observed value, of shape (rows, values)."""
        variances = moments.variances @ self._loadings**2 + self._truncation_stds**2
        return self._center + moments.means @ self._loadings, np.sqrt(variances)

    def compute_z_scores(self, moments: FactorMoments) -> np.ndarray:
        """Return observed minus predicted, in sds of both errors together."""
        means, stds = self.predict_values(moments)
        return (self.observations.values - means) / np.hypot(stds, self._stds)

    def compute_implausibility(self, moments: FactorMoments) -> np.ndarray:
        """Return each row's largest absolute z-score."""
        chunk_count = len(moments.means) * len(self.labels) // CHUNK_CELL_COUNT + 1
        chunks = map(
            FactorMoments, *(np.array_split(each, chunk_count) for each in moments), strict=True
        )
        return np.hstack([np.abs(self.compute_z_scores(each)).max(1) for each in chunks])

    def _whiten_columns(self, columns: np.ndarray, truncation_root: np.ndarray) -> np.ndarray:
        """Multiply by an inverse square root of S, which is low-rank beside its first part."""
        share, correlation = INDEPENDENT_TRUNCATION_SHARE, self.observations.correlation
        root = np.sqrt(1 - share) * self._truncation_stds[:, None] * truncation_root
        stacked, variances = np.hstack([columns, root]), share * self._truncation_stds**2
        if correlation is None:
            stacked /= np.sqrt(self._stds**2 + variances)[:, None]
        else:
            covariance = correlation * np.outer(self._stds, self._stds) + np.diag(variances)
            stacked = solve_triangular(np.linalg.cholesky(covariance), stacked, lower=True)
        columns, root = np.hsplit(stacked, [columns.shape[1]])
        directions, singular_values, _ = np.linalg.svd(root, full_matrices=False)
        shrinkage = 1 - 1 / np.hypot(1, singular_values)
        return columns - (directions * shrinkage) @ (directions.T @ columns)


def _locate_values(
    emulators: Sequence[Emulator], observations: Observations
) -> tuple[list[str], np.ndarray]:
    """Return each observed value's label, and its index among the values of all emulators."""
    labels = np.array(observations.targets, object)
    indices, offset = observations.positions.copy(), 0
    for name, emulator in zip(observations.target_names, emulators, strict=True):
        is_selected = np.array(observations.targets) == name
        positions, length = indices[is_selected], len(emulator.expansion.center)
        if (positions < 0).all() and len(positions) == length:
            positions = np.arange(length)
        elif not emulator.is_path and (len(positions) > 1 or positions[0] > 0):
            raise InputError(
                f"Target {name!r} is one number, so it takes one observed row, with no position. "
                "Give repeated measurements as their mean and its standard error."
            )
        elif not 0 <= positions.min() <= positions.max() < length:
            raise InputError(
                f"Target {name!r} is a path of {length:,} values, and {len(positions):,} are "
                f"observed. List all in order, or give each a `position` from 0 to {length - 1}."
            )
        unique_positions, counts = np.unique_counts(positions)
        if counts.max() > 1:
            raise InputError(
                f"Position {unique_positions[counts.argmax()]} of {name!r} is observed "
                f"{counts.max()} times. Give the mean and its standard error."
            )
        if value_names := getattr(emulator.estimator, "value_names_", None):
            labels[is_selected] = np.take(value_names, positions).tolist()
        elif emulator.is_path:
            labels[is_selected] = [f"{name}[{position}]" for position in positions]
        indices[is_selected] = offset + positions
        offset += length
    return labels.tolist(), indices
