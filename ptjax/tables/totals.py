"""Rows that total or average the others, known by their arithmetic or by their labels."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import RowError
from ptjax.tables.columns import Column, matches

_TOTAL = r"((grand |sub-? ?)?totals?)"
_SUMMARY = rf"({_TOTAL}|sum|average|mean|all|overall)"
_MENTION = re.compile(rf"(?i)\b({_TOTAL}|sum)\b|^{_SUMMARY}$")
# The odds against chance that a sum needs: in general, at an end, and with a telling label.
_CONVINCING, _CONVINCING_AT_AN_END, _CONVINCING_IF_LABELLED = 1000, 30, 4
_ROUNDING = 1e-3
_FIRST_WINDOW = 64


def find_totals(names: Sequence[str], columns: Sequence[Column], sure: bool) -> NDArray[np.bool_]:
    """Which rows summarise others. Unless `sure`, a label such as "All" alone is an error."""
    numeric = [column.values for column in columns]
    labels = [
        (name, column)
        for name, column, values in zip(names, columns, numeric, strict=True)
        if column.is_text and values is None
    ]
    totals: NDArray[np.bool_] = np.zeros(len(columns[0].cells), bool)
    amounts = [x for x in numeric if x is not None and not (x < 0).any() and not np.isinf(x).any()]
    if amounts and len(columns) > 1:
        ends = np.array([np.isnan(x[[0, -1]]) for x in numeric if x is not None]).any()
        # With no label, only an empty cell can mark a total.
        if labels or ends:
            for order in (slice(None), slice(None, None, -1)):
                rows = np.flatnonzero(~totals)[order]
                values = np.stack([(x[~totals] if totals.any() else x)[order] for x in amounts])
                totals[list(_sums(values, rows, [column for _, column in labels]))] = True

    for place, (name, column) in enumerate(labels):
        rows = np.flatnonzero(matches(column.cells, rf"(?i)^{_SUMMARY}( ?:.*)?$"))
        if not rows.size or _is_category(column, rows):
            continue
        plain = matches(column.cells.take(rows), rf"(?i)^{_TOTAL}")
        totals[rows[plain | (sure and place == 0)]] = True
        for row in rows[~totals[rows]] if place == 0 else ():
            rule = (
                "that may summarise the other rows. Pass --totals drop if it does, or "
                "--totals keep if it is a unit (totals= in Python)"
            )
            raise RowError(name, int(row), repr(column.cells[row].as_py()), rule)
    return totals


def _is_category(column: Column, rows: NDArray) -> bool:
    """Whether these labels repeat as the others do, like "All" beside "Men" and "Women"."""
    repeats = len(column.cells.take(rows).unique()) < len(rows)
    return repeats and 2 * len(column.cells.unique()) <= len(column.cells)


def _sums(values: NDArray, rows: NDArray, labels: list[Column]) -> Iterator[int]:
    """Those of `rows` that add up the rows since the last such one, or all before them."""
    before: Any = np.cumsum(known := np.fmax(values, 0), axis=1)
    before -= known
    kept: NDArray[np.bool_] = np.ones(len(rows), bool)
    removed: Any = np.zeros((len(values), 1))
    start, searched, window = 0, 0, _FIRST_WINDOW
    while searched < len(rows):
        part = slice(searched, searched + window)
        sums = before[:, part] - before[:, [start]], before[:, part] - removed
        near = [(np.abs(each - values[:, part]) < _ROUNDING * each).any(axis=0) for each in sums]
        searched, window = searched + window, min(4 * window, 2**16)
        for index in (part.start + np.flatnonzero(near[0] | near[1])).tolist():
            firsts = [
                first for first, ok in zip((start, 0), near, strict=True) if ok[index - part.start]
            ]
            blocks = [values[:, first:index][:, kept[first:index]] for first in firsts]
            odds = max(_odds_of_sum(block, values[:, index]) for block in blocks)
            at_an_end = index == len(rows) - 1 and index > 2
            if odds >= _odds_needed(labels, rows[index], rows[index - 1], at_an_end):
                yield rows[index]
                removed += known[:, [index]]
                kept[index], start, searched, window = False, index + 1, index + 1, _FIRST_WINDOW
                break


def _odds_needed(labels: list[Column], row: int, neighbour: int, at_an_end: bool) -> float:
    own, other = ([each.cells[at].as_py() or "" for each in labels] for at in (row, neighbour))
    if any(map(_MENTION.search, own)):
        return _CONVINCING_IF_LABELLED
    # A label such as "lot 12" after "lot 11" continues a series of units.
    in_series = bool(own) and all(
        re.sub(r"\d+", "0", a) == re.sub(r"\d+", "0", b) for a, b in zip(own, other, strict=True)
    )
    return _CONVINCING_AT_AN_END if at_an_end and not in_series else _CONVINCING


def _odds_of_sum(block: NDArray, row: NDArray) -> float:
    """Roughly the odds against `row` adding up the `block` (columns, rows) by chance."""
    odds = 1.0
    for terms, value in zip(np.nan_to_num(block), row, strict=True):
        total, is_sum = terms.sum(), np.count_nonzero(terms) > 1
        if not (terms == np.rint(terms)).all():
            odds *= 0.1 / _ROUNDING if is_sum and abs(total - value) < _ROUNDING * total else 1
        elif is_sum and total == value:
            odds *= total / np.gcd.reduce(terms.astype(np.int64))
        elif value > 0 and total != value and not (terms == value).all():
            # Such as a rate per thousand, if it is like the rest; else a count that is no sum.
            odds *= 0.1 if terms.min() <= value <= terms.max() else 0
    return odds
