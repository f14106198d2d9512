"""Cells that would become categories of their own by mistake."""

import re
from typing import TYPE_CHECKING

from ptjax.checks import RowError
from ptjax.tables.names import name_key

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_NEARLY_A_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+ ?[^\W\d]|[*<>≤≥]")
_SHORTEST_WORD = 3  # Codes such as Aa and AA differ on purpose.


def require_one_spelling(labels: "pd.Series") -> None:
    """Refuse labels that differ only in letter case or spacing."""
    seen: dict[str, str] = {}
    for label in labels.value_counts().index:
        key = name_key(str(label))
        if len(key) >= _SHORTEST_WORD and (usual := seen.setdefault(key, label)) != label:
            rule = f"other rows have {usual!r}: spell them alike, or rename one if they differ"
            raise _error(labels, label, rule)


def require_no_stray_units(labels: "pd.Series") -> None:
    """Refuse cells such as "5 mg" or "<5" beside plain numbers."""
    cells = [str(cell) for cell in labels.dropna().unique()]
    odd = [cell for cell in cells if _NEARLY_A_NUMBER.match(cell)]
    if odd and any(map(_NUMBER.fullmatch, cells)):
        rule = f"other cells are plain numbers. Make them all numbers, or write C({labels.name})"
        raise _error(labels.astype(str), odd[0], rule)


def _error(labels: "pd.Series", label: str, rule: str) -> RowError:
    return RowError(str(labels.name), int((labels == label).argmax()), repr(label), rule)
