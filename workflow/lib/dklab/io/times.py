"""Parsing times of day and durations, as hours."""

import numpy as np
import pandas as pd

from dklab.io.cells import extract_groups, get_text, reject_cells

__all__ = ["DURATION", "HALF_DAY", "SECONDS", "compute_hours", "parse_durations", "to_floats"]

SECONDS = r"(?P<second>[0-5]\d(?:[.,]\d+)?)"
HALF_DAY = r"(?:\s?(?P<half_day>[ap])\.?m\.?)?"
DURATION = (
    r"(?:(?P<day>-?\d+) days?,? \+?)?(?P<sign>-?)"
    rf"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::{SECONDS})?{HALF_DAY}"
)


def to_floats(group: pd.Series) -> pd.Series:
    """Convert a regex group to floats, with 0 where it is unused."""
    return (
        group.mask(group == "", "0").str.replace(",", ".").astype("double[pyarrow]").astype(float)
    )


def compute_hours(groups: pd.DataFrame) -> pd.Series:
    """Combine the groups hour, minute, second and half_day."""
    hour, half_day = to_floats(groups["hour"]), groups["half_day"].str.lower()
    hour = hour.where(half_day == "", hour % 12 + 12 * (half_day == "p"))
    return hour + to_floats(groups["minute"]) / 60 + to_floats(groups["second"]) / 3600


def parse_durations(cells: pd.Series) -> np.ndarray:
    """Convert a column to hours. A plain number is already in hours."""
    if cells.dtype.kind == "m":
        return (cells / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan)
    text = get_text(cells)
    groups = extract_groups(text, DURATION)
    other_text = text.drop(groups.index)
    reject_cells(
        other_text[~other_text.str.fullmatch(r"-?\d+(?:\.\d+)?")],
        "is not a time such as 14:30 or 14:30:05. Correct it or empty the cell.",
    )
    if (has_seconds := groups["second"] != "").any():
        reject_cells(
            text[groups.index[~has_seconds & (to_floats(groups["hour"]) > 24)]],
            "could be hours:minutes or minutes:seconds. Write all times as hours:minutes:seconds.",
        )
    signs = np.where(groups["sign"] == "-", -1, 1)
    hours = 24 * to_floats(groups["day"]) + signs * compute_hours(groups)
    return pd.concat([hours, to_floats(other_text)]).reindex(cells.index).to_numpy(float)
