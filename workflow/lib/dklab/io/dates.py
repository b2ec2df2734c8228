"""Parsing dates, as days since 1970 in UTC.

A date that starts with a four-digit year or names its month has one reading. All other dates of
a column are read by one format, such as "%d/%m/%y".
"""

import numpy as np
import pandas as pd

from dklab.io.cells import extract_groups, get_text, reject_cells
from dklab.io.times import HALF_DAY, SECONDS, compute_hours, to_floats

__all__ = ["ISO_FORMAT", "compute_date_fraction", "parse_dates"]

ISO_FORMAT = "%Y-%m-%d"
CENTURY_PIVOT = 50  # two-digit years are 1950 to 2049
FORMAT_1_CENTURY_PIVOT = 77
PLACEHOLDER_YEARS = (0, 1, 9999)  # databases write these for "no date"
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME = rf"(?P<month>{'|'.join(MONTH_NAMES)})[a-z]*\.?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
YEAR = r"(?P<year>\d{4}|\d\d)"
WEEKDAY = r"(?:[a-z]+, )?"
REST = r"(?:(?:,? at |,? +|[,T:])(?P<time>.*))?"
NUMERIC_PATTERN = (
    rf"(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)[-/.](?P<third>\d{{4}}|\d\d){REST}"
)
UNAMBIGUOUS_PATTERNS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){REST}",
    rf"(?P<year>\d{{4}})[-/ ]{MONTH_NAME}(?:[-/ ]{DAY})?",
    rf"{WEEKDAY}{DAY}[-/ ]?{MONTH_NAME},?[-/ ]?{YEAR}{REST}",
    rf"{WEEKDAY}{MONTH_NAME}[- ]{DAY},?[- ]{YEAR}{REST}",
    rf"{MONTH_NAME},?[- ]{YEAR}",
    r"(?P<year>[12]\d{3})(?:-|m)(?P<month>0?[1-9]|1[0-2])",
    r"(?P<month>0?[1-9]|1[0-2])/(?P<year>[12]\d{3})",
    r"(?P<year>[12]\d{3})[- ]?q(?P<quarter>[1-4])",
)
TIME_PATTERN = (
    rf"(?P<hour>2[0-4]|[01]?\d)(?::?(?P<minute>[0-5]\d))?(?::?{SECONDS})?{HALF_DAY}"
    r" ?(?:z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<zone_hour>[01]?\d)(?::?(?P<zone_minute>[0-5]\d))?)?"
)
FIELD_ORDERS = {
    "dmy": ("day", "month", "year"),
    "mdy": ("month", "day", "year"),
    "ymd": ("year", "month", "day"),
}
# A column that is really in another order contradicts a given one in most of its dates.
MAX_INVALID_FRACTION = 0.2


def compute_date_fraction(cells: pd.Series) -> float:
    """Return the fraction of the non-missing cells that have the form of a date."""
    text = get_text(cells)
    pattern = "|".join([NUMERIC_PATTERN, *UNAMBIGUOUS_PATTERNS])
    return text.str.fullmatch(f"(?i:{pattern})").sum() / max(len(text), 1)


def parse_dates(
    cells: pd.Series, order: str | None, saved_format: str | None, is_format_1: bool = False
) -> tuple[np.ndarray, str]:
    """Return the days since 1970, and the column's format.

    Parameters
    ----------
    order : "dmy", "mdy" or "ymd", the user's choice where several formats fit
    saved_format : the choice otherwise, if it is among those that fit
    is_format_1 : read years as the training table of a model in file format 1 was read
    """
    if cells.dtype.kind == "M":
        elapsed = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        days = (elapsed / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
        is_placeholder = cells.dt.year.isin(() if is_format_1 else PLACEHOLDER_YEARS)
        return np.where(is_placeholder, np.nan, days), ISO_FORMAT

    all_text = get_text(cells)
    text = all_text.drop_duplicates()
    pivot = FORMAT_1_CENTURY_PIVOT if is_format_1 else CENTURY_PIVOT
    date_format, parts, unmatched = ISO_FORMAT, [], text
    if len(groups := extract_groups(text, NUMERIC_PATTERN)):
        date_format, fields = _select_format(text, groups, order, saved_format, is_format_1)
        parts.append(fields)
        unmatched = text.drop(groups.index)
    for pattern in UNAMBIGUOUS_PATTERNS:
        if len(unmatched):
            parts.append(extract_groups(unmatched, pattern))
            unmatched = unmatched.drop(parts[-1].index)
    if not parts:
        return np.full(len(cells), np.nan), date_format
    fields = pd.concat(parts).reindex(columns=["year", "quarter", "month", "day", "time"])
    fields = fields.astype("str").fillna("")

    years = to_floats(fields["year"])
    is_short = fields["year"].str.len() == 2
    if not is_format_1:
        _reject_ambiguous_years(text, fields[is_short])
    days = (_compute_days(fields, pivot) + _compute_day_fraction(fields["time"])).reindex(
        text.index
    )
    is_placeholder = ~is_short & years.isin(() if is_format_1 else PLACEHOLDER_YEARS)
    is_placeholder = is_placeholder.reindex(text.index, fill_value=False)
    reject_cells(
        text[days.isna() & ~is_placeholder],
        f"is not a date in the column's format, {date_format}. Correct it or empty the cell; "
        "if the column holds categories, name it with --categorical.",
    )
    values = days.mask(is_placeholder).to_numpy()[pd.factorize(all_text)[0]]
    return pd.Series(values, all_text.index).reindex(cells.index).to_numpy(), date_format


def _reject_ambiguous_years(text: pd.Series, fields: pd.DataFrame) -> None:
    """Check the fields of the dates with two-digit years."""
    years = to_floats(fields["year"])
    if years.between(CENTURY_PIVOT - 5, CENTURY_PIVOT - 1).any():
        reject_cells(
            text[years.index[years.between(CENTURY_PIVOT, CENTURY_PIVOT + 4)]],
            f"is in the 1900s, but the column's years below {CENTURY_PIVOT} are in the 2000s. "
            "Write four-digit years.",
        )
    # Jan-01, Jan-02, Jan-03 are more likely days without a year than Januaries.
    is_next_day = (years.diff() == 1) & (fields["month"] == fields["month"].shift())
    if (fields["day"] == "").all() and 2 * is_next_day.sum() > len(fields) > 3:
        reject_cells(text[:1], "could end with a day or a year. Write the dates in full.")


def _select_format(
    text: pd.Series,
    groups: pd.DataFrame,
    order: str | None,
    saved_format: str | None,
    is_format_1: bool,
) -> tuple[str, pd.DataFrame]:
    """Return the format of the dates that match NUMERIC_PATTERN, and their fields by it."""
    separator, has_long_year = groups["separator"].iloc[0], (groups["third"].str.len() == 4).any()
    codes = {"day": "%d", "month": "%m", "year": "%Y" if has_long_year else "%y"}
    formats, fields, days = {}, {}, {}
    for name, field_names in FIELD_ORDERS.items():
        if name == "ymd" and (has_long_year or (is_format_1 and order != name)):
            continue
        formats[name] = separator.join(codes[field] for field in field_names)
        fields[name] = groups.rename(
            columns=dict(zip(("first", "second", "third"), field_names, strict=True))
        )
        days[name] = _compute_days(fields[name], CENTURY_PIVOT)
    invalid = {name: values.isna().mean() for name, values in days.items()}
    preferred = [name for name in formats if name == order] or [
        name for name in formats if formats[name].lower() == (saved_format or "").lower()
    ]
    candidates = [name for name in preferred if invalid[name] <= MAX_INVALID_FRACTION]
    candidates = candidates or [name for name in formats if invalid[name] == min(invalid.values())]
    # 31/01/24 and 31.01.24 put the year last, unless the first field varies less than the last.
    if separator != "-" and groups["first"].nunique() >= groups["third"].nunique():
        candidates = [name for name in candidates if name != "ymd"] or candidates
    selected = candidates[0]
    for name in candidates[1:]:
        reject_cells(
            text[groups.index[(days[name] - days[selected]).abs() > 0]],
            f"fits both {formats[selected]} and {formats[name]}, as the whole column does. "
            f"Specify --date-order {' or '.join(candidates)}.",
        )
    return formats[selected], fields[selected]


def _compute_days(fields: pd.DataFrame, pivot: int) -> pd.Series:
    """Return days since 1970 from year, month (or quarter) and day; NaN for an impossible date."""
    year = to_floats(fields["year"])
    year += (fields["year"].str.len() <= 2) * np.where(year < pivot, 2000, 1900)
    month_numbers = {name: str(number) for number, name in enumerate(MONTH_NAMES, 1)}
    month = to_floats(fields["month"].str.lower().replace(month_numbers))
    if "quarter" in fields:
        month += (3 * to_floats(fields["quarter"]) - 2).clip(lower=0)
    day = to_floats(fields["day"]).mask(fields["day"] == "", 1)
    months = (12 * (year - 1970) + month - 1).to_numpy(int).astype("datetime64[M]")
    start, end = (
        np.asarray(months + k, "datetime64[D]").astype(int) for k in np.arange(2, dtype="m8[M]")
    )
    return (start + day - 1).where(month.between(1, 12) & day.between(1, end - start))


def _compute_day_fraction(times: pd.Series) -> pd.Series:
    """Return the time of day in UTC: 0 without a time, NaN for an invalid one."""
    groups = extract_groups(times, TIME_PATTERN)
    offset = to_floats(groups["zone_hour"]) + to_floats(groups["zone_minute"]) / 60
    hours = compute_hours(groups) - np.where(groups["sign"] == "-", -offset, offset)
    return (hours / 24).reindex(times.index).mask(times == "", 0)
