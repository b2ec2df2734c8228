"""A saved model's next runs, in the user's names, units and types."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from dklab.analysis.acquisition import Goal, PointSelector, check_joint_posterior
from dklab.analysis.compositions import find_compositions
from dklab.analysis.run_history import RunHistory
from dklab.analysis.user_inputs import make_input_space, make_input_table, restrict_space
from dklab.io.columns import ConvertedTable
from dklab.io.csv_output import append_columns
from dklab.utils.errors import InputError, check_seed, make_unknown_name_error

if TYPE_CHECKING:
    from dklab.surrogates.table_model import TableModel

__all__ = ["SCORE_NAMES", "suggest_rows"]

SCORE_NAMES = ("mean", "std", "acquisition")


def suggest_rows(
    model: TableModel,
    count: int,
    goal: Goal,
    seed: int,
    *,
    fix: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Sequence[Any]] | None = None,
    constraints: Sequence[str] = (),
    pending: Any = None,
    return_scores: bool = False,
) -> pd.DataFrame:
    """Return the rows to observe next; fewer than `count` if a noise-free problem has no more.

    Parameters
    ----------
    fix, bounds : by input name, one value or (low, high)
    constraints : inequalities that apply besides a simulator's own
    pending : a table of rows whose results are awaited
    return_scores : append each row's predicted mean and sd, and its acquisition value
    """
    check_joint_posterior(model.estimator)
    if goal not in (goals := get_args(Goal.__value__)):
        raise make_unknown_name_error("goal", goal, goals)
    if goal != "error" and model.path_length:
        raise InputError(f"The target {model.target!r} is an array, so it has no optimum.")
    check_seed(seed)
    columns, domain = model.columns, model.domain
    history = model.history or _reconstruct_history(model)
    space = make_input_space(columns, domain, history.constraints)
    space = restrict_space(space, columns, fix, bounds, constraints)
    pending_rows = None
    if pending is not None and len(pending):
        matrix = model.converter.to_matrix(pending)
        if len(unknown_cells := np.argwhere(domain.find_unknown_cells(matrix))):
            row_index, column_index = unknown_cells[0]
            raise InputError(
                f"Pending run {row_index + 1} has a missing input or an unknown category: "
                f"{space.names[column_index]!r}."
            )
        pending_rows = space.encode_missing_levels(matrix)
    compositions = find_compositions(history.inlier_rows, columns)
    history = replace(
        history,
        observed_rows=space.encode_missing_levels(history.observed_rows),
        failed_rows=space.encode_missing_levels(history.failed_rows),
    )

    def is_supported(rows: np.ndarray) -> np.ndarray:
        return ~domain.find_unknown_cells(rows).any(1)

    selector = PointSelector(
        model.estimator, columns, space, history, goal, is_supported, compositions
    )
    rows, *scores = selector.select_rows(count, seed, pending_rows)
    if not len(rows):
        sums = (
            f" {' + '.join(space.names[index] for index in each.indices)} must be {each.total:g}, "
            "as in every row of the table."
            for each in compositions
        )
        raise InputError(
            "There is nothing to suggest: every allowed point is observed, pending or failed."
            + "".join(sums)
        )
    table = make_input_table(rows, space, columns)
    named_scores = dict(zip(SCORE_NAMES, scores, strict=True))
    return append_columns(table, named_scores) if return_scores else table


def _reconstruct_history(model: TableModel) -> RunHistory:
    """An estimator that was saved alone, or in format 1, has only its domain's sample of rows."""
    space, rows = make_input_space(model.columns, model.domain), model.domain.list_reference_rows()
    targets = model.estimator.predict(ConvertedTable(rows, model.columns)) if len(rows) else []
    return RunHistory.fit(
        space, rows, np.reshape(targets, (len(rows), model.path_length or 1)).mean(1)
    )
