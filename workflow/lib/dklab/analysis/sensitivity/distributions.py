"""The input distribution that a model implies: a simulator's space, or its table's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from dklab.analysis.sensitivity.dependence import ColumnDependence
from dklab.analysis.sensitivity.marginals import (
    QuantileFunction,
    fit_empirical_marginal,
    fit_uniform_marginal,
)
from dklab.analysis.sensitivity.records import KUCHERENKO, SOBOL
from dklab.analysis.sensitivity.samples import DesignSample, InputSample, TableSample
from dklab.analysis.sensitivity.surrogate import Surrogate
from dklab.analysis.user_inputs import restrict_space
from dklab.data.dataset import is_declared
from dklab.io.column_names import find_column
from dklab.simulation.designs import Design
from dklab.simulation.input_space import Input, InputSpace
from dklab.utils.errors import InputError
from dklab.utils.formatting import format_count, format_percent

__all__ = ["InputDistribution", "make_input_distribution"]

MIN_REJECTION_ACCEPTANCE = 0.05  # below it, neighbors among feasible rows replace rejection
MIN_ROW_COUNT = 2
PILOT_SIZE = 64
MAX_TABLE_ROW_COUNT = 4096


@dataclass(frozen=True)
class InputDistribution:
    sample: InputSample
    measure: str
    description: str


def make_input_distribution(
    surrogate: Surrogate,
    rows: np.ndarray | None,
    bounds: Mapping[str, Sequence[float]],
    size: int,
    rng: np.random.Generator,
) -> InputDistribution:
    """`rows` replace the training rows. `size`, a power of 2, is the size of the sample."""
    columns = surrogate.columns
    space = InputSpace(tuple(Input.from_column(column, (0, 0), False) for column in columns))
    inputs = restrict_space(space, columns, bounds=bounds).inputs
    if rows is None and is_declared(columns):
        return _make_simulator_distribution(surrogate, inputs, size, rng)

    rows = surrogate.get_training_rows() if rows is None else rows
    if len(rows) < MIN_ROW_COUNT or np.isinf(rows).any():
        raise InputError(f"X needs at least {MIN_ROW_COUNT} rows, and no infinite value.")
    rows = _impute_unknown_cells(
        surrogate, rng.permutation(rows)[: min(size, MAX_TABLE_ROW_COUNT)], rng
    )
    source = format_count(len(rows), "row")
    if not bounds:  # which declare the inputs independent
        sample = _make_table_sample(surrogate, rows, size)
        if sample.dependence.is_significant:
            description = f"The inputs are dependent, and vary together as in {source} of the data."
            return InputDistribution(sample, KUCHERENKO, description)

    ranges = {index: inputs[index] for index in (find_column(n, space.names) for n in bounds)}
    uniform = [
        ranges[index].scale_from_unit if index in ranges else fit_uniform_marginal(values, rng)
        for index, values in enumerate(rows.T)
    ]
    quantiles = [
        marginal or fit_empirical_marginal(values)
        for marginal, values in zip(uniform, rows.T, strict=True)
    ]
    manner = "uniformly over their ranges"
    if not all(uniform):
        manner = f"each as in {source} of the data"
        if any(uniform):
            manner += f", {len(list(filter(None, uniform)))} of them uniformly over a range"
    design = DesignSample(*_draw_design(surrogate, quantiles, size, rng))
    return InputDistribution(design, SOBOL, f"The inputs vary independently, {manner}.")


def _make_simulator_distribution(
    surrogate: Surrogate, inputs: tuple[Input, ...], size: int, rng: np.random.Generator
) -> InputDistribution:
    history = surrogate.history
    space = InputSpace(inputs, history.constraints if history else ())
    classifier = history.classifier if history else None
    # Random failures have no region, however frequent they are.
    max_risk = max(0.5, classifier.compute_max_risk()) if classifier else 1

    def is_feasible(rows: np.ndarray) -> np.ndarray:
        mask = space.satisfies_constraints(rows)
        if classifier and mask.any():
            mask[mask] = classifier.predict_probability(rows[mask]) <= max_risk
        return mask

    rows, proposals = _draw_design(surrogate, [each.scale_from_unit for each in inputs], size, rng)
    manner = "uniformly over the simulator's ranges"
    if any(each.is_log for each in inputs):
        manner += " (on a log scale where one is declared)"
    if (mask := is_feasible(rows)).all():
        description = f"The inputs vary independently, {manner}."
        return InputDistribution(DesignSample(rows, proposals), SOBOL, description)

    conditions = ["the constraints hold"] * bool(space.constraints)
    conditions += ["runs are not expected to fail"] * bool(classifier)
    share = format_percent(mask.mean()) if mask.mean() >= 0.01 else "less than 1%"
    description = (
        f"The inputs vary {manner}, but only where {' and '.join(conditions)} ({share} of that "
        "space), which makes them dependent."
    )
    if mask.mean() >= MIN_REJECTION_ACCEPTANCE:
        sample = DesignSample(rows[mask], proposals, is_feasible)
        return InputDistribution(sample, KUCHERENKO, description)
    rows = Design("random", int(rng.integers(2**31))).make_rows(
        space, min(size, MAX_TABLE_ROW_COUNT)
    )
    if len(rows := rows[is_feasible(rows)]) < MIN_ROW_COUNT:
        raise InputError(
            "Runs are expected to fail almost everywhere in the inputs' ranges, or no successful "
            "run lies near them."
        )
    return InputDistribution(_make_table_sample(surrogate, rows, size), KUCHERENKO, description)


def _draw_design(
    surrogate: Surrogate, quantiles: Sequence[QuantileFunction], size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return two independent quasi-random samples of the product of the marginals.

    The first dimensions of a Sobol sequence are by far the most uniform together, so a pilot
    sample finds the inputs that are to get them.
    """

    def scale_points(points: np.ndarray) -> np.ndarray:
        return np.column_stack([f(unit) for f, unit in zip(quantiles, points.T, strict=True)])

    first, second = map(scale_points, rng.random((2, PILOT_SIZE, len(quantiles))))
    is_redrawn = np.eye(len(quantiles) + 1, len(quantiles), k=-1, dtype=bool)[:, None]
    values = surrogate.predict_coefficients(np.where(is_redrawn, second, first))
    changes = np.square(values[1:] - values[0]).sum(1) @ np.square(surrogate.basis).sum(1)
    ranks = np.argsort(np.argsort(-changes, kind="stable"))
    points = stats.qmc.Sobol(2 * len(quantiles), rng=rng).random(size)
    return scale_points(points[:, 2 * ranks]), scale_points(points[:, 2 * ranks + 1])


def _make_table_sample(surrogate: Surrogate, rows: np.ndarray, size: int) -> TableSample:
    is_category = [column["kind"] == "category" for column in surrogate.columns]
    return TableSample.from_rows(rows, is_category, ColumnDependence.fit(rows, is_category), size)


def _impute_unknown_cells(
    surrogate: Surrogate, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw one imputation of each cell that every prediction would otherwise impute many times."""
    indices = np.flatnonzero(surrogate.domain.find_unknown_cells(rows).any(1))
    if len(indices):
        imputations = surrogate.domain.impute_rows(rows[indices])
        # A donor may lack the value too.
        unknown_counts = [surrogate.domain.find_unknown_cells(each).sum(1) for each in imputations]
        picks = (unknown_counts + rng.random(imputations.shape[:2])).argmin(0)
        rows[indices] = imputations[picks, np.arange(len(indices))]
    return rows
