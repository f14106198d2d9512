"""One column of a file, and the numbers that its cells spell under either decimal mark."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ptjax.checks import InputError, RowError

if TYPE_CHECKING:
    import pandas as pd

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", ".")

_SPACERS = " '’\u00a0\u2009\u202f"
_GROUPERS = {".": "," + _SPACERS, ",": "." + _SPACERS}
_NUMERALS = {
    mark: rf"(?i)^[-+−]?((([1-9][0-9]{{0,2}}([{groupers}][0-9]{{3}})+|[0-9]+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(e[-+−]?[0-9]+)?|inf|infinity)$"
    for mark, groupers in _GROUPERS.items()
}
# Postcodes, telephone numbers, and identifiers too long for a float.
_CODE = r"^(0[0-9]+|\+[0-9 ]{7,}|-?[0-9]{16,})$"


def is_number(cell: str) -> bool:
    return any(re.match(pattern, cell) for pattern in _NUMERALS.values())


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not is_number(cell)


def matches(cells: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy()


class Column:
    """Trimmed text, or values of a type that the file states.

    A spreadsheet column may mix text with true numbers. `stored` holds those, and NaN elsewhere.
    """

    def __init__(self, cells: pa.ChunkedArray, stored: NDArray[np.float64] | None = None) -> None:
        self.cells, self.stored = cells, stored
        self.is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
        self._readings: dict[str, tuple[NDArray[np.float64], NDArray[np.intp]]] = {}

    def numbers(self, name: str, mark: str | None) -> NDArray[np.float64]:
        """The values under the decimal `mark`. Without one, each must be the same under both."""
        if not self.is_text:
            try:
                return self.cells.cast(pa.float64(), safe=False).to_numpy()
            except pa.ArrowException:
                raise InputError(f"{name} holds {self.cells.type}: it must hold numbers") from None
        values, unread = self._read(mark or ".")
        if unread.size:
            words = np.intersect1d(self._read(".")[1], self._read(",")[1])
            if words.size:
                rule = "it must be a number, or empty if it is missing"
                raise self._error(name, int(words[0]), rule)
            rule = f"the decimal mark is taken to be {mark or '.'!r}. Use one mark throughout"
            raise self._error(name, unread[0], f"{rule}, and give it with --decimal")
        if mark is None and self.ambiguous.size:
            row = self.ambiguous[0]
            point, comma = (f"{self._read(each)[0][row]:g}" for each in ".,")
            rule = f"pass --decimal . if that means {point}, or --decimal , if it means {comma}"
            raise self._error(name, row, rule)
        return values if self.stored is None else np.fmax(values, self.stored)

    def labels(self) -> NDArray[np.object_]:
        return self.cells.cast(pa.large_string()).fill_null("").to_numpy()

    def series(self) -> "pd.Series":
        import pandas as pd

        if pa.types.is_integer(self.cells.type) and self.cells.null_count:
            # As floats, long identifiers would lose digits.
            return self.cells.to_pandas(types_mapper=pd.ArrowDtype)
        if self.is_text:
            return pc.if_else(pc.equal(self.cells, ""), None, self.cells).to_pandas()
        return self.cells.to_pandas()

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if the cells themselves show it."""
        if not self.is_text or not (self.has_commas or self._contains(".")):
            return None
        head = self._text[:100]
        if not self.has_commas and _parse(head, ",")[1].size > _parse(head, ".")[1].size:
            return "."  # Spares most files a second reading.
        point, comma = (self._read(mark)[1].size for mark in ".,")
        return None if point == comma else "." if point < comma else ","

    @cached_property
    def ambiguous(self) -> NDArray[np.intp]:
        """The rows, such as 1,234, whose value depends on the decimal mark."""
        if not self.is_text or not (self.has_commas or self._contains(".")):
            return np.empty(0, np.intp)
        point, comma = self._read(".")[0], self._read(",")[0]
        return np.flatnonzero((point < comma) | (point > comma))

    @cached_property
    def has_commas(self) -> bool:
        return self._contains(",")

    @cached_property
    def is_numeric(self) -> bool:
        """Whether this is text that one decimal mark turns into numbers, not all missing."""
        if not self.is_text or any(is_word(cell or "") for cell in self._text[:100].to_pylist()):
            return False
        values, unread = self._read(self.decimal or ".")
        return not unread.size and (self.stored is not None or not np.isnan(values).all())

    @cached_property
    def has_codes(self) -> bool:
        """Whether the cells are labels that numbers would spoil: 007, or 1.1 beside 1.10."""
        spellings = pc.unique(self._text[:10_000]).drop_null()
        values = Column(pa.chunked_array([spellings]))._read(self.decimal or ".")[0]
        values = values[~np.isnan(values)]
        return np.unique(values).size < values.size or bool(matches(self._text, _CODE).any())

    @cached_property
    def _text(self) -> pa.ChunkedArray:
        """The cells that are left to parse, with null for the rest."""
        skip = pc.equal(self.cells, "")
        if self.stored is not None:
            skip = pc.or_(skip, pa.array(~np.isnan(self.stored)))
        return pc.if_else(skip, None, self.cells) if pc.any(skip).as_py() else self.cells

    def _contains(self, mark: str) -> bool:
        return bool(pc.any(pc.match_substring(self._text, mark)).as_py())

    def _read(self, mark: str) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        if mark not in self._readings:
            self._readings[mark] = _parse(self._text, mark)
        return self._readings[mark]

    def _error(self, name: str, row: int, rule: str) -> RowError:
        return RowError(name, int(row), repr(self.cells[row].as_py()[:60]), rule)


def _parse(text: pa.ChunkedArray, mark: str) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Values under one decimal mark, and the rows that are neither numbers nor missing."""
    if mark == ".":
        try:
            return text.cast(pa.float64()).to_numpy(), np.empty(0, np.intp)
        except pa.ArrowInvalid:
            pass
    numeric = matches(text, _NUMERALS[mark])
    others = np.flatnonzero(~numeric)
    missing = pc.is_in(pc.utf8_lower(text.take(others)).fill_null(""), pa.array(MISSING))
    plain, groupers = text.filter(numeric), f"[{_GROUPERS[mark]}]"
    if matches(plain, groupers).any():  # Looking costs far less than replacing.
        plain = pc.replace_substring_regex(plain, groupers, "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    values = np.full(len(text), np.nan)
    values[numeric] = plain.cast(pa.float64()).to_numpy()
    return values, others[~missing.to_numpy()]
