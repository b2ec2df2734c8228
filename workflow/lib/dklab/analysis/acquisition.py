"""Where to run a simulator next: a batch chosen greedily under the model's joint posterior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from dklab.analysis.compositions import Composition, project_rows
from dklab.analysis.run_history import RunHistory, match_rows
from dklab.data.dataset import Column, is_declared
from dklab.io.columns import ConvertedTable
from dklab.simulation.active_config import Goal
from dklab.simulation.designs import Design
from dklab.simulation.input_space import InputSpace
from dklab.utils.errors import InputError

__all__ = ["Goal", "PointSelector", "Selection", "check_batch_size", "check_joint_posterior"]

CANDIDATE_COUNT = 2048
ELITE_COUNT = 8  # the best candidates, around which an optimization samples more
REFINEMENT_COUNT = 4
MAX_BATCH_SIZE = 500
# As fractions of an input's range:
MIN_SEPARATION = 0.02  # within an optimization's batch
CONFIRMATION_STEP = 0.01  # from an outlier that would be the optimum
MAX_NOISE_FREE_RATIO = 0.1  # of the noise's sd to the function's


class Selection(NamedTuple):
    """The chosen rows, with the mean and sd of a new observation at each.

    `acquisition` is each row's expected improvement or, for the goal "error", its reduction of
    the average variance, given the rows before it.
    """

    rows: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    acquisition: np.ndarray


@dataclass(frozen=True)
class PointSelector:
    """Chooses rows of `space` for a model of `columns`.

    Attributes
    ----------
    is_supported : from the model's matrix to whether it can evaluate each row
    compositions : groups of inputs whose sum every row must keep
    """

    model: Any
    columns: list[Column]
    space: InputSpace
    history: RunHistory
    goal: Goal
    is_supported: Callable[[np.ndarray], np.ndarray] = lambda rows: np.ones(len(rows), bool)
    compositions: Sequence[Composition] = ()

    def select_rows(self, count: int, seed: int, pending: np.ndarray | None = None) -> Selection:
        """Select `count` rows; fewer if a noise-free problem has no more to observe.

        The covariance is conditioned on each pending or selected row, which lowers the acquisition
        value of its neighbors and so keeps the batch diverse.
        """
        pending = self.history.observed_rows[:0] if pending is None else pending
        check_batch_size(count)
        if len(pending) > MAX_BATCH_SIZE:
            raise InputError(f"{len(pending):,} runs are pending; the limit is {MAX_BATCH_SIZE}.")
        rng, is_optimizing = np.random.default_rng(seed), self.goal != "error"
        if self.compositions:  # constraints apply to the projected rows
            rows = Design("sobol", seed).make_rows(InputSpace(self.space.inputs), CANDIDATE_COUNT)
            rows = np.unique(project_rows(self.compositions, self.space, rows), axis=0)
        else:
            rows = Design("sobol", seed).make_rows(self.space, CANDIDATE_COUNT)
        rows = self._remove_risky_rows(rows, min_count=count + len(pending))
        if not len(rows):
            return Selection(rows, *np.zeros((3, 0)))
        required, incumbent = rows[:0], np.nan
        if is_optimizing:
            incumbent = self._compute_incumbent(rows)
            rows = self._refine_candidates(rows, incumbent, count, rng)
            required = self._sample_near_discarded_optimum(pending, rng)
        fixed_rows = np.vstack([pending, required])
        rows = np.vstack([fixed_rows, rows[~match_rows(rows, fixed_rows)]])

        mean, covariance, noise_variance = self._predict_joint(rows)
        std, objective = np.sqrt(covariance.diagonal() + noise_variance), self._sign * mean
        unit_points = self.space.scale_to_unit(rows)
        min_variance = 1e-12 * covariance.diagonal().max() + np.finfo(float).tiny
        allows_repeats = not self._is_noise_free(noise_variance)
        # Only the rows of the lowest rank compete: 0 is new, 1 near a selected row, 2 a repeat.
        ranks = 2 * match_rows(rows, self.history.observed_rows)
        indices, values = [], []
        for position in range(len(pending) + count):
            variance = covariance.diagonal().clip(min_variance)
            total_variance = variance + noise_variance
            if is_optimizing:
                update_std = variance / np.sqrt(total_variance)
                scores = compute_log_expected_improvement(objective - incumbent, update_std)
            else:
                scores = np.einsum("ij,ij->i", covariance, covariance) / total_variance / len(rows)
            if (index := position) >= len(fixed_rows):
                if not len(eligible := np.flatnonzero(ranks < (3 if allows_repeats else 2))):
                    break
                eligible = eligible[ranks[eligible] == ranks[eligible].min()]
                index = eligible[scores[eligible].argmax()]
            if position >= len(pending):
                indices.append(index)
                values.append(np.exp(scores[index]) if is_optimizing else scores[index])
            if is_optimizing:  # a confident model would otherwise repeat its optimum
                is_near = np.abs(unit_points - unit_points[index]).max(1) < MIN_SEPARATION
                ranks = np.maximum(ranks, is_near)
                incumbent = (
                    max(incumbent, objective[index]) if position >= len(pending) else incumbent
                )
            ranks[index] = 2
            ranks[: len(pending)] = 3
            update = covariance[index] / np.sqrt(total_variance[index])
            covariance -= np.outer(update, update)
        return Selection(rows[indices], mean[indices], std[indices], np.array(values))

    @property
    def _sign(self) -> int:
        return -1 if self.goal == "minimize" else 1

    @cached_property
    def _max_risk(self) -> float:
        return self.history.classifier.compute_max_risk() if self.history.classifier else 1

    @cached_property
    def _observed_rows(self) -> np.ndarray:
        """Those in the space, the best first."""
        order = np.argsort(-self._sign * self.history.targets, kind="stable")
        rows = self.history.observed_rows[order[~np.isin(order, self.history.outlier_indices)]]
        return rows[self.space.contains_rows(rows)][:CANDIDATE_COUNT]

    def _convert_rows(self, rows: np.ndarray) -> ConvertedTable:
        return ConvertedTable(self.space.decode_missing_levels(rows), self.columns)

    def _predict_joint(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.model.joint(self._convert_rows(rows))

    def _predict_objective(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the signed mean, and the sd of the change that a run would make to it."""
        prediction = self.model.predict_distribution(self._convert_rows(rows))
        update_std = prediction.latent_std**2 / prediction.std
        return self._sign * prediction.mean, np.fmax(update_std, 1e-9 * prediction.std.max())

    def _is_noise_free(self, noise_variance: np.ndarray) -> bool:
        """A simulator's point is run only once, whatever its noise."""
        targets = self.history.targets
        max_variance = MAX_NOISE_FREE_RATIO**2 * targets.var() if len(targets) else 0
        return is_declared(self.columns) or bool(np.median(noise_variance) <= max_variance)

    def _remove_risky_rows(self, rows: np.ndarray, min_count: int = 0) -> np.ndarray:
        """Keep the rows that are unlikely to fail, and at least the safest `min_count` new ones."""
        is_supported = self.is_supported(self.space.decode_missing_levels(rows))
        rows = rows[is_supported & ~match_rows(rows, self.history.failed_rows)]
        if self.history.classifier is None:
            return rows
        risks = self.history.classifier.predict_probability(self.space.decode_missing_levels(rows))
        new_risks = np.sort(risks[~match_rows(rows, self.history.observed_rows)])
        return rows[risks <= new_risks[:min_count].max(initial=self._max_risk)]

    def _compute_incumbent(self, rows: np.ndarray) -> float:
        """The best mean at an observed row or, if the space has none, at a candidate."""
        reference_rows = self._observed_rows if len(self._observed_rows) else rows
        return self._predict_objective(reference_rows)[0].max()

    def _refine_candidates(
        self, rows: np.ndarray, incumbent: float, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the best space-filling rows, and the best of a random search around them.

        An optimum needs a finer resolution than a space-filling set has, and may lie on a boundary.
        """

        def compute_scores(rows: np.ndarray) -> np.ndarray:
            objective, update_std = self._predict_objective(rows)
            return compute_log_expected_improvement(objective - incumbent, update_std)

        scores, kept_count = compute_scores(rows), max(CANDIDATE_COUNT // 8, 2 * count)
        is_observed = match_rows(rows, self.history.observed_rows)
        kept_rows = [rows[np.lexsort([-scores, is_observed])[:kept_count]]]
        for _ in range(REFINEMENT_COUNT):
            elites = np.vstack([self._select_elites(rows, scores), self._observed_rows[:2]])
            centers = self.space.scale_to_unit(rng.choice(elites, CANDIDATE_COUNT // 4))
            steps = rng.normal(size=centers.shape) * 10 ** rng.uniform(-3, -0.5, (len(centers), 1))
            steps *= rng.random(steps.shape) < rng.uniform(0.3, 1.5, (len(centers), 1))
            local_rows = self.space.scale_from_unit((centers + steps).clip(0, 1))
            local_rows = self._remove_risky_rows(
                project_rows(self.compositions, self.space, local_rows)
            )
            if len(local_rows):
                rows = np.vstack([rows, local_rows])
                scores = np.hstack([scores, local_scores := compute_scores(local_rows)])
                kept_rows.append(local_rows[np.argsort(-local_scores)[: CANDIDATE_COUNT // 32]])
        return np.unique(np.vstack([*kept_rows, self._select_elites(rows, scores)]), axis=0)

    def _select_elites(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The best row of each of several neighborhoods."""
        unit_points, scores, indices = self.space.scale_to_unit(rows), scores.copy(), []
        for _ in range(ELITE_COUNT):
            indices.append(index := scores.argmax())
            scores[np.abs(unit_points - unit_points[index]).max(1) < 5 * MIN_SEPARATION] = -np.inf
        return rows[indices]

    def _sample_near_discarded_optimum(
        self, pending: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return two rows beside the best observation if the model left that out as an outlier.

        It may be a narrow peak, which the next fit keeps if its neighbors confirm it.
        """
        history, space = self.history, self.space
        if not len(history.outlier_indices):
            return history.observed_rows[:0]
        index = np.argmax(self._sign * history.targets)
        best_row = history.observed_rows[[index]]
        if index not in history.outlier_indices or not space.contains_rows(best_row)[0]:
            return best_row[:0]
        center = space.scale_to_unit(best_row)
        other_rows = np.vstack([history.inlier_rows, history.failed_rows, pending])
        distances = np.abs(space.scale_to_unit(other_rows) - center).max(1)
        if (distances <= CONFIRMATION_STEP).any():  # refuted, or being checked
            return best_row[:0]
        steps = rng.uniform(-CONFIRMATION_STEP, CONFIRMATION_STEP, (32, center.size))
        rows = np.unique(space.scale_from_unit((center + steps).clip(0, 1)), axis=0)
        rows = rng.permutation(rows[~match_rows(rows, other_rows)])
        rows = project_rows(self.compositions, space, rows)
        return rows[~match_rows(rows, history.observed_rows)][:2]


def check_batch_size(count: int) -> None:
    if not 1 <= count <= MAX_BATCH_SIZE:
        raise InputError(f"The count must be from 1 to {MAX_BATCH_SIZE}, not {count}.")


def check_joint_posterior(estimator: Any) -> None:
    if not hasattr(getattr(estimator, "estimator", None) or estimator, "joint"):
        raise InputError(
            "Boosted trees have no posterior covariance, so they cannot suggest runs. Fit a GP "
            "with `dklab fit`, or compare again with --models gp projection_gp deep_kernel."
        )


def compute_log_expected_improvement(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Compute log E[max(f, 0)] for f ~ N(mean, std^2)."""
    z = mean / std
    clipped_z = z.clip(-5)
    density = np.exp(-clipped_z * clipped_z / 2) / np.sqrt(2 * np.pi)
    exact = np.log(clipped_z * ndtr(clipped_z) + density)
    asymptotic = log_ndtr(z) - np.log(-z.clip(max=-5))
    return np.log(std) + np.where(z > -5, exact, asymptotic)
