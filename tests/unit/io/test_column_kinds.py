"""Numbers, times, dates and categories, as they are written."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dklab.io.columns import TableConverter, infer_columns
from dklab.io.options import ReadOptions
from dklab.utils.errors import InputError

VALUES = np.random.default_rng(1).uniform(1, 9, 30).round(2)


def to_days(*texts):
    return [datetime.fromisoformat(f"{text}Z").timestamp() / 86_400 for text in texts]


@pytest.mark.parametrize(
    ("template", "factor"),
    [
        *[(template, 1) for template in ("{:.4f}D+00", "CHF {}", "{} EUR", "${}", "R$ {}", "{}+")],
        ("{}d-02", 0.01),
        ("{} %", 0.01),
        ("({})", -1),
        ("{}-", -1),
        ("−{}", -1),
    ],
)
def test_formatted_numbers(load_column, template, factor):
    data = load_column([template.format(value) for value in VALUES])
    np.testing.assert_allclose(data.X[:, 0], factor * VALUES)


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["14:30", "9:45", "0:00"], [14.5, 9.75, 0]),
        (["2:30 PM", "12:15 am", "12:00 p.m."], [14.5, 0.25, 12]),
        (["1 days 02:00:36", "100:00:00", "-0:30:00"], [26.01, 100, -0.5]),
    ],
)
def test_times_are_hours(load_column, cells, hours):
    np.testing.assert_allclose(load_column(cells * 10).X[:3, 0], hours)


def test_parquet_durations_are_hours(load):
    table = pd.DataFrame({"x": pd.to_timedelta(VALUES, unit="h"), "price": np.sin(VALUES)})
    np.testing.assert_allclose(load(table.to_parquet, "t.parquet").X[:, 0], VALUES)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["15/03/50", "19/04/92", "20/01/05"], ["1950-03-15", "1992-04-19", "2005-01-20"]),
        (["Jan-19", "Feb-19", "Dec-99"], ["2019-01-01", "2019-02-01", "1999-12-01"]),
        (["2020q1", "2020Q4", "1999-Q2"], ["2020-01-01", "2020-10-01", "1999-04-01"]),
        (["99-01-26", "98-07-04", "00-02-29"], ["1999-01-26", "1998-07-04", "2000-02-29"]),
        (["1500-01-01", "2024m3", "3rd May 2024"], ["1500-01-01", "2024-03-01", "2024-05-03"]),
    ],
)
def test_dates(load_column, cells, expected):
    expected_days = to_days(*(f"{date}T00:00" for date in expected))
    assert load_column(cells * 10).X[:3, 0].tolist() == expected_days


def test_utc_offsets_are_subtracted(load_column):
    cells = ["2024-01-05 10:00 UTC+3", "2024-01-05T10:00:30-05:30", "2024-01-05 1:00 PM GMT"]
    expected = to_days("2024-01-05T07:00", "2024-01-05T15:30:30", "2024-01-05T13:00")
    np.testing.assert_allclose(load_column(cells * 10).X[:3, 0], expected, rtol=1e-13)


def test_placeholder_dates_are_missing(load_column):
    data = load_column(["9999-12-31", "0000-00-00", "1970-01-02", "1970-01-03"] * 8)
    np.testing.assert_array_equal(data.X[:4, 0], [np.nan, np.nan, 1, 2])


@pytest.mark.parametrize(
    ("cells", "delimiter", "option", "expected"),
    [
        (["1,100", "2,250"], ",", "decimal", {".": 1100, ",": 1.1}),
        (["1.905", "857"], "\t", "decimal", {".": 1.905, ",": 1905}),
        (["1/2/1970", "3/4/1971"], ",", "date_order", {"dmy": 31, "mdy": 1}),
        (["24-01-26", "23-07-14"], ",", "date_order", {"dmy": 20_477, "ymd": 19_748}),
        (["24/01/26", "24/07/14"], ",", "date_order", {"dmy": 20_477, "ymd": 19_748}),
    ],
)
def test_ambiguous_column_names_its_option(load_column, cells, delimiter, option, expected):
    with pytest.raises(InputError, match=f"Row 2, column 'x'.*--{option.replace('_', '-')}"):
        load_column(cells * 15, delimiter)
    for choice, value in expected.items():
        assert load_column(cells * 15, delimiter, **{option: choice}).X[0, 0] == value


def test_each_date_column_has_its_own_format(load):
    table = pd.DataFrame({"a": ["26/01/1970", "27/01/1970"], "b": ["02/01/1970", "03/01/1970"]})
    table = pd.concat([table] * 15).assign(price=VALUES)
    with pytest.raises(InputError, match=r"column 'b'.*--date-order"):
        load(table)
    data = load(table, date_order="mdy")
    assert [column["format"] for column in data.columns] == ["%d/%m/%Y", "%m/%d/%Y"]
    assert data.X[0].tolist() == [25, 31]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["USD 5.1", "EUR 4.2"] * 15, "Row 3.*one currency"),
        (["15/03/48", "15/03/52"] * 15, "Row 3.*four-digit years"),
        ([f"Jan-{day:02}" for day in range(1, 31)], "day or a year"),
        (["1:02:03", "59:30"] * 15, "Row 3.*minutes:seconds"),
        (["2024-01-05 10:00", "2024-01-05 10:00 XYZ"] * 15, "Row 3.*not a date"),
        ([f"ca. {value}" for value in VALUES], "with a unit"),
    ],
)
def test_unreadable_column_is_refused(load_column, cells, message):
    with pytest.raises(InputError, match=message):
        load_column(cells)


def test_none_is_a_category_among_categories(load_column):
    data = load_column(["none", "low", "High", "NA", "high"] * 6)
    assert data.columns[0]["levels"] == ["high", "low", "none"]
    np.testing.assert_array_equal(data.X[:5, 0], [2, 1, 0, np.nan, 0])
    np.testing.assert_array_equal(load_column(["none", "1", "2"] * 10).X[:3, 0], [np.nan, 1, 2])
    assert load_column(["none", "b", "a"] * 10, group="x").labels[:3].tolist() == [2, 1, 0]


@pytest.mark.parametrize("cells", [[True, False, False], ["yes", "No", "no"]])
def test_boolean_target_is_zero_or_one(load, cells):
    assert load(pd.DataFrame({"x": VALUES, "price": cells * 10})).y[:3].tolist() == [1, 0, 0]


def test_saved_date_format_resolves_only_its_own_ambiguity():
    converter = TableConverter([{"name": "d", "kind": "date", "format": "%m/%d/%Y"}])

    def convert_date(text, options=None):
        return converter.to_matrix(pd.DataFrame({"d": [text]}), options).item()

    assert convert_date("02/01/1970") == convert_date("1970-02-01") == 31
    assert convert_date("02/01/1970", ReadOptions(date_order="dmy")) == 1
    with pytest.raises(InputError, match="--date-order"):
        convert_date("02.01.1970")
    options = ReadOptions()
    convert_date("02/01/1970", options)
    with pytest.raises(InputError, match="later dates are %d/%m/%Y"):
        convert_date("25/01/1970", options)


def test_format_1_columns_read_as_when_saved():
    converter = TableConverter(
        [{"name": "d", "kind": "date"}, {"name": "c", "kind": "category", "levels": ["1", "red"]}]
    )
    table = pd.DataFrame({"d": ["15-03-60", "24-01-26", "9999-12-31"], "c": ["None", "RED.", 1.0]})
    days = to_days("2060-03-15T00:00", "2026-01-24T00:00", "9999-12-31T00:00")
    np.testing.assert_array_equal(converter.to_matrix(table).T, [days, [np.nan, 1, 0]])


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_any_dataframe_is_inferred_and_matched_by_name(convert):
    table = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "Int64"),
            "code": pd.Categorical([7, 9, None]),
            "day": pd.to_datetime(["1970-01-02 12:00", None, "1970-01-01 00:00"], utc=True),
            "flag": [True, False, True],
        }
    )
    columns = infer_columns(convert(table))
    assert [column["kind"] for column in columns] == ["number", "category", "date", "number"]
    actual = TableConverter(columns).to_matrix(convert(table.iloc[:, ::-1].assign(extra=0)))
    np.testing.assert_array_equal(
        actual, [[1, 0, 1.5, 1], [np.nan, 1, np.nan, 0], [3, np.nan, 0, 1]]
    )
    with pytest.raises(InputError, match=r"lacks an input.*'count'"):
        TableConverter(columns).to_matrix(convert(table.rename(columns={"count": "other"})))
