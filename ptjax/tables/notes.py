"""Rows of prose among a table's data: comments and footnotes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ptjax.tables.columns import is_number, is_word

_COMMENT = re.compile(r"#([ #]|$)")
_NOTE = re.compile(r"(?i)[*†]+ |(data )?(sources?|notes?) ?:|-{3,}$")
_MOST_FOOTNOTES, _LABELS_COMPARED = 1000, 1000

Cells = Sequence[pa.ChunkedArray]


def find_notes(text: Cells, filled: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which rows are prose. A cell is null where its row ended early. `filled` is by row."""
    notes: NDArray[np.bool_] = np.zeros(len(filled), bool)
    marked = np.flatnonzero(pc.starts_with(text[0], "#").fill_null(False).to_numpy())
    notes[marked] = [_is_comment(row) for row in _rows(text, marked)]
    if len(text) > 1:
        rows = np.flatnonzero(filled & ~notes)
        notes[rows[_first_footnote(text, rows, filled) :]] = True
    return notes


def _rows(text: Cells, positions: NDArray) -> list[tuple[str | None, ...]]:
    # Taking rows joins all of a column's chunks, so cut it short first.
    first = positions.min(initial=len(text[0]))
    columns = (cells[first:].take(positions - first).to_pylist() for cells in text)
    return list(zip(*columns, strict=True))


def _is_comment(row: Sequence[str | None]) -> bool:
    """A label such as #12 has data beside it, and a cell such as #DIV/0! is no comment."""
    first, *others = (cell or "" for cell in row)
    if _COMMENT.match(first):
        return True
    return is_word(first) and not first.endswith(("!", "?")) and not any(map(is_number, others))


def _first_footnote(text: Cells, rows: NDArray, filled: NDArray[np.bool_]) -> int:
    """Where among `rows` the prose under the table starts, or else their number.

    Only rows under the last one with data can be footnotes. A lone label there is a unit with
    missing values, unless it is set apart from the units or does not look like their labels.
    """
    tail = _rows(text, rows[-_MOST_FOOTNOTES:])
    count = 0
    for row in reversed(tail):
        cells = [cell for cell in row if cell]
        if not _NOTE.match(cells[0]) and (
            not is_word(cells[0])
            or (cells[1:] and row[-1] is not None and any(map(is_number, cells)))
        ):
            break
        count += 1
    end = len(rows) - count
    if not 0 < end < len(rows):
        return len(rows)
    above = _rows(text, rows[max(end - _LABELS_COMPARED, 0) : end])
    longest = [
        max((len(x) for x in column if x and is_word(x)), default=0)
        for column in zip(*above, strict=True)
    ]
    for index, row in enumerate(tail[-count:], end):
        place, cell = next((place, cell) for place, cell in enumerate(row) if cell)
        apart = not filled[rows[index] - 1] and filled[rows[0] : rows[end - 1]].all()
        unlike = not longest[place] or (len(cell) > 2 * longest[place] and cell.count(" ") > 2)
        if _NOTE.match(cell) or apart or unlike or row[-1] is None:
            return index
    return len(rows)
