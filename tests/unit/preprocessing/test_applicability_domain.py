"""Which rows are outside the training data, and which values fill their unknown cells."""

import numpy as np

from dklab.data.dataset import make_number_columns
from dklab.preprocessing.applicability_domain import ApplicabilityDomain

COLUMNS = [*make_number_columns(["a", "b"]), {"name": "c", "kind": "category"}]


def make_diagonal_rows(seed):
    rng = np.random.default_rng(seed)
    a = rng.uniform(size=200)
    return np.column_stack([a, a + rng.normal(0, 0.02, 200), rng.integers(0, 2, 200)])


def test_rows_outside_training_data():
    domain = ApplicabilityDomain.fit(make_diagonal_rows(0), COLUMNS)
    assert domain.is_outside(make_diagonal_rows(1)).mean() < 0.03
    X = np.array([[0.5, 0.5, 1], [0.5, np.nan, 0], [1.5, 1.5, 0], [0.1, 0.9, 0], [0.5, 0.5, -1]])
    assert domain.is_outside(X).tolist() == [False, True, True, True, True]


def test_missing_value_is_imputed_unless_frequent_in_training():
    X = make_diagonal_rows(0)
    X[:2, 0] = X[100:140, 1] = np.nan
    domain = ApplicabilityDomain.fit(X, COLUMNS)
    X = np.array([[np.nan, np.nan, 0]])
    assert not domain.is_outside(X).any()
    assert domain.find_unknown_cells(X).tolist() == [[True, False, False]]


def test_imputations_follow_known_inputs():
    domain = ApplicabilityDomain.fit(make_diagonal_rows(0), COLUMNS)
    a, b, c = domain.impute_rows(np.array([[0.8, np.nan, -1]]))[:, 0].T
    assert set(a) == {0.8} and set(c) == {0, 1}
    assert 0.5 < b.min() < 0.8 < b.max() < 1.1


def test_unit_points_map_to_integers_categories_and_log_scales():
    columns = [{"name": "", "kind": kind} for kind in ("number", "number", "category")]
    columns[1]["scale"] = "log"
    domain = ApplicabilityDomain.fit(np.array([[1, 0.01, 0], [3, 100, 2]]), columns)
    rows = domain.map_unit_points(np.linspace(0, 1, 30)[:, None].repeat(3, 1))
    assert (set(rows[:, 0]), set(rows[:, 2])) == ({1, 2, 3}, {0, 2})
    np.testing.assert_allclose(rows[:, 1], np.geomspace(0.01, 100, 30))
