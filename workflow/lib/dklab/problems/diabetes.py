"""The diabetes table that scikit-learn bundles (Efron, Hastie, Johnstone and Tibshirani, 2004)."""

lazy from sklearn.datasets import load_diabetes  # slow, and planning reads this module

from dklab.data.dataset import Dataset, make_number_columns


class Diabetes:
    description = "Disease progression in 442 patients (Efron et al., 2004; from scikit-learn)."
    row_count = 442

    def make_dataset(self, seed: int) -> Dataset:
        table = load_diabetes(scaled=False)
        return Dataset(
            table.data, table.target, make_number_columns(table.feature_names), "progression"
        )


PROBLEM = Diabetes()
