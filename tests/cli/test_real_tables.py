"""Exports as other programs write them."""

import gzip
import io
import warnings
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptjax
from ptjax.cli.main import main
from ptjax.cli.tables import write_table
from ptjax.populations.formulas import Design
from ptjax.tables import sources

CLEAN = pd.DataFrame(
    {"town": ["Köln", "Total Fitness", "All Saints", "Évry"], "hits": [14, 120, 33, 58]}
).assign(n=[250, 1210, 431, 977], lift=[0.5, -1.25, 0.045, 2.0])
TEXT = CLEAN.to_csv(index=False)
HEADER, *LINES = TEXT.splitlines(keepends=True)
ALIGNED = CLEAN.replace({"Total Fitness": "TF", "All Saints": "AS"})


@pytest.fixture
def read(tmp_path):
    def read_bytes(data, name="in.csv", **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return ptjax.read_table(tmp_path / name, **options)

    return read_bytes


def assert_same(found, expected=CLEAN):
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False)


LEFT_OUT = {
    "a labelled total": (TEXT + "Total: Account,225,2868,0.3\n", 1),
    "a total that does not add up": (TEXT + "Grand total,900,9000,\n", 1),
    "a total in another language": (TEXT + "Insgesamt,225,2868,0.3\n", 1),
    "a total on top": (HEADER + "Deutschland,225,2868,0.3\n" + "".join(LINES), 1),
    "a total with no label": (TEXT + ",225,2868,\n", 1),
    "overall": (TEXT + "Overall,225,2868,0.3\n", 1),
    "subtotals": (
        "".join([HEADER, *LINES[:2], "Nord,134,1460,1\n", *LINES[2:], "Süd,91,1408,1\n"])
        + "Summe,225,2868,1\n",
        3,
    ),
    "quoted footnotes": (TEXT + '"---"\n"Dataset: deaths, 1999"\n"Caveats:"\n', 3),
    "padded footnotes": (TEXT + ",,,\nProvisional,,,\nSee annex,,,\n", 2),
    "a source": (TEXT + "Source: survey, 2020\n", 1),
    "comments": ("".join([HEADER, LINES[0], "# a, b, 3, 4, 5, 6\n", "#x\n", *LINES[1:]]), 2),
}


@pytest.mark.parametrize("name", LEFT_OUT)
def test_rows_that_are_not_units_are_left_out_and_counted(read, name):
    with pytest.warns(UserWarning, match=f"left out {LEFT_OUT[name][1]} row"):
        assert_same(read(LEFT_OUT[name][0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "arm,n\na,50\nb,50\nc,100\n",
        "arm,n\na,1\nb,2\nc,3\nd,4\n",
        "sex,year,n\nAll,1,9\nMen,1,5\nAll,2,7\nMen,2,3\n",
        "id,n\nlot 1,11\nlot 2,16\nlot 3,25\nlot 4,52\n",
        "id,n\n#1,5\n#2,7\n",
        "id,n\nfirst,5\nlast,\n",
    ],
)
def test_units_that_resemble_those_stay(read, text):
    assert len(read(text)) == text.count("\n") - 1


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("label", ["Average", "ALL", "Overall"])
def test_a_doubtful_summary_is_named_and_both_remedies_work(read, label):
    text = f"{TEXT}{label},56,717,0.3\n"
    with pytest.raises(ptjax.InputError, match=f"row 6: town is '{label}'.*--totals drop"):
        read(text)
    assert_same(read(text, totals="drop"))
    assert read(text, totals="keep")["town"].iloc[-1] == label


def as_r_writes(separator):
    lines = CLEAN.set_axis(list("1234")).to_csv(sep=separator, quoting=2, index_label=False)
    return lines.encode()


@pytest.mark.parametrize("columns", [(), ("hits", "n")])
@pytest.mark.parametrize(
    ("data", "name"),
    [
        *((as_r_writes(separator), "in.txt") for separator in " \t,"),
        (gzip.compress(TEXT.encode()), "in.csv.gz"),
        (TEXT.encode("cp1252"), "in.csv"),
        (TEXT.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"), "in.txt"),
        (TEXT.replace("1210", '"$1,210"').replace("-1.25", "(1.25)"), "in.csv"),
        (CLEAN.assign(lift=["50%", "-125 %", "4.5%", "200%"]).to_csv(index=False), "in.csv"),
    ],
    ids=["R", "R tabs", "R commas", "gzip", "1252", "UTF-16", "money", "per cent"],
)
def test_other_forms_read_as_the_clean_file(read, data, name, columns):
    assert_same(read(data, name, columns=columns))


@pytest.mark.parametrize("columns", [(), ("hits", "n")])
def test_columns_parted_or_aligned_by_spaces(read, columns):
    for text in (ALIGNED.to_csv(sep=" ", index=False), ALIGNED.to_string(index=False) + " \n"):
        assert_same(read(text, columns=columns), ALIGNED)
    with pytest.raises(ptjax.InputError, match="row 3 has too few cells"):
        read(ALIGNED.to_string(index=False).replace("120", "   "), columns=columns)


def test_stata_string_views_and_escapes(tmp_path):
    CLEAN.to_stata(tmp_path / "in.dta", write_index=False, version=118)
    table = pa.Table.from_pandas(CLEAN)
    table = table.set_column(0, "town", table["town"].cast(pa.string_view()))
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    for name in ("in.dta", "in.parquet"):
        assert_same(ptjax.read_table(tmp_path / name))
    write_table(labels := pd.DataFrame({"id": ["a_x0041_b", "_x005F_"]}), tmp_path / "out.xlsx")
    assert_same(ptjax.read_table(tmp_path / "out.xlsx"), labels)


def test_a_stated_encoding_and_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("id,x\nОмск,1".encode("cp1251"))))
    assert ptjax.read_table("-", encoding="cp1251", label="id")["x"].to_dict() == {"Омск": 1}


def test_a_file_that_expands_too_far_is_refused(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_EXPANDED_BYTES", 1000)
    with zipfile.ZipFile(book := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet", "1" * 2000)
    for data, name in ((gzip.compress(b"1\n" * 1000), "in.gz"), (book.getvalue(), "in.xlsx")):
        with pytest.raises(ptjax.InputError, match="expands to over 1,000 bytes"):
            read(data, name)


def test_true_and_false_are_numbers(read):
    found = read("died,x\nTRUE,1\nfalse,2\nNA,3\n")["died"]
    np.testing.assert_array_equal(found, [1, 0, np.nan])


def test_suppressed_cells_are_named_and_the_remedy_works(read):
    text = TEXT.replace("14", "<5").replace("33", "*")
    with pytest.raises(ptjax.InputError, match=r"row 2.*--missing '<5'.*not missing at random"):
        read(text)
    np.testing.assert_array_equal(
        read(text, missing=["<5", "*"])["hits"], [np.nan, 120, np.nan, 58]
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [("4%,5,6%", "row 3.*give it a % sign"), ("$4,€5,$6", "row 3.*mixes currencies")],
)
def test_mixed_units_are_named(read, cells, message):
    with pytest.raises(ptjax.InputError, match=message):
        read("x\n" + cells.replace(",", "\n"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["5 mg", "10 mg", "0", "5 mg"], r"'5 mg' in row 0.*C\(g\)"),
        (["control", "drug", "Control", "control"], "'Control' in row 2.*'control'"),
    ],
)
def test_mistyped_categories_are_named(cells, message):
    with pytest.raises(ptjax.InputError, match=message):
        Design.read("hits ~ g", CLEAN.assign(g=cells))
    assert len(Design.read("hits ~ g", CLEAN.assign(g=pd.Categorical(cells))).terms) == 3


def test_the_command_names_per_cents_beside_bare_errors(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("lift,se\n4.5%,0.8\n2%,0.7\n")
    assert main(["shrink", str(tmp_path / "in.csv"), "--normal", "lift", "se"]) == 2
    assert "lift is in per cents" in capsys.readouterr().err


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
def test_polars_and_arrow_tables_and_columns(convert):
    table = convert({"y": [1, None, 3], "n": np.array([4, 5, 6], np.int8), "g": ["a", "b", "a"]})
    data = ptjax.BinomialData(table["y"], table["n"])
    np.testing.assert_array_equal(data.raw_estimates, [0.25, np.nan, 0.5])
    assert Design.read("n ~ g", table).matrix(table)[:, 1].tolist() == [0, 1, 0]


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_a_random_table_in_a_random_dialect_reads_back(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.getbasetemp()
    size, separator = rng.integers(5, 40), str(rng.choice(list(",;\t| ")))
    frame = pd.DataFrame(
        {
            "unit": [f"{rng.choice(['é', 'No. ', 'a,b ', 'x'])}{row}" for row in range(size)],
            "events": rng.poisson(rng.uniform(20, 500), size),
            "lift": rng.normal(size=size).round(4),
        }
    )
    written = frame.copy()
    if total := rng.uniform() < 0.5:
        written.loc[size] = ["Yhteensä", frame["events"].sum(), 0.0]
    options = {"decimal": str(rng.choice([".", ","])), "quoting": int(rng.integers(2))}
    text = written.to_csv(
        sep=separator, index=False, lineterminator=rng.choice(["\n", "\r\n"]), **options
    )
    text = (
        rng.choice(["", "Report\n\n", "# made today\n"])
        + text
        + rng.choice(["", '\n"Note: new"\n'])
    )
    data, path = (
        text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])),
        folder / "in.txt",
    )
    if rng.uniform() < 0.5:
        data, path = gzip.compress(data), folder / "in.txt.gz"
    path.write_bytes(data)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert_same(ptjax.read_table(path, columns=["lift"][: rng.integers(2)]), frame)
    assert total == any("totals" in str(each.message) for each in said)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_a_numeric_code_is_missing_in_every_format(tmp_path, suffix):
    path = tmp_path / f"coded{suffix}"
    write_table(CLEAN.assign(hits=[14, -99, 33, 58], lift=[0.5, 1.5, -99.0, 2.0]), path)
    found = ptjax.read_table(path, missing=["-99"])[["hits", "lift"]].astype(float)
    np.testing.assert_array_equal(found.T, [[14, np.nan, 33, 58], [0.5, 1.5, np.nan, 2]])
