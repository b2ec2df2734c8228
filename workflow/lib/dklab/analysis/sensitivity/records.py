"""The result of a sensitivity analysis."""

from dataclasses import dataclass
from typing import Any

lazy import pandas as pd

__all__ = ["KUCHERENKO", "SOBOL", "SobolIndices", "TableColumns"]

SOBOL, KUCHERENKO = "Sobol", "Kucherenko"

type TableColumns = dict[str, list[Any]]


@dataclass(frozen=True, repr=False)
class SobolIndices:
    """Shares of the variance of a model's output. `_low` and `_high` bound 95% intervals.

    Attributes
    ----------
    measure : "Sobol" for independent inputs, and "Kucherenko" for dependent ones
    distribution : a sentence on the input distribution
    tables : the columns of the dataframes below, as plain data that a record file can hold
    """

    measure: str
    distribution: str
    tables: dict[str, TableColumns]

    @property
    def indices(self) -> pd.DataFrame:
        """`input`, `first_order` and `total_order`, in the order of the model's inputs."""
        return pd.DataFrame(self.tables["indices"])

    @property
    def pairs(self) -> pd.DataFrame:
        """`input`, `other_input` and `second_order`, the largest first."""
        return pd.DataFrame(self.tables["pairs"])

    @property
    def main_effects(self) -> pd.DataFrame:
        """`input`, its `value`, the `mean` output there, and the `fraction` of rows near it."""
        return pd.DataFrame(self.tables["main_effects"])

    @property
    def path(self) -> pd.DataFrame:
        """`indices` at each `position` of an array output, with the output's `std` there."""
        return pd.DataFrame(self.tables["path"])

    @property
    def first_order(self) -> pd.Series:
        return self.indices.set_index("input")["first_order"]

    @property
    def total_order(self) -> pd.Series:
        return self.indices.set_index("input")["total_order"]

    def get_labeled_table(self, name: str = "indices") -> pd.DataFrame:
        """A table for a CSV file, which names any measure but Sobol's in a last column."""
        table = pd.DataFrame(self.tables[name])
        return table if self.measure == SOBOL else table.assign(measure=self.measure)

    def describe_measure(self) -> str:
        return f"{self.measure} indices. {self.distribution}"

    def __repr__(self) -> str:
        return f"{self.describe_measure()}\n{self.indices.round(3).to_string(index=False)}"
