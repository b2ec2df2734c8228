"""Tables as people save them give the same dataset as a clean one, or a message with the cause."""

import csv
import gzip
import io
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from dklab.io import delimited, table_loader, text_files
from dklab.io.limits import Limits
from dklab.io.options import ReadOptions
from dklab.io.readers import read_chunks
from dklab.utils.errors import InputError

ROW_COUNT = 30


def make_houses():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "sold": pd.date_range("2023-01-03", periods=ROW_COUNT, freq="11D"),
            "area": rng.uniform(500, 3000, ROW_COUNT).round(1),
            "town": rng.choice(["Zürich", "Bern", "St Gallen"], ROW_COUNT),
            "slope": rng.normal(size=ROW_COUNT).round(4),
            "price": rng.uniform(1e5, 2e6, ROW_COUNT).round(2),
        }
    )
    table.loc[3, "slope"] = np.nan
    return table


def format_houses(**options):
    return make_houses().to_csv(**{"index": False} | options)


def format_thousands(mark, decimal="."):
    table, translation = make_houses(), str.maketrans({",": mark, ".": decimal})
    for name in ("area", "price"):
        table[name] = [f"{value:,}".translate(translation) for value in table[name]]
    return table.to_csv(index=False, sep=";" if decimal == "," else ",", decimal=decimal)


def replace_cell(column, value):
    table = make_houses().astype({column: str})
    table.loc[5, column] = value
    return "Title\n\n" + table.to_csv(index=False)


def assert_houses(data):
    table = make_houses()
    assert [column["name"].lower() for column in data.columns] == list(table)[:-1]
    assert [column["kind"] for column in data.columns] == ["date", "number", "category", "number"]
    days = (table["sold"] - pd.Timestamp(0)).dt.days
    towns = table["town"].map({"Bern": 0, "St Gallen": 1, "Zürich": 2})
    expected = np.column_stack([days, table["area"], towns, table["slope"]])
    np.testing.assert_array_equal(data.X, expected)
    np.testing.assert_array_equal(data.y, table["price"])


CLEAN = format_houses()
HEADER = CLEAN.splitlines()[0]
SPACED = format_houses(sep=" ", na_rep="NA")
TEXT_FORMATS = {
    "clean": CLEAN,
    "tabs": format_houses(sep="\t"),
    "bars": format_houses(sep="|"),
    "decimal commas": format_houses(sep=";", decimal=","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-8 with symbols": format_houses(date_format="%Y/%m/%d").replace("-", "−"),
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": format_houses(sep="\t").encode("utf-16"),
    "title": "Houses, by price\n\nprice,,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n", 4),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "trailing commas in the header": CLEAN.replace("\n", ",,\n", 1),
    "trailing commas in some rows": CLEAN.replace("\n", ",\n", 9).replace("price,", "price"),
    "a full sheet of trailing commas": CLEAN.replace("\n", "," * 16_379 + "\n"),
    "spaces and case": CLEAN.replace("price", " PRICE ")
    .replace(",", " , ")
    .replace("Bern", "BERN", 1),
    "space before quotes": format_houses(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "footnote": CLEAN + "\nSource: land registry, 2023\n",
    "comment line": CLEAN.replace("\n2023-03", "\n# March\n2023-03", 1),
    "concatenated files": CLEAN.replace("\n2023-03", f"\n{HEADER}\n2023-03", 1),
    "index": format_houses(index=True),
    "R row names": format_houses(index=True, index_label=False, sep="\t"),
    "R defaults": format_houses(
        index=True, index_label=False, sep=" ", na_rep="NA", quoting=csv.QUOTE_NONNUMERIC
    ),
    "aligned with spaces": "  " + SPACED.replace(" ", "   ").replace("\n", " \n\t"),
    "comment header": "# " + CLEAN,
    "solver output": f"# the price of each house sold in 2023\n# {SPACED}# converged 1 2 3\n",
    **{f"missing {token}": format_houses(na_rep=token) for token in ("NA", "#N/A", "-", "Unknown")},
    **{f"thousands {mark!r}": format_thousands(mark) for mark in ",' \u00a0"},
    "thousands points": format_thousands(".", ","),
    **{
        f"dates {date_format}": format_houses(date_format=date_format)
        for date_format in (
            *("%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %b %Y", "%d%b%Y", "%d-%b-%y"),
            *("%A, %B %d, %Y", "%Y-%m-%dT00:00Z", "%Y/%m/%d 12:00 AM"),
        )
    },
}


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_text_format_matches_clean_table(load, name):
    assert_houses(load(TEXT_FORMATS[name]))


def write_workbook(path):
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"notes": ["none"]}).to_excel(workbook, sheet_name="About", index=False)
        table = make_houses().astype({"area": object})
        table.loc[2, "area"] = str(table.loc[2, "area"])
        table.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
        side_summary = pd.DataFrame([["mean of", "price", 5400]])
        side_summary.to_excel(
            workbook, sheet_name="Data", header=False, index=False, startrow=4, startcol=8
        )


def make_zip(*names):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN if name.endswith("csv") else "")
    return buffer.getvalue()


FILES = {
    "t [1].csv.gz": gzip.compress(CLEAN.encode()),
    "t.zip": make_zip("data/", "README.txt", "data/t.csv", "__MACOSX/._t.csv"),
    "t.xlsx": write_workbook,
    "t.parquet": make_houses().astype({"town": "category"}).to_parquet,
    "binary.parquet": make_houses().assign(blob=b"\xff", tags=[[1, 2]] * ROW_COUNT).to_parquet,
    "t.dta": lambda path: make_houses().to_stata(path, version=118),
}


@pytest.mark.parametrize("name", FILES)
def test_file_type_matches_clean_table(load, name):
    assert_houses(load(FILES[name], name))


def test_zip_with_several_tables_lists_them(load):
    with pytest.raises(InputError, match=r"2023\.csv.*2024\.csv"):
        load(make_zip("2023.csv", "2024.csv"), "t.zip")


def test_merged_cell_fills_its_rows(load):
    table = make_houses().sort_values("town")
    data = load(table.set_index(["town", "sold"]).to_excel, "t.xlsx")
    actual = [data.columns[0]["levels"][int(code)] for code in data.X[:, 0]]
    assert actual == list(table["town"].str.lower())


def test_category_equal_to_target_name_is_not_the_header(load):
    table = make_houses().rename(columns={"price": "y"}).assign(smoker=["Y", "N"] * 15)
    data = load(table.to_csv(), target="y")
    np.testing.assert_array_equal(data.y, table["y"])


def test_encoding_and_sheet_options(load):
    with pytest.raises(InputError, match="--encoding"):
        load(CLEAN.encode("utf-16-le"))
    assert_houses(load(CLEAN.encode("utf-16-le"), encoding="utf-16-le"))
    with pytest.raises(InputError, match="Unknown text encoding"):
        load(CLEAN, encoding="klingon")

    def write_two_sheets(path):
        with pd.ExcelWriter(path) as workbook:
            make_houses()[:25].to_excel(workbook, sheet_name="A", index=False)
            make_houses().to_excel(workbook, sheet_name="B", index=False)

    with pytest.raises(InputError, match="--sheet"):
        load(write_two_sheets, "t.xlsx")
    assert_houses(load(write_two_sheets, "t.xlsx", sheet="B"))


def append_totals(label):
    totals = make_houses()[["area", "slope", "price"]].sum().round(1)
    return CLEAN + ",{area},{0},{slope},{price}\n".format(label, **totals)


DITTO_MARKS = make_houses().assign(note=["ok"] * 5 + ["@"] + ["ok"] * 9 + ["@"] + ["ok"] * 14)
INVALID_TABLES = [
    (replace_cell("area", "large"), "Row 9, column 'area': 'large' is not a number"),
    (replace_cell("price", "ask"), "Row 9, column 'price'"),
    (replace_cell("area", "12,5"), "Row 9, column 'area'"),
    (replace_cell("area", "1e999"), "Row 9.*not a finite"),
    (replace_cell("sold", "2023-02-30"), "Row 9.*not a date"),
    (replace_cell("sold", "#2023-02-03"), "Row 9.*commented out"),
    (TEXT_FORMATS["dates %m/%d/%Y"].replace("01/14/2023", "14/01/2023"), "Row 3.*not a date"),
    (CLEAN + "1,2,3,4,5,6\n", "Row 32 has 6 cells"),
    (CLEAN + "2024-01-01,900,Bern,500000\n", "Row 32 has 4 cells"),
    (SPACED + "2024-01-01 900 Bern 500000\n", "Row 32 has 4 cells"),
    (SPACED.replace("area", "area [m2]"), "Row 2 has 5 cells"),
    ("n,price\n" + "".join(f"{n},{n % 7},{n % 3}\n" for n in range(30)), "Row 2 has 3 cells"),
    (CLEAN.replace("Bern", '"Bern', 1), "never closed"),
    ('"Houses\n' + CLEAN, "Row 1.*never closed"),
    (DITTO_MARKS.to_csv(index=False, sep="\t").replace("@", '"'), "Row 7.*ditto"),
    (CLEAN + "Total,,,,99\n", "Row 32.*summary"),
    (append_totals("Summe"), "Row 32.*totals"),
    (append_totals(""), "Row 32.*totals"),
    (format_houses(header=False), "no header"),
    (CLEAN.replace("\n", "\n,m2,,%,CHF\n", 1), "Row 2 holds units"),
    (CLEAN.replace("\n", "\n,,,,$\n", 1), "Row 2 holds units"),
    (CLEAN.replace("slope", "area"), "2 columns are called 'area'"),
    (CLEAN.replace("price", "prices"), "Did you mean 'prices'"),
    (make_houses().assign(price="dear"), "target must be"),
    (make_houses().assign(price=3), "nothing to predict"),
    (make_houses().assign(area=lambda table: table["area"].astype(str) + " m2"), "with a unit"),
    (make_houses()[["price"]], "No input columns"),
    (make_houses()[:10], "Only 10 rows"),
    (HEADER, "Only 0 rows"),
    ("", "empty"),
]


@pytest.mark.parametrize(
    ("content", "message"), INVALID_TABLES, ids=[message for _, message in INVALID_TABLES]
)
def test_invalid_table_names_the_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.dta", "t.csv.gz", "t.csv.xz", "t.zip"])
def test_damaged_file_is_refused(load, name):
    with pytest.raises(InputError, match="cannot be read"):
        load(CLEAN, name)


@pytest.mark.parametrize(
    ("limits", "message"),
    [(Limits(max_row_count=25), "25 rows"), (Limits(max_cell_count=149), "149 cells")],
)
@pytest.mark.parametrize("name", ["t [1].csv.gz", "t.parquet", "t.xlsx", "t.dta"])
def test_size_limit_applies_to_every_file_type(load, monkeypatch, limits, message, name):
    monkeypatch.setattr(table_loader, "IN_MEMORY_LIMITS", limits)
    with pytest.raises(InputError, match=f"more than {message}"):
        load(FILES[name], name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",".join(["price", *(f"x{i}" for i in range(600))]), "limit is 500"),
        (CLEAN + "\n" * 3_000_000, "2,000,000 blank"),
        ("\n" * 3_000_000, "first 100 rows"),
        (CLEAN + "x" * 9_000_000, "line of more than"),
    ],
    ids=["columns", "blank rows", "only blank rows", "line length"],
)
def test_oversized_text_is_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_row_numbers_skip_titles_blank_rows_and_missing_targets(load):
    table = make_houses()
    table.loc[[1, 2], "price"] = np.nan
    data = load("Title\n" + table.to_csv(index=False).replace("\n", "\n\n", 1))
    assert data.row_numbers.tolist() == [4, *range(7, 34)]
    assert "Rows left out because they have no 'price': 2." in data.notes


@pytest.mark.parametrize("seed", range(4))
def test_blocks_match_csv_module(tmp_path, monkeypatch, seed):
    """Quoted line breaks, quotes and delimiters fall on block boundaries."""
    monkeypatch.setattr(text_files, "BLOCK_SIZE", 200)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 200)
    cells = ["plain", "two\nlines", 'a "quote"', "a, b", 'x, "y"\n\nz', "é"]
    rng = np.random.default_rng(seed)
    expected = [[str(index), *map(str, rng.choice(cells, 2))] for index in range(60)]
    path = tmp_path / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["n", "a", "b"], *expected])
    chunks = list(read_chunks(path, ["n"], ReadOptions()))
    actual = pd.concat(chunks)
    assert len(chunks) > 3
    assert actual.to_numpy().tolist() == expected
    assert actual.index.tolist() == list(range(2, 62))
