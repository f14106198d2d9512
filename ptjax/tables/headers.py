"""Finding the header among the first rows of a file, and the separator of a text file."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ptjax.tables.columns import is_number, is_word
from ptjax.tables.names import name_key

HEAD_ROWS = 200

# A tie goes to the earlier one. The comma is last because numbers and labels hold commas too.
_SEPARATORS = "\t;|, "
_LEAST_SPACED_SHARE = 0.6  # Names and labels hold spaces too, so those must fit most rows.


class Header(NamedTuple):
    matches: int  # How many of the wanted names it has.
    position: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        """Without the mark of a header that is written as a comment."""
        return [self.cells[0].removeprefix("# "), *self.cells[1:]]


def find_header(head: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header:
    """The first row with the most `wanted` names, or else the wordiest row above the data."""
    rows = [[cell.strip() for cell in row] for row in head] or [[]]
    keys = {name_key(name) for name in wanted if not is_number(name)} - {""}
    found = (
        [len(keys & {name_key(x.removeprefix("# ")) for x in row}) for row in rows] if keys else [0]
    )
    if max(found):
        position = found.index(max(found))
        return Header(max(found), position, rows[position])

    filled = [sum(map(bool, row)) for row in rows] + [0]
    usual = max(Counter(filter(None, reversed(filled))).most_common(1), default=(0, 0))[0]
    data = (i for i, row in enumerate(rows) if filled[i] >= usual and any(map(is_number, row)))
    last = next(data, len(rows) - 1)
    # A row with numbers is the header only if no row above could name its last cell. R writes
    # one name too few.
    if (
        any(map(is_number, rows[last]))
        and any(_extent(row) >= _extent(rows[last]) for row in rows[:last])
    ) or _is_one_name_short(rows[last - 1] if last else [], rows[last]):
        last -= 1
    # In a file of one column, only the blank row below a title tells it from the header.
    # A title that spaces have split is wider than the rows below it.
    widest = max(map(len, rows[last + 1 :]), default=len(rows[last]))

    def merit(i: int) -> tuple:
        words, is_comment = sum(map(is_word, rows[i])), "".join(rows[i]).startswith("#")
        return (
            words * (len(rows[i]) <= widest),
            words,
            not is_comment,
            filled[i] > 0,
            filled[i + 1] > 0,
        )

    position = max(range(last + 1), key=merit)
    return Header(0, position, rows[position])


def _is_one_name_short(above: Sequence[str], row: Sequence[str]) -> bool:
    return 0 < len(above) == len(row) - 1 and all(map(is_word, above)) and is_number(row[-1])


def _extent(row: Sequence[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _has_row_names(header: Header, body: list[list[str]], separator: str, text: str) -> bool:
    """Whether every row starts with a name that has no cell in the header, as R writes them."""
    if not body or any(len(row) != len(header.cells) + 1 or not row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    quoted = f'"{names[0]}"{separator}' in text
    if separator in ", " and not quoted:
        # These also stand inside numbers, as in 5,13 and 1 200, which would have the same effect.
        in_order = names == [str(number) for number in range(1, len(names) + 1)]
        pointed = any("." in cell for row in body for cell in row[1:])
        return len(set(names)) == len(names) and (
            pointed if separator == "," else len(header.cells) > 1 or in_order
        )
    return len(set(names)) == len(names)


def find_separator(text: str, wanted: Sequence[str]) -> tuple[str, Header]:
    """The separator under which the most rows have as many cells as the header.

    A header of one cell makes a table of one column, so the comma in 5,13 splits nothing.
    """

    def attempt(separator: str) -> tuple[tuple[float, ...], str, Header]:
        lines = io.StringIO(text, newline="")
        stripped = (line.strip(" \r\n") for line in lines) if separator == " " else lines
        head = list(
            islice(csv.reader(stripped, delimiter=separator, skipinitialspace=True), HEAD_ROWS)
        )
        if head and "".join(head[0]).lower().startswith("sep="):
            head[0] = []  # Excel's hint.
        header = find_header(head, wanted)
        body = [row for row in head[header.position + 1 :] if any(row) and row[0][:1] != "#"]
        if _has_row_names(header, body, separator, text):
            header = header._replace(cells=["", *header.cells])
        width = len(header.cells)
        fits = [len(row) == width for row in body]
        share = (sum(fits) + 1) / (len(fits) + 1)
        if separator == " " and (
            share < _LEAST_SPACED_SHARE or not any(is_number(x) for row in body for x in row[1:])
        ):
            return (-1,), separator, header
        named = not any(map(is_number, header.cells)) and '"' not in "".join(header.cells)
        return (header.matches, share * (width > 1) * (1 + named), share), separator, header

    return max(map(attempt, _SEPARATORS), key=lambda result: result[0])[1:]
