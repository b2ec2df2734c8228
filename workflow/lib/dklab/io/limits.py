"""The size limits of a table."""

from dataclasses import dataclass
from math import inf

from dklab.utils.errors import InputError

__all__ = ["IN_MEMORY_LIMITS", "MAX_COLUMN_COUNT", "STREAMING_LIMITS", "Limits"]

MAX_COLUMN_COUNT = 500


@dataclass(frozen=True)
class Limits:
    max_row_count: float = inf
    max_cell_count: float = inf
    max_character_count: float = inf
    max_blank_row_count: float = 2_000_000  # a spreadsheet's export can end with 1,048,576

    def check_counts(
        self,
        row_count: int = 0,
        column_count: int = 0,
        character_count: int = 0,
        blank_row_count: int = 0,
    ) -> None:
        if column_count > MAX_COLUMN_COUNT:
            raise InputError(
                f"The table has {column_count:,} columns; the limit is {MAX_COLUMN_COUNT}."
            )
        for count, limit, unit in (
            (row_count, self.max_row_count, "rows"),
            (row_count * column_count, self.max_cell_count, "cells"),
            (character_count, self.max_character_count, "characters"),
            (blank_row_count, self.max_blank_row_count, "blank or comment rows"),
        ):
            if count > limit:
                raise InputError(f"The table has more than {limit:,} {unit}, which is the limit.")


IN_MEMORY_LIMITS = Limits(2_000_000, 50_000_000, 1_500_000_000)
STREAMING_LIMITS = Limits()
