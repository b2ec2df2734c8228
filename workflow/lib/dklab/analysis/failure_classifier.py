"""Where runs fail: a probit GP classifier, fitted by expectation propagation (EP).

The equations are those of Rasmussen and Williams (2006), sections 3.6 and 5.5.2. A solver's
failures are usually separable, and there Laplace's approximation is far too uncertain.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtr

from dklab.simulation.input_space import Input
from dklab.utils.threads import limit_blas_threads

__all__ = ["FailureClassifier"]

MAX_SEARCH_ROW_COUNT, MAX_ROW_COUNT = 200, 800
CHUNK_ROW_COUNT = 2048
PRIOR_SIGNAL_STD, LOG_PRIOR_STD = 5.0, 1.5
DAMPING = 0.6
RISK_MARGIN = 0.05  # the probability of failure that a chosen run may add to the background's


class _Posterior(NamedTuple):
    """The latent mean is `k @ weights`, and the variance `k(x, x) - k @ precision @ k`."""

    weights: np.ndarray
    precision: np.ndarray
    log_evidence: float


@dataclass(frozen=True)
class FailureClassifier:
    """The probability that a run fails.

    Attributes
    ----------
    log_parameters : the log of each input's length scale in the unit cube, and of the signal's sd
    sites : (2, rows) the precisions and precision-weighted means that EP gives `rows`
    """

    inputs: tuple[Input, ...]
    rows: np.ndarray
    is_failed: np.ndarray
    log_parameters: np.ndarray
    sites: np.ndarray

    @classmethod
    def fit(cls, inputs: Sequence[Input], rows: np.ndarray, is_failed: np.ndarray) -> Self:
        # In this order, a subset over-represents the rarer outcome.
        rng = np.random.default_rng(0)
        ranks = np.empty(len(rows))
        for mask in (is_failed, ~is_failed):
            ranks[mask] = rng.permutation(mask.sum()) / np.sqrt(max(mask.sum(), 1))
        order = np.argsort(ranks, kind="stable")[:MAX_ROW_COUNT]
        rows, signs = rows[order], np.where(is_failed[order], 1.0, -1.0)
        with limit_blas_threads():
            subset = slice(MAX_SEARCH_ROW_COUNT)
            log_parameters = _maximize_evidence(inputs, rows[subset], signs[subset])
            features = np.hstack(_encode_rows(inputs, rows, log_parameters))
            sites = np.zeros((2, len(rows)))
            _run_ep(_compute_kernel(features, features, log_parameters)[0], signs, sites)
        return cls(tuple(inputs), rows, signs > 0, log_parameters, sites)

    def predict_probability(self, rows: np.ndarray) -> np.ndarray:
        features, weights, precision = self._solution
        prior_variance, probabilities = 1 + np.exp(2 * self.log_parameters[-1]), []
        for chunk in np.array_split(rows, len(rows) // CHUNK_ROW_COUNT + 1):
            chunk_features = np.hstack(_encode_rows(self.inputs, chunk, self.log_parameters))
            cross = _compute_kernel(chunk_features, features, self.log_parameters)[0]
            variance = prior_variance - np.einsum("ij,ij->i", cross @ precision, cross)
            probabilities.append(ndtr(cross @ weights / np.sqrt(1 + variance)))
        return np.concatenate(probabilities)

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features of `rows`, and the weights and precision of `_Posterior`."""
        features = np.hstack(_encode_rows(self.inputs, self.rows, self.log_parameters))
        covariance = _compute_kernel(features, features, self.log_parameters)[0]
        return features, *_solve_sites(covariance, self.sites)

    def compute_max_risk(self) -> float:
        """The highest probability at which to choose a run. It allows for random failures."""
        background = np.median(self.predict_probability(self.rows[~self.is_failed]))
        return float(RISK_MARGIN + background + min(background, 1 - background) / 4)

    def to_state_dict(self) -> dict[str, Any]:
        return asdict(self) | {"inputs": list(map(asdict, self.inputs))}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        return cls(**{**state, "inputs": tuple(map(Input.from_state_dict, state["inputs"]))})


def _encode_rows(
    inputs: Sequence[Input], rows: np.ndarray, log_parameters: np.ndarray
) -> list[np.ndarray]:
    """Return each input's features, (rows, 1) or (rows, categories), in length scales."""
    features = [
        (values[:, None] == np.arange(len(each.values))) / 2
        if each.values
        else np.nan_to_num(each.scale_to_unit(values), nan=0.5).clip(-10, 10)[:, None]
        for each, values in zip(inputs, rows.T, strict=True)
    ]
    return list(map(np.divide, features, np.exp(log_parameters[:-1]), strict=True))


def _compute_kernel(
    first: np.ndarray, second: np.ndarray, log_parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a Matérn 5/2 kernel plus 1, and -2 times its derivative in the squared distance."""
    distance = np.sqrt(5) * cdist(first, second)
    decay = np.exp(2 * log_parameters[-1] - distance)
    return 1 + (1 + distance + distance**2 / 3) * decay, 5 / 3 * (1 + distance) * decay


def _maximize_evidence(inputs: Sequence[Input], rows: np.ndarray, signs: np.ndarray) -> np.ndarray:
    prior_mean = np.log([*[np.sqrt(len(inputs)) / 2] * len(inputs), PRIOR_SIGNAL_STD])
    sites = np.zeros((2, len(rows)))

    def compute_loss(log_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        parts = _encode_rows(inputs, rows, log_parameters)
        covariance, slope = _compute_kernel(np.hstack(parts), np.hstack(parts), log_parameters)
        weights, precision, log_evidence = _run_ep(covariance, signs, sites)
        outer = (np.outer(weights, weights) - precision) / 2
        gradient = [np.sum(outer * slope * cdist(part, part, "sqeuclidean")) for part in parts]
        gradient.append(2 * np.sum(outer * (covariance - 1)))
        scores = (log_parameters - prior_mean) / LOG_PRIOR_STD
        return scores @ scores / 2 - log_evidence, scores / LOG_PRIOR_STD - gradient

    bounds = np.column_stack([prior_mean - 4, prior_mean + 4])
    options = {"maxfun": 30, "ftol": 1e-4}
    return minimize(compute_loss, prior_mean, jac=True, bounds=bounds, options=options).x


def _factorize_sites(covariance: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    roots = np.sqrt(sites[0])
    return roots, cholesky(np.eye(len(roots)) + np.outer(roots, roots) * covariance, lower=True)


def _solve_sites(covariance: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    roots, factor = _factorize_sites(covariance, sites)
    precision = roots[:, None] * cho_solve((factor, True), np.diag(roots))
    return sites[1] - precision @ (covariance @ sites[1]), precision


def _run_ep(covariance: np.ndarray, signs: np.ndarray, sites: np.ndarray) -> _Posterior:
    """Update all `sites` at once and in place, until the evidence converges."""
    log_evidence, (tau, nu) = np.inf, sites
    for _ in range(60):
        roots, factor = _factorize_sites(covariance, sites)
        solved = solve_triangular(factor, roots[:, None] * covariance, lower=True)
        variance = covariance.diagonal() - np.einsum("ij,ij->j", solved, solved)
        mean = covariance @ nu - solved.T @ (solved @ nu)
        cavity_variance = 1 / (1 / variance - tau)
        cavity_mean = cavity_variance * (mean / variance - nu)
        scale = np.sqrt(1 + cavity_variance)
        z = signs * cavity_mean / scale
        inflation = 1 + tau * cavity_variance
        terms = (tau * cavity_mean - 2 * nu) * cavity_mean - nu**2 * cavity_variance
        terms = log_ndtr(z) + (terms / inflation + np.log(inflation) + nu * mean) / 2
        previous, log_evidence = log_evidence, np.sum(terms - np.log(factor.diagonal()))

        ratio = np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        curvature = ratio * (z + ratio) / scale**2
        updated = np.array([curvature, signs * ratio / scale + cavity_mean * curvature])
        sites += DAMPING * (updated / (1 - curvature * cavity_variance) - sites)
        if abs(log_evidence - previous) < 1e-4:
            break
    return _Posterior(*_solve_sites(covariance, sites), log_evidence)
