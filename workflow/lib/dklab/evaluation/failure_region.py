"""A simulator's failed runs, summarized by a rule that a person can read."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
lazy from sklearn.tree import DecisionTreeClassifier

from dklab.data.dataset import Column
from dklab.evaluation.summary_records import FailureRegion
from dklab.simulation.runs import Run
from dklab.simulation.spec import SimulatorSpec
from dklab.simulation.tables import list_errors
from dklab.utils.formatting import format_number

__all__ = ["find_failure_region", "get_cause_key"]

MIN_RULE_RUN_COUNT = 3
MIN_EXPLAINED_FRACTION = 0.4


def get_cause_key(error: str) -> str:
    """Equal for errors that differ only in their numbers."""
    return re.sub(r"-?\d[\d.e+-]*", "", error)


def find_failure_region(
    spec: SimulatorSpec, runs: Sequence[Run], max_failure_fraction: float
) -> FailureRegion | None:
    all_errors = list_errors(runs, spec.target)
    if not (errors := list(filter(None, all_errors))):
        return None
    is_failed = np.array([error is not None for error in all_errors])
    rows, columns = spec.space.to_matrix([run.point for run in runs]), spec.space.to_columns()
    ((cause_key, _),) = Counter(map(get_cause_key, errors)).most_common(1)
    return FailureRegion(
        spec.function_name,
        columns,
        rows,
        is_failed,
        *_fit_rule(columns, rows, is_failed),
        cause=next(error for error in errors if get_cause_key(error) == cause_key),
        is_tolerated=len(errors) / len(runs) <= max_failure_fraction,
    )


def _fit_rule(
    columns: Sequence[Column], rows: np.ndarray, is_failed: np.ndarray
) -> tuple[list[int], str, np.ndarray]:
    """Return the inputs by relevance, and a small tree's leaf of failures as text and as a mask."""
    features = [
        (index, level)
        for index, column in enumerate(columns)
        for level in (range(len(column["levels"])) if "levels" in column else [None])
    ]
    values = np.column_stack(
        [rows[:, index] if level is None else rows[:, index] == level for index, level in features]
    )
    # The tree works in float32, in which distinct values may be equal; their ranks are not.
    ranks = np.column_stack([np.unique(each, return_inverse=True)[1] for each in values.T])
    model = DecisionTreeClassifier(max_depth=2, min_samples_leaf=MIN_RULE_RUN_COUNT, random_state=0)
    tree = model.fit(ranks, is_failed).tree_
    importance = np.bincount([index for index, _ in features], model.feature_importances_)
    input_indices = np.argsort(-importance, kind="stable").tolist()
    paths = model.decision_path(ranks).toarray() > 0
    excess_failures = np.where(is_failed, 1, -1) @ paths
    is_covered = paths[:, node := excess_failures.argmax()]
    is_informative = node > 0 and excess_failures[node] > 0
    if not is_informative or is_covered[is_failed].mean() < MIN_EXPLAINED_FRACTION:
        return input_indices, "", np.zeros(len(rows), bool)

    conditions, row_index = {}, is_covered.argmax()
    for ancestor in np.flatnonzero(paths[row_index, :node]):
        feature, split_rank = tree.feature[ancestor], tree.threshold[ancestor]
        (index, level), is_above = features[feature], ranks[:, feature] > split_rank
        column, is_upper = columns[index], is_above[row_index]
        if level is not None:
            if len(column["levels"]) == 2 and not is_upper:
                level, is_upper = 1 - level, True
            text = f"{'is' if is_upper else 'is not'} {column['levels'][level]}"
        else:
            covered_values = values[is_covered, feature]
            bound = covered_values.min() if is_upper else covered_values.max()
            number = f"{bound:.0f}" if "type" in column else format_number(bound, 4)
            text = f"{'≥' if is_upper else '≤'} {number}"
        conditions[feature, is_upper] = f"{column['name']} {text}"
    return input_indices, " and ".join(conditions.values()), is_covered
