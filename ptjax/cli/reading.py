"""Delimited text, xlsx and Parquet files, read into named columns with their row numbers."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.cli.columns import Column, is_number, is_word
from ptjax.cli.headers import HEAD_ROWS, Header, find_header, find_separator

_HEAD_LENGTH = 1 << 17  # The csv module's limit on one cell.
_BATCH_ROWS = 50_000
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Sheet(NamedTuple):
    names: list[str]
    columns: list[Column]
    rows: NDArray[np.int64]
    usual_decimal: str | None = None


def read_sheet(path: Path, wanted: Sequence[str]) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        sheet = _read_parquet(path)
    elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        sheet = _read_workbook(path, wanted)
    else:
        sheet = _read_text(path, wanted)
    if not sheet.rows.size:
        raise InputError(f"{path} has no rows of data")
    return sheet


def _read_parquet(path: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(path).read()
    except pa.ArrowException as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None
    columns = []
    for cells in table.columns:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        columns.append(Column(pc.utf8_trim_whitespace(cells) if Column(cells).is_text else cells))
    return Sheet([name.strip() for name in table.column_names], columns, np.arange(len(table)) + 1)


def _read_workbook(path: Path, wanted: Sequence[str]) -> Sheet:
    """The first visible sheet that has the most wanted names."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    found = []
    try:
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible == SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                    head = sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS)
                    header = find_header([list(map(_spell, row)) for row in head], wanted)
                    if any(header.cells):
                        found.append((header, sheet))
    except CalamineError as error:
        raise InputError(f"cannot read {path} as a spreadsheet: {error}") from None
    if not found:
        raise InputError(f"{path} is empty")
    header, sheet = max(found, key=lambda each: each[0].matches)
    grid = list(zip(*sheet.to_python(skip_empty_area=False)[header.position + 1 :], strict=True))
    text = [pa.chunked_array([list(map(_spell, cells))], pa.string()) for cells in grid]
    stored = [
        np.array([c if type(c) in (int, float) else np.nan for c in cs], float) for cs in grid
    ]
    return _tidy(path, header, text, stored)


def _spell(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _read_text(path: Path, wanted: Sequence[str]) -> Sheet:
    data = path.read_bytes()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} is not UTF-8 text (see line {line}): save it as CSV UTF-8, xlsx or Parquet"
        ) from None
    separator, header = find_separator(text[:_HEAD_LENGTH], wanted)
    if not any(header.cells):
        raise InputError(f"{path} is empty")
    if len(header.cells) == 1:
        # This is how writers tell a lone missing cell from a blank row.
        data = re.sub(rb'(?<=[\r\n])""(?=[\r\n]|\Z)', b"NA", data) if b'""' in data else data
    cells = _split_regular(data, separator, header) or _split_any(path, data, separator, header)
    sheet = _tidy(path, header, cells)._replace(usual_decimal="," if separator == ";" else ".")
    last_line = re.split(r"[\r\n]", text[-_HEAD_LENGTH:].rstrip(" \r\n"))[-1]
    if len(sheet.names) > 1 and is_word(last_line.strip()) and not {separator, '"'} & {*last_line}:
        raise InputError(
            f"{path}, row {sheet.rows[-1]}: {last_line[:60]!r} looks like a footnote. "
            "Delete it, or give it its other cells if it is data"
        )
    return sheet


def _split_regular(data: bytes, separator: str, header: Header) -> list[pa.ChunkedArray] | None:
    """Split with Arrow, which is fast, if every row is one line as wide as the header."""
    if f'{separator} "'.encode() in data:
        return None
    names = [str(index) for index in range(len(header.cells))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=header.position + 1),
            pyarrow.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow lets a stray quote swallow the rows after it, so count them.
    ends = data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
    lines = ends + (not data.endswith((b"\n", b"\r")))
    return table.columns if header.position + 1 + len(table) == lines else None


def _split_any(path: Path, data: bytes, separator: str, header: Header) -> list[pa.ChunkedArray]:
    """Split rows of any length, with line breaks in their cells."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width, row_number = len(header.cells), header.position + 1
    chunks: list[list[pa.Array]] = [[] for _ in range(width + 1)]
    rows = islice(reader, row_number, None)
    try:
        while True:
            batch = []
            for row in islice(rows, _BATCH_ROWS):
                row_number += 1
                # Cells past the header share one last column, which `_tidy` requires to be empty.
                batch.append(row if len(row) <= width else [*row[:width], " ".join(row[width:])])
            if not batch:
                return [pa.chunked_array(each, pa.string()) for each in chunks]
            columns = zip_longest(chunks, *batch, fillvalue="")
            for each, *cells in columns:
                each.append(pa.array(cells, pa.string()))
    except csv.Error as error:
        raise InputError(
            f"{path}, row {row_number + 1}: a quote is unclosed or misplaced ({error})"
        ) from None


def _tidy(
    path: Path,
    header: Header,
    text: Sequence[pa.ChunkedArray],
    stored: Sequence[NDArray[np.float64]] = (),
) -> Sheet:
    """Drop empty rows and empty unnamed columns, and refuse rows that are not plainly data."""
    first = header.position + 2
    if all(map(is_number, filter(None, header.cells))):
        raise InputError(f"{path}, row {first - 1} holds only numbers: add column names above it")
    text = [pc.utf8_trim_whitespace(cells) for cells in text]
    filled = [pc.not_equal(cells, "").to_numpy() for cells in text]
    kept = np.logical_or.reduce(filled) if filled else np.empty(0, bool)
    rows = np.flatnonzero(kept)
    if not rows.size:
        return Sheet([], [], rows)

    last_named = max(index for index, name in enumerate(header.cells) if name)
    names, columns = [], []
    for index, cells in enumerate(text):
        name = header.cells[index] if index <= last_named else ""
        if not name and not filled[index].any():
            continue
        if index > last_named:
            row = int(filled[index].argmax())
            raise InputError(
                f"{path}, row {first + row}: {cells[row].as_py()!r} lies past the last column "
                "name. Name its column, or put quotes around any cell that holds the separator"
            )
        if _TOTAL.fullmatch(cells[rows[-1]].as_py()) and _stands_alone(cells, int(rows[-1])):
            raise InputError(
                f"{path}, row {first + rows[-1]}: {cells[rows[-1]].as_py()!r} looks like a row of "
                "totals. Delete it, or change its label if it is data"
            )
        names.append(name or f"column_{index + 1}")
        numbers = stored[index][kept] if stored else None
        columns.append(Column(cells if kept.all() else cells.filter(kept), numbers))

    if gaps := rows[-1] - rows[0] + 1 - rows.size:
        row = int(first + rows[0] + kept[rows[0] :].argmin())
        warnings.warn(f"{path}: skipped {gaps} empty row(s), from row {row}", stacklevel=2)
    return Sheet(names, columns, first + rows)


def _stands_alone(cells: pa.ChunkedArray, row: int) -> bool:
    """Whether no earlier row has this label, as it would if the label named a category."""
    return pc.index(cells, cells[row]).as_py() == row
