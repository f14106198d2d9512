import argparse
import csv
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ptjax.checks import InputError, require_rows
from ptjax.cli import writing
from ptjax.cli.tables import (
    TABLE_SUFFIXES,
    add_table_arguments,
    check_output,
    write_table,
)
from ptjax.tables.table import open_table

CLEAN = "lot,town,lift,n\n007,Zürich,0.5,10\n012,Köln,-1.234,1200\n013,Évry,,3\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Lots, by town\n" + CLEAN,
    "padded title": "Lots,,,\n,,,\n" + CLEAN,
    "title of two lines": '"Lots\nby town",,,\n' + CLEAN,
    "export details": "Report;lots\nRows;3\n\n" + EUROPEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + "  \n,,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "spaces and quotes": CLEAN.replace("Köln", ' "Köln"'),
    "capitals": CLEAN.replace("lift", "LIFT"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u202f200"),
    "minus sign": CLEAN.replace("-", "−"),
    "missing as NA": CLEAN.replace(",,", ",NA,"),
    "everything": "\ufeffLots\r\n\r\n" + EUROPEAN.replace(";", " ; ").replace("\n", "\r\n"),
}


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return open_table(path, **options)

    return read_text


def save_workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def assert_clean(table):
    assert_array_equal(table.frame.iloc[:, 2], [0.5, -1.234, np.nan])
    assert table.frame["lot"].tolist() == ["007", "012", "013"]
    assert table.frame["n"].dtype == np.int64
    assert_array_equal(table.numbers(" Lift "), [0.5, -1.234, np.nan])
    assert_array_equal(table.numbers("n"), [10, 1200, 3])
    assert table.labels("town").tolist() == ["Zürich", "Köln", "Évry"]


@pytest.mark.filterwarnings("ignore:.*as empty")
@pytest.mark.parametrize("columns", [(), ("lift", "1")])
@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_awkward_files_read_as_the_clean_one(read, name, columns):
    assert_clean(read(SAME_AS_CLEAN[name], columns=columns))


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_each_format_reads_back(read, tmp_path, suffix):
    write_table(read(EUROPEAN).frame, tmp_path / f"out{suffix}")
    assert_clean(open_table(tmp_path / f"out{suffix}"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n5,13\n2,5\n", [5.13, 2.5]),
        ('x\n"5,13"\n', [5.13]),
        ("Weights\n\nx\n5,13\n7\n", [5.13, 7]),
        ("x\n" + "1\n" * 300 + "5,13\n", [1] * 300 + [5.13]),
        ('x\nNA\n""\n1.234\n-Inf\n', [np.nan, np.nan, 1.234, -np.inf]),
        ("id,x\na\nb,\nc,2\n", [np.nan, np.nan, 2]),
        (",x\n0,1\n1,2\n", [1, 2]),
        ('id,x\n"two\nlines",1\n5" pipe,2\n', [1, 2]),
        (",,x\na,b,1\nc,d,2\n", [1, 2]),
        ("x,X\n1,2\n", [1]),
        ("id,2020,x\na,1,2\n", [2]),
    ],
)
@pytest.mark.parametrize("columns", [(), ("x",)])
def test_every_row_is_kept_in_place(read, text, expected, columns):
    assert_array_equal(read(text, columns=columns).numbers("x"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\n1,234\n", r"row 2: x is '1,234'.*--decimal \. if that means 1234"),
        ('id,x\na,7\nb,"1,234"\n', r"row 3: x is '1,234'.*--decimal"),
        ("id;x\na;1.234\n", r"row 2: x is '1.234'.*--decimal"),
        ("section;x\n1.2;1,234\n", r"row 2: x is '1,234'.*--decimal"),
        ('ids,x\n"1,2",1.234\n', r"row 2: x is '1.234'.*--decimal"),
        ("id;x\na;1,5\nb;2,5\nc;2.5\n", r"row 4: x is '2.5'.*one mark"),
        ("Title\n\nid,x\na,1\nb,about 2\n", r"row 5: x is 'about 2': it must be a number"),
        ("x\n1\n#DIV/0!\n", "row 3: x is '#DIV/0!'"),
        ("id,x\na,1\nb,5,13\n", "row 3: '13' lies past the last column"),
        ("x,\n5,13\n", "row 2: '13' lies past the last column"),
        ('x,id\n1,"a\n2,b\n3,c\n', "row 2: a quote"),
        ('x,id\n1,"a\n2,"b\n3,c\n', "row 2: a quote"),
        ("1\n2\n3\n", "row 1 holds only numbers"),
        ("5,13\n2,5\n", "row 1 holds only numbers"),
        ("a,b\n1,2\n", "no column named 'x'. Its columns are 'a', 'b'"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("id,x\n", "no rows"),
        ("id,x", "no rows"),
        ("", "is empty"),
    ],
)
@pytest.mark.parametrize("columns", [(), ("x",)])
def test_bad_files_are_refused_with_the_cause(read, text, message, columns):
    with pytest.raises(InputError, match=message):
        read(text, columns=columns).numbers("x")


@pytest.mark.parametrize("title", ["Weights", "Weights, in kg", "# Rows: 2\n# Date: 1,2"])
def test_a_named_column_is_found_right_below_a_title(read, title):
    assert read(f"{title}\nx\n5,13\n2,5\n", columns=["x"]).numbers("x").tolist() == [5.13, 2.5]


def test_empty_labels_are_missing_in_the_frame(read):
    assert read("id,x\na,1\n,2\n").frame["id"].isna().tolist() == [False, True]


def test_a_title_and_blank_rows_keep_the_fast_path(read, monkeypatch):
    monkeypatch.delattr("ptjax.tables.reading._split_any")
    assert_clean(read("\ufeffLots\r\n\r\n" + EUROPEAN.replace("\n", "\r\n") + "\r\n"))


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_a_misnamed_file_is_refused(tmp_path, suffix):
    (tmp_path / f"in{suffix}").write_text("x\n1\n")
    with pytest.raises(InputError, match="cannot read"):
        open_table(tmp_path / f"in{suffix}")


@pytest.mark.parametrize(("mark", "expected"), [(".", 1234), (",", 1.234)])
def test_the_decimal_option_settles_an_ambiguous_number(read, mark, expected):
    parser = argparse.ArgumentParser()
    add_table_arguments(parser)
    decimal = parser.parse_args(["in.csv", "--decimal", mark]).decimal
    assert read("x\n1,234\n", decimal=decimal).numbers("x").tolist() == [expected]


def test_row_errors_count_titles_and_blank_rows(read):
    with pytest.warns(UserWarning, match="left out 1 row.* as empty: row 5"):
        table = read("Title\n\nid,x\na,1\n\nb,-2\n")
    x = table.numbers("x")
    with pytest.raises(InputError, match=r"in\.csv, row 6: x is -2: no"), table.naming_lines():
        require_rows(x > 0, "x", x, "no")


def test_labels_that_look_like_numbers_stay_text(read):
    table = read("a,b,c,d,e\n1.1,12345678901234567890,NA,1.50,01\n1.10,1,NA,2,02\n")
    table.labels("d"), table.numbers("e")
    assert table.frame.iloc[0].tolist() == ["1.1", "12345678901234567890", "NA", "1.50", 1]
    assert table.has("A") and not table.has("f")


def test_a_workbook_with_notes_a_title_and_numbers_typed_as_text(tmp_path):
    rows = [["Lots"], [], [None, "id", "x"], [None, "a", 1.234], [None, 7, "2,5"], [None, "c"]]
    path = save_workbook(tmp_path / "in.xlsx", [["Notes"], ["none"]], rows)
    table = open_table(path, decimal=",", columns=["x"])
    assert_array_equal(table.numbers("x"), [1.234, 2.5, np.nan])
    assert table.labels("id").tolist() == ["a", "7", "c"]
    assert table.rows.tolist() == [4, 5, 6]


def test_ambiguous_text_in_a_workbook_is_refused(tmp_path):
    table = open_table(save_workbook(tmp_path / "in.xlsx", [["x"], [45], ["1.200"]]))
    with pytest.raises(InputError, match=r"row 3: x is '1\.200'.*--decimal"):
        table.numbers("x")


def test_parquet_types_are_kept(tmp_path):
    frame = pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, None], "Int64"),
            "kind": pd.Categorical(["a", "b"]),
            "day": pd.to_datetime(["2020-01-01", "2020-01-02"]),
            "tags": [[1], [2, 3]],
            "x": [1.5, None],
        }
    )
    frame.to_parquet(tmp_path / "in.parquet")
    table = open_table(tmp_path / "in.parquet")
    assert_array_equal(table.numbers("x"), [1.5, np.nan])
    with pytest.raises(InputError, match="day holds timestamp"):
        table.numbers("day")
    for suffix in TABLE_SUFFIXES:
        write_table(table.frame, tmp_path / f"out{suffix}")
        assert open_table(tmp_path / f"out{suffix}").labels("id").tolist() == [str(2**60 + 1), ""]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(st.text('aé0,;"\t\n ').map("a{}z".format), st.floats()), min_size=1, max_size=8
    )
)
def test_labels_and_floats_survive_exactly(tmp_path_factory, suffix, rows):
    path = tmp_path_factory.mktemp("trip") / f"out{suffix}"
    frame = pd.DataFrame(rows, columns=["label", "x"])
    write_table(frame, path)
    table = open_table(path)
    assert table.labels("label").tolist() == frame["label"].tolist()
    assert_array_equal(table.numbers("x"), frame["x"])


def test_a_lone_missing_cell_is_written_as_a_row(tmp_path):
    write_table(pd.DataFrame({"x": [-0.1, np.nan, 2]}), tmp_path / "out.csv")
    assert_array_equal(open_table(tmp_path / "out.csv").numbers("x"), [-0.1, np.nan, 2])


def test_formulas_stay_text(tmp_path, capsys):
    labels = ["=1+1", "+a", "-a", "@a", "-5", "é"]
    frame = pd.DataFrame({"=head": labels, "x": -0.5})
    write_table(frame, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(c.value, c.data_type) for c in cells] == [(x, "s") for x in ["=head", *labels]]

    write_table(frame, None)
    text = capsys.readouterr().out
    first, second = zip(*csv.reader(text.splitlines()), strict=True)
    assert first == ("'=head", "'=1+1", "'+a", "'-a", "'@a", "-5", "é")
    assert set(second) == {"x", "-0.5"}
    write_table(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == text.encode("utf-8-sig")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_SHEET_ROWS", 1)
    path = tmp_path / "out.xlsx"
    path.write_text("old")
    with pytest.raises(InputError, match="1 rows, not 2"):
        write_table(pd.DataFrame({"x": [1, 2]}), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.txt", "must end in"), ("no/out.csv", "does not exist"), ("link.csv", "is an input")],
)
def test_bad_outputs_are_refused(tmp_path, name, message):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "link.csv").symlink_to(source)
    check_output(tmp_path / "OUT.CSV", TABLE_SUFFIXES, [source])
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, TABLE_SUFFIXES, [source])


def test_importing_loads_nothing_heavy():
    code = "import sys, ptjax.cli.tables; print({'jax', 'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
