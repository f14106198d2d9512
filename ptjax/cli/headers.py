"""Finding the header among the first rows of a file, and the separator of a text file."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ptjax.cli.columns import is_number, is_word
from ptjax.cli.names import name_key

HEAD_ROWS = 200

# A tie goes to the earlier one. The comma is last because numbers and labels hold commas too.
_SEPARATORS = "\t;|,"


class Header(NamedTuple):
    matches: int  # How many of the wanted names it has.
    position: int
    cells: list[str]


def find_header(head: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header:
    """The first row with the most `wanted` names, or else the wordiest row above the data."""
    rows = [[cell.strip() for cell in row] for row in head] or [[]]
    keys = {name_key(name) for name in wanted if not is_number(name)} - {""}
    found = [len(keys.intersection(map(name_key, row))) for row in rows] if keys else [0]
    if max(found):
        position = found.index(max(found))
        return Header(max(found), position, rows[position])

    filled = [sum(map(bool, row)) for row in rows] + [0]
    usual = max(Counter(filter(None, reversed(filled))).most_common(1), default=(0, 0))[0]
    data = (i for i, row in enumerate(rows) if filled[i] >= usual and any(map(is_number, row)))
    last = next(data, len(rows) - 1)
    # A row with numbers is the header only if no row above could name its last cell.
    if any(map(is_number, rows[last])) and any(
        _extent(row) >= _extent(rows[last]) for row in rows[:last]
    ):
        last -= 1
    # In a file of one column, only the blank row below a title tells it from the header.
    position = max(
        range(last + 1),
        key=lambda i: (sum(map(is_word, rows[i])), filled[i] > 0, filled[i + 1] > 0),
    )
    return Header(0, position, rows[position])


def _extent(row: Sequence[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def find_separator(text: str, wanted: Sequence[str]) -> tuple[str, Header]:
    """The separator under which the most rows have as many cells as the header.

    A header of one cell makes a table of one column, so the comma in 5,13 splits nothing.
    """

    def attempt(separator: str) -> tuple[tuple[int, float, float], str, Header]:
        lines = io.StringIO(text, newline="")
        head = list(
            islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEAD_ROWS)
        )
        if head and "".join(head[0]).lower().startswith("sep="):
            head[0] = []  # Excel's hint.
        header = find_header(head, wanted)
        width = len(header.cells)
        fits = [len(row) == width for row in head[header.position :] if any(row)]
        share = sum(fits) / max(len(fits), 1)
        return (header.matches, share * (width > 1), share), separator, header

    return max(map(attempt, _SEPARATORS), key=lambda result: result[0])[1:]
