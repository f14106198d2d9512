"""One column of a file, and the numbers that its cells spell under either decimal mark."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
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
# Postcodes, telephone numbers, identifiers too long for a float, and numbers too small for one.
_CODE = r"^(0[0-9]+|\+[0-9 ]{7,}|-?[0-9]{16,}|.*[eE]-0*([3-9][0-9]{2}|[0-9]{4,}))$"
_CURRENCY = "[$€£¥]"
_SIGN = f"[ \u00a0\u202f]*({_CURRENCY}|%)[ \u00a0\u202f]*"
_BRACKETED = r"^\((.*)\)$"
_SUPPRESSED = re.compile(r"[*<>≤≥]")


@lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    cell = re.sub(_BRACKETED, r"-\1", re.sub(_SIGN, "", cell))
    return any(re.match(pattern, cell) for pattern in _NUMERALS.values())


def is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not is_number(cell)


def matches(cells: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy()


def _may_hold(cells: pa.ChunkedArray, characters: str) -> bool:
    """False if no cell has any of these. Raw bytes are far quicker to search than cells."""
    blocks = (bytes(chunk.buffers()[2] or b"") for chunk in cells.chunks)
    last_bytes = {each.encode()[-1] for each in characters}
    return any(byte in block for block in blocks for byte in last_bytes)


class Column:
    """Trimmed text, or values of a type that the file states.

    A spreadsheet column may mix text with true numbers. `stored` holds those, and NaN elsewhere.
    `missing` lists further cells that stand for no value.
    """

    def __init__(
        self,
        cells: pa.ChunkedArray,
        stored: NDArray[np.float64] | None = None,
        missing: Sequence[str] = (),
    ) -> None:
        self.cells, self.stored, self.missing = cells, stored, missing
        self.is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
        self._readings: dict[str, tuple[NDArray[np.float64], NDArray[np.intp]]] = {}

    def declare_missing(self, cells: list[str]) -> None:
        """Call it before any reading. A code such as -99 may be stored as a number."""
        if not cells:
            return
        self.missing, codes = cells, _parse(pa.chunked_array([cells], pa.string()), ".")[0]
        if self.stored is not None:
            is_code = np.isin(self.stored, codes)
            self.stored = np.where(is_code, np.nan, self.stored)
            self.cells = pc.if_else(is_code, "", self.cells)
        elif pa.types.is_integer(self.cells.type) or pa.types.is_floating(self.cells.type):
            self.cells = pc.if_else(np.isin(self.cells.to_numpy(), codes), None, self.cells)

    def numbers(self, name: str, mark: str | None) -> NDArray[np.float64]:
        """The values under the decimal `mark`. Without one, each must be the same under both."""
        if not self.is_text:
            try:
                return self.cells.cast(pa.float64(), safe=False).to_numpy()
            except pa.ArrowException:
                raise InputError(f"{name} holds {self.cells.type}: it must hold numbers") from None
        if self.is_boolean:
            return (
                pc.index_in(pc.utf8_lower(self._given), pa.array(["false", "true"]))
                .cast(pa.float64())
                .to_numpy()
            )
        values, unread = self._read(mark or ".")
        if unread.size:
            words = np.intersect1d(self._read(".")[1], self._read(",")[1])
            if words.size:
                raise self._error(name, int(words[0]), _remedy(self.cells[words[0]].as_py()))
            rule = f"the decimal mark is taken to be {mark or '.'!r}. Use one mark throughout"
            raise self._error(name, unread[0], f"{rule}, and give it with --decimal")
        if mark is None and self.ambiguous.size:
            row = self.ambiguous[0]
            point, comma = (f"{self._read(each)[0][row]:g}" for each in ".,")
            rule = f"pass --decimal . if that means {point}, or --decimal , if it means {comma}"
            raise self._error(name, row, rule)
        values = self._in_one_unit(name, values) if self._has_signs else values
        return values if self.stored is None else np.fmax(values, self.stored)

    def take(self, kept: NDArray[np.bool_]) -> "Column":
        stored = None if self.stored is None else self.stored[kept]
        return Column(self.cells.filter(kept), stored, self.missing)

    @cached_property
    def values(self) -> NDArray[np.float64] | None:
        """Its numbers under the likelier mark, with NaN for any words; None if it has labels."""
        if not self.is_text:
            kind = self.cells.type
            return (
                self.numbers("", None)
                if pa.types.is_integer(kind) or pa.types.is_floating(kind)
                else None
            )
        head = [cell or "" for cell in self._given[:100].to_pylist()]
        if sum(map(is_number, head)) <= sum(is_word(x) and not _SUPPRESSED.match(x) for x in head):
            return None
        values = self._read(self.decimal or ".")[0]
        if self.decimal is None and self.ambiguous.size:  # Marks that group thousands leave counts.
            values = np.fmax(values, self._read(",")[0])
        return values if self.stored is None else np.fmax(values, self.stored)

    def labels(self) -> NDArray[np.object_]:
        return (
            (self._given if self.is_text else self.cells)
            .cast(pa.large_string())
            .fill_null("")
            .to_numpy()
        )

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
        for mark, other in (".,", ",."):
            if (
                not self._contains(other)
                and _parse(head, other)[1].size > _parse(head, mark)[1].size
            ):
                return mark  # Spares most files a second reading.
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
        if np.unique(values).size < values.size:
            return True
        sizes = np.abs(self._read(self.decimal or ".")[0])
        padded = pc.or_(*(pc.starts_with(self._text, x) for x in "0+")).fill_null(False).to_numpy()
        suspects = (padded & ~(sizes > np.floor(sizes))) | (sizes >= 1e15) | (sizes < 1e-299)
        return bool(matches(self._text.filter(suspects), _CODE).any())

    @cached_property
    def is_boolean(self) -> bool:
        def spelt(cells: pa.ChunkedArray) -> set[str]:
            return {cell.lower() for cell in cells.unique().drop_null().to_pylist()} - {*MISSING}

        parts = (self._given[:100], self._given) if self.is_text else ()
        return (
            self.is_text
            and all(spelt(x) <= {"true", "false"} for x in parts)
            and bool(spelt(self._given))
        )

    def has_sign(self, pattern: str) -> bool:
        return self._has_signs and bool(matches(self.cells, pattern).any())

    @cached_property
    def _has_signs(self) -> bool:
        """Whether any cell has a per cent sign, a currency or brackets."""
        return self.is_text and _may_hold(self.cells, "$€£¥%(")

    @cached_property
    def _given(self) -> pa.ChunkedArray:
        """The cells, with null for the empty ones and those that were declared missing."""
        skip = pc.equal(self.cells, "")
        if self.missing:
            skip = pc.is_in(self.cells, pa.array(["", *self.missing], self.cells.type))
        return pc.if_else(skip, None, self.cells) if pc.any(skip).as_py() else self.cells

    @cached_property
    def _text(self) -> pa.ChunkedArray:
        """The numerals that are left to parse, with null for the rest."""
        text = self._given
        if self.stored is not None:
            text = pc.if_else(pa.array(np.isnan(self.stored)), text, None)
        if self._has_signs:
            text = pc.replace_substring_regex(text, _SIGN, "")
            text = pc.replace_substring_regex(text, _BRACKETED, r"-\1")
        return text

    def _in_one_unit(self, name: str, values: NDArray) -> NDArray:
        """Per cents become shares. A column that mixes them with bare numbers, or two currencies,
        has no one meaning."""
        per_cent, some = matches(self.cells, "%"), np.abs(values) > 0
        for row in np.flatnonzero(some & ~per_cent) if per_cent.any() else ():
            raise self._error(name, int(row), "other cells are per cents, so give it a % sign too")
        signs = pc.struct_field(pc.extract_regex(self.cells, f"(?P<sign>{_CURRENCY})"), "sign")
        for other in signs.unique().drop_null()[1:]:
            raise self._error(name, pc.index(signs, other).as_py(), "the column mixes currencies")
        return np.where(per_cent, values / 100, values)

    def _contains(self, mark: str) -> bool:
        return _may_hold(self.cells, mark) and any(
            pc.any(pc.match_substring(part, mark)).as_py()
            for part in (self._text[:100], self._text)
        )

    def _read(self, mark: str) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        if mark not in self._readings:
            self._readings[mark] = _parse(self._text, mark)
        return self._readings[mark]

    def _error(self, name: str, row: int, rule: str) -> RowError:
        return RowError(name, int(row), repr(self.cells[row].as_py()[:60]), rule)


def _remedy(cell: str) -> str:
    rule = f"it must be a number. If it stands for a missing value, pass --missing {cell[:20]!r}"
    if _SUPPRESSED.match(cell):
        rule += (
            ". But a cell that was hidden for its size, like <5, is not missing at random: "
            "the fit then describes the other rows alone"
        )
    return rule


def _parse(text: pa.ChunkedArray, mark: str) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Values under one decimal mark, and the rows that are neither numbers nor missing."""
    if not _may_hold(text, "," if mark == "." else "."):
        plain = text if mark == "." else pc.replace_substring(text, ",", ".")
        try:
            plain[:100].cast(pa.float64())  # Arrow is slow to fail on a long column.
            return plain.cast(pa.float64()).to_numpy(), np.empty(0, np.intp)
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
