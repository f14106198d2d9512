"""Writing a DataFrame with every digit of its numbers, and with text that stays text."""

import codecs
import io
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ptjax.checks import InputError
from ptjax.numerics.files import replacing
from ptjax.tables.columns import matches
from ptjax.tables.names import distinct_names

if TYPE_CHECKING:
    import pandas as pd

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767

_BATCH_ROWS = 100_000
_FORMULA = r"^\s*[-=+@]"
_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # In xlsx, _x0041_ would stand for A.
_SIGNED_NUMBER = r"^[-+][0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$"


def write_frame(frame: "pd.DataFrame", path: Path | None) -> None:
    names = distinct_names(map(str, frame.columns))
    table = pa.table([_to_arrow(series) for _, series in frame.items()], names)
    if path is None:
        for block in _delimited(_as_text(table), ","):
            _print(block)
        return
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".parquet":
            from pyarrow.parquet import write_table

            write_table(table, scratch)
        elif suffix == ".xlsx":
            _write_workbook(_as_text(table), scratch)
        else:
            _write_text(_as_text(table), scratch, "\t" if suffix == ".tsv" else ",")


def _to_arrow(series: "pd.Series") -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:  # Objects of several types.
        return pa.array(series.map(str, na_action="ignore"), from_pandas=True)


def _as_text(table: pa.Table) -> pa.Table:
    """Turn every column that does not hold numbers into strings."""

    def convert(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return cells
        try:
            return cells.cast(pa.string())
        except pa.ArrowException:  # Lists, records or bytes from a Parquet file.
            return pa.chunked_array([[c if c is None else str(c) for c in cells.to_pylist()]])

    return pa.table(list(map(convert, table.columns)), table.column_names)


def _print(block: bytes) -> None:
    """Send UTF-8 to stdout whatever the locale, unless stdout takes text only."""
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
    else:
        sys.stdout.write(block.decode())


def _write_text(table: pa.Table, path: Path, separator: str) -> None:
    text = [pa.array(table.column_names), *(c for c in table.columns if c.type == pa.string())]
    with path.open("wb") as file:
        # Excel needs the mark to read accents. Some programs trip on it, so plain files have none.
        if not all(pc.all(pc.string_is_ascii(cells), min_count=0).as_py() for cells in text):
            file.write(codecs.BOM_UTF8)
        file.writelines(_delimited(table, separator))


def _delimited(table: pa.Table, separator: str) -> Iterator[bytes]:
    header = pa.table([[name] for name in table.column_names], table.column_names)
    if table.num_columns == 1 and table[0].null_count:  # An empty line would be no row at all.
        table = pa.table([table[0].cast(pa.string()).fill_null("NA")], table.column_names)
    for part in (header, table):
        columns = [_defuse(c) if c.type == pa.string() else c for c in part.columns]
        # Arrow quotes all strings or none.
        quote = any(matches(c, '[",;\t\r\n]').any() for c in columns if c.type == pa.string())
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if quote else "none"
        )
        for batch in pa.table(columns, part.column_names).to_batches(_BATCH_ROWS):
            block = io.BytesIO()
            pyarrow.csv.write_csv(batch, block, options)
            yield block.getvalue()


def _defuse(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = matches(cells, _FORMULA)
    if not risky.any():
        return cells
    risky = risky & ~matches(cells, _SIGNED_NUMBER)
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)


def _write_workbook(table: pa.Table, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    text = [cells for cells in table.columns if cells.type == pa.string()]
    longest = max((pc.max(pc.utf8_length(cells)).as_py() or 0 for cells in text), default=0)
    for size, most, what in (
        (table.num_rows, MAX_SHEET_ROWS, "rows"),
        (table.num_columns, MAX_SHEET_COLUMNS, "columns"),
        (longest, MAX_CELL_LENGTH, "characters in a cell"),
    ):
        if size > most:
            raise InputError(f"xlsx holds {most:,} {what}, not {size:,}: write .csv or .parquet")

    book = Workbook(write_only=True)
    sheet = book.create_sheet("ptjax")

    def cell(value: str | float | None) -> Any:
        if value is None or value == "":
            return None
        # Left to itself, openpyxl rounds to 16 digits and takes "=..." for a formula.
        result = WriteOnlyCell(
            sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", _ESCAPE.sub("_x005F_", str(value)))
        )
        if isinstance(value, str):
            result.data_type = "s"
            if value.startswith(("=", "+", "-", "@")):
                result.quotePrefix = True  # It stays text when the cell is edited, too.
        elif math.isfinite(value) and (isinstance(value, float) or abs(value) < 10**15):
            result.data_type = "n"
        return result

    sheet.append(list(map(cell, table.column_names)))
    for batch in table.to_batches(_BATCH_ROWS):
        for row in zip(*(cells.to_pylist() for cells in batch.columns), strict=True):
            sheet.append(list(map(cell, row)))
    book.save(path)
