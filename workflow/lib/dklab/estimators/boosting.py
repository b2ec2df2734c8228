"""Gradient-boosted trees: the usual first choice for a table, and a reference for any GP."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import HistGradientBoostingRegressor

from dklab.data.splits import make_validation_splits
from dklab.estimators.base import Regressor
from dklab.estimators.prediction import Prediction
from dklab.estimators.residual_intervals import fit_scale_mixture
from dklab.estimators.stacking import ValidationPredictions, find_coverage_stretch
from dklab.estimators.training_rows import TrainingRows
from dklab.estimators.validation import count_independent_units
from dklab.preprocessing.standardizer import Standardizer

__all__ = ["BoostingRegressor"]

MAX_TREE_COUNT = 400
MAX_DEPTH = 8
MIN_VALIDATION_ROW_COUNT, MAX_VALIDATION_ROW_COUNT = 250, 5000


class BoostingRegressor(Regressor):
    """Scikit-learn's histogram boosting. Validation rows choose its size and give its intervals.

    The predictive distribution is a scale mixture fitted to the validation residuals. Trees are
    constant outside the training ranges, so it widens there as if the target kept its trend. They
    do not separate noise from uncertainty, so `latent_std` is NaN.
    """

    def __init__(self, *, random_state: Any = 0) -> None:
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """The arguments are those of `GPRegressor.fit`."""
        return self._fit_all_targets(X, y, groups, times, sample_weight)

    def _fit_target(self, rows: TrainingRows, seed: int) -> str:
        self.y_scaling_ = Standardizer.fit(rows.y)
        X, y, weights = rows.X, self.y_scaling_.transform(rows.y), rows.relative_weights

        def fit_trees(indices: Any, tree_count: int) -> HistGradientBoostingRegressor:
            return HistGradientBoostingRegressor(
                max_iter=tree_count,
                max_depth=MAX_DEPTH,
                max_leaf_nodes=int(np.clip(len(y) ** 0.5 / 2, 4, 128)),
                min_samples_leaf=int(np.clip(len(y) // 50, 2, 10)),
                max_features=0.5,
                early_stopping=False,
                random_state=seed,
            ).fit(X[indices], y[indices], None if weights is None else weights[indices])

        labels = rows.groups if rows.times is None else rows.times
        row_ids, folds = np.arange(len(y)), []
        residuals, unit_count = np.empty((MAX_TREE_COUNT, 0)), np.inf
        splits = make_validation_splits(row_ids[:, None], row_ids, seed, rows.groups, rows.times)
        for train, validation in reversed(splits):
            folds.append(validation := validation[:MAX_VALIDATION_ROW_COUNT])
            stages = np.array(list(fit_trees(train, MAX_TREE_COUNT).staged_predict(X[validation])))
            scale = 1 if weights is None else np.sqrt(weights[validation])
            residuals = np.hstack([residuals, (y[validation] - stages) * scale])
            if labels is not None:
                unit_count = count_independent_units(labels, folds, rows.times is not None)
            if min(residuals.shape[1], unit_count) >= MIN_VALIDATION_ROW_COUNT:
                break
        best = int(np.square(residuals).mean(1).argmin())
        booster = fit_trees(slice(None), best + 1)
        self.trees_ = export_trees(booster)
        validation_y, support = y[np.hstack(folds)], self._standardize_support()
        means = validation_y - residuals[best]
        factors = np.sqrt(support.compute_noise_factors(means)) + 0 * means
        self.weights_, self.stds_ = fit_scale_mixture(residuals[best] / factors)
        members = ValidationPredictions(
            self.weights_,
            np.tile(means, (len(self.stds_), 1)),
            np.outer(self.stds_, factors),
            np.full(len(self.stds_), -np.inf),
        )
        self.stds_ *= find_coverage_stretch(members, 0, support, validation_y, unit_count)
        self.input_bounds_ = np.array([X.min(0), X.max(0)])
        self.trend_gradients_ = _compute_importance(booster) ** 0.5 / Standardizer.fit(X).spread
        return f"{best + 1} trees"

    def _predict_mean(self, X: np.ndarray) -> np.ndarray:
        total = predict_trees(self.trees_, X)
        return self.y_scaling_.center + self.y_scaling_.spread * total

    def _predict_distribution(self, X: np.ndarray) -> Prediction:
        excess = np.abs(X - X.clip(*self.input_bounds_)).clip(max=1e150) @ self.trend_gradients_
        mean = self._predict_mean(X)
        stds = self.stds_[:, None] * np.sqrt(self.target_support_.compute_noise_factors(mean))
        stds = np.hypot(stds, excess) * self.y_scaling_.spread
        means = np.broadcast_to(mean, stds.shape)
        prediction = Prediction(self.weights_, means, stds, np.full(len(X), np.nan))
        return self.target_support_.constrain_prediction(prediction)

    def _get_target_state(self) -> Mapping[str, Any]:
        return {
            "trees_": self.trees_,
            "weights_": self.weights_,
            "stds_": self.stds_,
            "scaling_": self.y_scaling_.to_state_list(),
            "input_bounds": self.input_bounds_,
            "trend_gradients": self.trend_gradients_,
        }

    def _set_target_state(self, state: Mapping[str, Any]) -> None:
        self.trees_, self.weights_, self.stds_ = state["trees_"], state["weights_"], state["stds_"]
        self.y_scaling_ = Standardizer.from_state_list(state["scaling_"])
        self.input_bounds_, self.trend_gradients_ = state["input_bounds"], state["trend_gradients"]


def export_trees(booster: HistGradientBoostingRegressor) -> dict[str, Any]:
    """Return the trees as arrays, so that a saved model depends on no version of scikit-learn."""
    trees = [predictors[0].nodes for predictors in booster._predictors]
    sizes = [len(tree) for tree in trees]
    nodes, roots = np.concatenate(trees), np.cumsum([0, *sizes[:-1]])
    children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
    leaves = np.flatnonzero(nodes["is_leaf"])
    children[leaves] = leaves[:, None]
    return {
        "baseline": booster._baseline_prediction.item(),
        "depth": int(nodes["depth"].max()),
        "roots": roots,
        "children": children.ravel(),
        "feature": nodes["feature_idx"].astype(np.int64),
        "threshold": nodes["num_threshold"].copy(),
        "value": nodes["value"].copy(),
    }


def predict_trees(trees: Mapping[str, Any], X: np.ndarray) -> np.ndarray:
    """Walk all rows down all trees together. A leaf is its own child."""
    cells, nodes = np.ascontiguousarray(X).ravel(), np.tile(trees["roots"], (len(X), 1))
    starts = np.arange(len(X))[:, None] * X.shape[1]
    for _ in range(trees["depth"]):
        values = cells.take(starts + trees["feature"].take(nodes))
        nodes = trees["children"].take(2 * nodes + (values > trees["threshold"].take(nodes)))
    return trees["baseline"] + trees["value"].take(nodes).sum(1)


def _compute_importance(booster: HistGradientBoostingRegressor) -> np.ndarray:
    """Return each input's share of the gain of all splits."""
    nodes = np.concatenate([predictors[0].nodes for predictors in booster._predictors])
    splits = nodes[nodes["is_leaf"] == 0]
    gains = np.bincount(splits["feature_idx"], splits["gain"], booster.n_features_in_)
    return gains / (gains.sum() or 1)
