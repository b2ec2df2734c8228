"""Parsing numbers: either decimal mark, grouped thousands, currency, percent, Fortran exponents."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dklab.io.cells import TEXT_DTYPE, extract_groups, get_text, reject_cells

__all__ = ["compute_number_fraction", "detect_decimal_mark", "is_number_like", "parse_numbers"]

SPACES = " \u00a0\u202f\u2009"
CURRENCY = (
    r"(?:(?:US|[ACR]|AU|CA|HK|NZ)?\$|[€£¥₹₩₽₺]|kr\.?|zł|Kč|Fr\.|Rs\.?"
    "|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|SGD|HKD)"
)
# Applied in this order, to reduce a cell to a plain number.
REWRITES = {
    f"^'|[{SPACES}]*{CURRENCY}[{SPACES}]*": "",
    f"[{SPACES}]+%$": "%",
    "^[−–]": "-",
    r"^\(([^-+]*)\)$": r"-\1",
    r"^([\d.,]*[.,]\d+)-$": r"-\1",
    r"(\d)\+$": r"\1",  # top-coded, as in "4+ cars"
    r"(\.\d*)[dD]([-+]?\d+)$": r"\1e\2",
}
DECIMAL_SAMPLE_SIZE = 1000


def is_number_like(cell: object) -> bool:
    """Test one cell cheaply, to tell a row of data from a row of names."""
    text = str(cell).strip().lstrip("+-−$€£(.")
    return text[:1].isdigit() and sum(map(str.isalpha, text)) <= 1


def _make_pattern(decimal: str) -> str:
    group = f"[{'.' if decimal == ',' else ','}'’{SPACES}]"
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    return rf"[+-]?(?:{integer}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?%?"


def _get_number_text(cells: pd.Series) -> pd.Series:
    """Return the cells that are stored as text, with REWRITES applied."""
    if pd.api.types.is_numeric_dtype(cells):
        cells = cells.iloc[:0]
    elif cells.dtype == object:  # a workbook's column can mix text and numbers
        cells = cells[[type(cell) not in (int, float) for cell in cells]]
    text = get_text(cells)
    if not text.str.fullmatch(r"[-+.,\deE]*\d").all():
        for pattern, replacement in REWRITES.items():
            rewritten = pc.replace_substring_regex(pa.array(text), pattern, replacement)
            text = pd.Series(rewritten, text.index, TEXT_DTYPE, text.name)
    return text


def compute_number_fraction(cells: pd.Series) -> float:
    """Return the fraction of the non-missing cells that are numbers with either decimal mark."""
    is_number = _get_number_text(cells).str.fullmatch(
        f"(?:{_make_pattern('.')}|{_make_pattern(',')})"
    )
    return 1.0 if is_number.all() else 1 - (~is_number).sum() / len(get_text(cells))


def detect_decimal_mark(columns: Sequence[pd.Series], delimiter: str | None) -> str | None:
    """Return the decimal mark that the cells imply, or None if no cell contains a mark."""
    columns = [cells for cells in columns if not pd.api.types.is_numeric_dtype(cells)]
    for row_count in (DECIMAL_SAMPLE_SIZE, None):
        evidence = {".": 0, ",": 0}
        ambiguous = []
        for cells in columns:
            cells = cells.iloc[:row_count]
            if not cells.astype(TEXT_DTYPE).str.contains("[.,]").any():
                continue
            text = _get_number_text(cells)
            fits_point, fits_comma = (text.str.fullmatch(_make_pattern(mark)) for mark in ".,")
            evidence["."] += (fits_point & ~fits_comma).sum()
            evidence[","] += (fits_comma & ~fits_point).sum()
            ambiguous.append((text, fits_point & fits_comma & text.str.contains("[.,]")))
        if any(evidence.values()):
            return max(evidence, key=evidence.__getitem__)  # parsing rejects the minority
    for text, is_ambiguous in ambiguous:
        # Semicolons imply a locale with decimal commas. So does 857 beside 1.905: a fixed number
        # of decimals would give 857.000.
        mixes_integers = delimiter not in (",", None) and text.str.fullmatch(r"-?\d{1,3}").any()
        reject_cells(
            text[is_ambiguous & (text.str.contains(",") | (delimiter == ";" or mixes_integers))],
            "could have a decimal mark or a thousands separator. "
            "Specify the decimal mark: --decimal . or --decimal ,",
        )
    return "." if ambiguous else None


def parse_numbers(cells: pd.Series, decimal: str, notes: list[str]) -> np.ndarray:
    """Convert a column to floats, with NaN for a missing value. Any other text is an error."""
    if pd.api.types.is_complex_dtype(cells):
        reject_cells(cells[:1], "is complex. Use one column for each of its parts.")
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    elif isinstance(cells.dtype, pd.StringDtype):
        try:
            # With decimal commas, a cell that has a thousands point must fail the cast.
            plain = cells if decimal == "." else cells.str.replace(".", "_").str.replace(",", ".")
            values = _cast_to_float(plain)
        except pa.ArrowInvalid:
            values = _parse_formatted_numbers(cells, decimal, notes)
    else:
        values = _parse_formatted_numbers(cells, decimal, notes)
    if (is_infinite := np.isinf(values)).any():
        reject_cells(
            cells[is_infinite].iloc[:1],
            f"is not a finite number. The column has infinity in {is_infinite.sum():,} "
            f"of {len(values):,} rows.",
        )
    return values


def _cast_to_float(text: pd.Series) -> np.ndarray:
    return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _parse_formatted_numbers(cells: pd.Series, decimal: str, notes: list[str]) -> np.ndarray:
    text = _get_number_text(cells)
    reject_cells(
        cells[text.index[~text.str.fullmatch(_make_pattern(decimal))]],
        f"is not a number with the decimal mark {decimal!r}. Correct it or empty the cell; "
        "if the column holds categories, name it with --categorical.",
    )
    written = cells.dropna().astype(TEXT_DTYPE)
    for cell in written[written.str.contains(r"\d\+\s*$")].iloc[:1]:
        notes.append(f"Column {cells.name!r}: a value such as {cell!r} was read without its +.")
    with_currency = written[written.str.contains(CURRENCY)]
    if len(units := extract_groups(with_currency, f".*?(?P<unit>{CURRENCY}).*")["unit"]):
        reject_cells(
            cells[units.index[units != units.iloc[0]]],
            f"is not in {units.iloc[0]}, unlike row {units.index[0]}. Use one currency.",
        )
    values = pd.Series(np.nan, cells.index)
    if cells.dtype == object:
        values[:] = [cell if type(cell) in (int, float) else np.nan for cell in cells]
    digits = text.str.replace(rf"[^-+\deE{decimal}]", "", regex=True).str.replace(",", ".")
    divisors = np.where(text.str.endswith("%").to_numpy(bool), 100, 1)
    values.loc[text.index] = _cast_to_float(digits) / divisors
    return values.to_numpy()
