"""`compute_sobol_indices`: from a model to tables of indices."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dklab.analysis.sensitivity.distributions import make_input_distribution
from dklab.analysis.sensitivity.estimation import VarianceEstimator
from dklab.analysis.sensitivity.main_effects import list_main_effects
from dklab.analysis.sensitivity.records import SOBOL, SobolIndices, TableColumns
from dklab.analysis.sensitivity.surrogate import Surrogate
from dklab.utils.errors import check_seed

__all__ = ["compute_sobol_indices"]

MAX_PAIRED_INPUT_COUNT = 10
MAX_PREDICTION_COUNT = 2**17
MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 2**9, 2**13


def compute_sobol_indices(
    model: Any,
    X: Any = None,
    *,
    bounds: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
) -> SobolIndices:
    """Divide the variance of a model's output among its inputs.

    The inputs vary over a simulator's declared space, or else as in the training rows. If they are
    dependent, the indices are those of Kucherenko, Tarantola and Annoni (2012).

    Parameters
    ----------
    model : a fitted dklab estimator, or a model from `dklab.load`
    X : table or array, optional
        Rows that give the input distribution instead.
    bounds : by input name, optional
        (low, high) of inputs that are to be uniform. It makes a table's inputs independent.
    seed : of the Monte Carlo sample
    """
    check_seed(seed)
    surrogate, rng = Surrogate.from_model(model), np.random.default_rng(seed)
    names = [column["name"] for column in surrogate.columns]
    rows = None if X is None else surrogate.models[0].converter_.to_matrix(X)
    size = _select_sample_size(len(names), len(surrogate.models))
    distribution = make_input_distribution(surrogate, rows, bounds or {}, size, rng)
    estimator, basis = VarianceEstimator(surrogate, distribution.sample, rng), surrogate.basis

    first_orders = list(map(estimator.estimate_first_order, range(len(names))))
    total_orders = list(map(estimator.estimate_total_order, range(len(names))))
    # The first output is the whole array, whose variance is the sum of its positions' variances.
    weights = np.concatenate([[basis @ basis.T], np.einsum("kt,lt->tkl", basis, basis)])
    order = np.argsort([-np.vdot(each.value, weights[0]) for each in total_orders], kind="stable")
    pairs = list(combinations(order[:MAX_PAIRED_INPUT_COUNT].tolist(), 2))
    second_orders = [estimator.estimate_second_order(*pair) for pair in pairs]

    first, total = (
        estimator.compute_shares(parts, weights).clip(0, 1)
        for parts in (first_orders, total_orders)
    )
    second = estimator.compute_shares(second_orders, weights[:1])[..., 0]
    # Dependent inputs that are redundant have a negative second-order index.
    second = second.clip(0 if distribution.measure == SOBOL else -1, 1)
    if distribution.measure == SOBOL:  # only Monte Carlo error can exceed these bounds
        first = np.minimum(first, total)
        second = np.minimum(second, total[:, [index for _, index in pairs], 0])

    index_columns = [
        "input",
        *_list_interval_columns("first_order"),
        *_list_interval_columns("total_order"),
    ]
    shares = np.concatenate([first, total]).T.tolist()  # (outputs, inputs, 6)
    stds = np.sqrt(np.tensordot(weights, estimator.variance.value).clip(0))
    tables = {
        "indices": _make_columns(
            index_columns, ((name, *row) for name, row in zip(names, shares[0], strict=True))
        ),
        "pairs": _make_columns(
            ["input", "other_input", *_list_interval_columns("second_order")],
            (
                (*(names[each] for each in sorted(pairs[index])), *second[:, index])
                for index in np.argsort(-second[0], kind="stable")
            ),
        ),
        "main_effects": _make_columns(
            ["input", "value", *_list_interval_columns("mean"), "fraction"],
            (
                (name, *point)
                for index, name in enumerate(names)
                for point in list_main_effects(estimator, index, first_orders[index])
            ),
        ),
        "path": _make_columns(
            ["position", *index_columns, "std"],
            (
                (position, name, *row, stds[position + 1])
                for position in range(basis.shape[1] if basis.shape[1] > 1 else 0)
                for name, row in zip(names, shares[position + 1], strict=True)
            ),
        ),
    }
    description = distribution.description
    if bounds:
        ranges = (f"{name} from {low} to {high}" for name, (low, high) in bounds.items())
        description += f" The given ranges are {', '.join(ranges)}."
    return SobolIndices(distribution.measure, description, tables)


def _select_sample_size(input_count: int, model_count: int) -> int:
    """Return the largest power of 2 that keeps the number of predictions in its budget."""
    paired_count = min(input_count, MAX_PAIRED_INPUT_COUNT)
    redraw_count = 2 + 2 * input_count + paired_count * (paired_count - 1) // 2
    # An array's later coefficients have cheap models.
    size = np.clip(
        MAX_PREDICTION_COUNT / redraw_count / model_count**0.5, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE
    )
    return 2 ** int(np.log2(size))


def _list_interval_columns(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


def _make_columns(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> TableColumns:
    rows = list(rows)
    return {name: [row[index] for row in rows] for index, name in enumerate(names)}
