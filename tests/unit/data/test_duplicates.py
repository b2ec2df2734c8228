"""The rule for duplicates and replicates, on seeded discrete, rounded and continuous tables."""

import numpy as np
import pytest

from dklab.data.duplicates import find_observation_ids

pytestmark = pytest.mark.parametrize("seed", range(5))


def make_replicated_table(kind, rng):
    X = rng.integers(0, 3, (400, 2)).astype(float)
    is_event = rng.random(400) < 0.05 * (1 + X[:, 0])
    grid = np.repeat(np.arange(40.0), 10)[:, None]
    return {
        "mostly_zero": (X, is_event * rng.gamma(4, 200, 400)),
        "binary": (X, 1.0 * (rng.random(400) < 0.2 + 0.3 * X[:, 1])),
        "rating": (X, np.clip(np.round(2 + X[:, 0] + rng.normal(size=400)), 1, 5)),
        "rare_offset": (grid, 10 * grid[:, 0] + 5 * is_event),
        "irrational_offset": (grid, np.sqrt(grid[:, 0]) + np.pi * is_event),
        "rounded": (grid, np.round(7 * grid[:, 0] + rng.normal(0, 0.2, 400), 1)),
        "truth_table": (X, 1.0 * (X[:, 0] == X[:, 1])),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        *("mostly_zero", "binary", "rating", "rare_offset"),
        *("irrational_offset", "rounded", "truth_table"),
    ],
)
def test_replicates_are_separate_observations(kind, seed):
    X, y = make_replicated_table(kind, np.random.default_rng(seed))
    assert sorted(find_observation_ids(X, y)) == list(range(400))


@pytest.mark.parametrize("copying", ["triple", "bootstrap", "few", "one_row"])
@pytest.mark.parametrize("kind", ["continuous", "integer_target", "binary_target", "factorial"])
def test_only_copies_share_an_id(kind, copying, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 5, (120, 2)) * 1.0 if kind == "factorial" else rng.normal(size=(120, 2))
    y = 3 * X[:, 0] + rng.normal(size=120)
    y = {"integer_target": y.round(), "binary_target": 1.0 * (y > 0)}.get(kind, y)
    X[:4, 1] = np.nan
    sources = {
        "triple": np.tile(np.arange(120), 3),
        "bootstrap": rng.integers(0, 120, 120),
        "few": np.arange(130) % 120,
        "one_row": np.minimum(np.arange(180), 119),
    }[copying]
    ids = find_observation_ids(X[sources] + rng.normal(0, 1e-12, (len(sources), 1)), y[sources])
    np.testing.assert_array_equal(ids[:, None] == ids, sources[:, None] == sources)


def test_gross_value_does_not_merge_other_rows(seed):
    X = np.random.default_rng(seed).random((50, 1))
    X[0] = 1e30
    assert find_observation_ids(X, np.arange(50) % 2.0).max() == 49
