"""Delimited text, workbooks, Parquet and Stata files, as named columns with their row numbers."""

import csv
import io
import re
import struct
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
from ptjax.tables.columns import Column, is_number
from ptjax.tables.headers import HEAD_ROWS, Header, find_header, find_separator
from ptjax.tables.notes import find_notes
from ptjax.tables.sources import read_text, require_small_archive

_HEAD_LENGTH = 1 << 17  # The csv module's limit on one cell.
_BATCH_ROWS = 50_000


class Sheet(NamedTuple):
    names: list[str]
    columns: list[Column]
    rows: NDArray[np.int64]
    usual_decimal: str | None = None
    left_out: tuple[tuple[str, NDArray[np.int64]], ...] = ()  # Why, and the rows' numbers.


def read_sheet(path: Path, wanted: Sequence[str], encoding: str | None) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq", ".dta"):
        sheet = _read_typed(path)
    elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        require_small_archive(path)
        sheet = _read_workbook(path, wanted)
    else:
        sheet = _read_text(path, wanted, encoding)
    if not sheet.rows.size:
        raise InputError(f"{path} has no rows of data")
    return sheet


def _read_typed(path: Path) -> Sheet:
    try:
        if path.suffix.lower() == ".dta":
            import pandas as pd

            frame = pd.read_stata(path)
            # A column with labels for only some of its values mixes them with numbers.
            for name in frame.select_dtypes("category"):
                frame[name] = frame[name].cat.rename_categories(_spell)
            table = pa.Table.from_pandas(frame)
        else:
            from pyarrow.parquet import ParquetFile

            table = ParquetFile(path).read()
    except (pa.ArrowException, ValueError, struct.error) as error:
        raise InputError(f"cannot read {path} as a {path.suffix} file: {error}") from None
    columns = []
    for cells in table.columns:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if pa.types.is_string_view(cells.type):
            cells = cells.cast(pa.large_string())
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


def _read_text(path: Path, wanted: Sequence[str], encoding: str | None) -> Sheet:
    text = read_text(path, encoding)
    if "\0" in text[:_HEAD_LENGTH]:
        raise InputError(
            f"{path} is not plain text: give it its usual suffix, or state its --encoding"
        )
    separator, header = find_separator(text[:_HEAD_LENGTH], wanted)
    if not any(header.cells):
        raise InputError(f"{path} is empty")
    if separator == " " and ("  " in text or " \n" in text or "\n " in text or " \r" in text):
        tidied = str.strip if '"' in text else lambda line: " ".join(line.split())
        text = "\n".join(map(tidied, io.StringIO(text)))
    data = text.encode()
    if len(header.cells) == 1:
        # This is how writers tell a lone missing cell from a blank row.
        data = re.sub(rb'(?<=[\r\n])""(?=[\r\n]|\Z)', b"NA", data) if b'""' in data else data
    cells = _split_regular(data, separator, header) or _split_any(path, data, separator, header)
    sheet = _tidy(path, header, cells, whole_rows=separator == " ")
    return sheet._replace(usual_decimal="," if separator == ";" else ".")


def _split_regular(data: bytes, separator: str, header: Header) -> list[pa.ChunkedArray] | None:
    """Split with Arrow, which is fast, if every row is one line as wide as the header."""
    quoted = b'"' in data
    if quoted and f'{separator} "'.encode() in data:
        return None
    names = [str(index) for index in range(len(header.cells))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=header.position + 1),
            pyarrow.csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, newlines_in_values=quoted
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if not quoted:
        return table.columns
    # Arrow lets a stray quote swallow the rows after it, so count them.
    ends = data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
    lines = ends + (not data.endswith((b"\n", b"\r")))
    return table.columns if header.position + 1 + len(table) == lines else None


def _split_any(path: Path, data: bytes, separator: str, header: Header) -> list[pa.ChunkedArray]:
    """Split rows of any length, with line breaks in their cells. Absent cells are null."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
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
            columns = zip_longest(chunks, *batch)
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
    whole_rows: bool = False,
) -> Sheet:
    """Drop empty rows, notes and empty unnamed columns, and refuse rows that are not plainly data.

    With `whole_rows` no row may end early, since nothing would show which cell it lacks.
    """
    first, width = header.position + 2, len(header.cells)
    if all(map(is_number, filter(None, header.cells))):
        raise InputError(f"{path}, row {first - 1} holds only numbers: add column names above it")
    text = [pc.utf8_trim_whitespace(cells) for cells in text]
    filled = [pc.not_equal(cells, "").fill_null(False).to_numpy() for cells in text]
    if not filled or not (occupied := np.logical_or.reduce(filled[:width])).any():
        return Sheet([], [], np.empty(0, np.int64))
    notes = find_notes(text[:width], occupied)
    kept = np.logical_or.reduce(filled) & ~notes
    rows, filled = np.flatnonzero(kept), [each & kept for each in filled]
    if not rows.size:
        return Sheet([], [], rows)
    if whole_rows and (short := kept & ~filled[width - 1]).any():
        raise InputError(
            f"{path}, row {first + short.argmax()} has too few cells, and spaces do not show which "
            "is missing: write NA in its place"
        )

    last_named = max(index for index, name in enumerate(header.cells) if name)
    names, columns = [], []
    for index, cells in enumerate(text):
        name = header.names[index] if index <= last_named else ""
        if not name and not filled[index].any():
            continue
        if index > last_named:
            row = int(filled[index].argmax())
            raise InputError(
                f"{path}, row {first + row}: {cells[row].as_py()!r} lies past the last column "
                "name. Name its column, or put quotes around any cell that holds the separator"
            )
        names.append(name or f"column_{index + 1}")
        numbers = stored[index][kept] if stored else None
        columns.append(Column((cells if kept.all() else cells.filter(kept)).fill_null(""), numbers))

    gaps = rows[0] + np.flatnonzero(~(kept | notes)[rows[0] : rows[-1]])
    left_out = ("empty", first + gaps), ("comments or footnotes", first + np.flatnonzero(notes))
    return Sheet(names, columns, first + rows, left_out=left_out)
