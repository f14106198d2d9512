"""Reads the columns that a formula names, as numbers or as labels."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ptjax.tables.names import name_key
from ptjax.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd


def for_formula(table: Table, formula: str, numbers: Iterable[str] = ()) -> dict[str, Any]:
    """The columns of `formula`, and those named in `numbers`."""
    from ptjax.populations.formulas import is_wrapped_as_category, names_in

    columns = {name: table.numbers(name) for name in numbers}
    # A column that the user names is known by the user's spelling.
    named = [name for name in names_in(formula) if table.has(name)]
    taken = set(map(name_key, [*named, *columns]))
    others = [name for name in table.names if name_key(name) not in taken]
    for name in filter(table.has, names_in(formula, others)):
        columns[name] = _read(table, name, is_wrapped_as_category(formula, name))
    # Unused columns are not read. They are passed on so that a message can list their names.
    return columns | {name: np.zeros(len(table)) for name in others if name not in columns}


def like(table: Table, fitted: "pd.DataFrame", names: Iterable[str]) -> "pd.DataFrame":
    """The covariates of new rows, each read as the same kind as in the `fitted` table."""
    import pandas as pd

    numeric = fitted.select_dtypes(["number", "bool"])
    columns = {
        name: table.numbers(name) if name in numeric else _text(table.labels(name))
        for name in names
    }
    return pd.DataFrame(columns, range(len(table)))


def _read(table: Table, name: str, categorical: bool) -> Any:
    """Labels if most cells are words; else numbers, so that a typo cannot make categories."""
    from ptjax.tables.columns import is_number, is_word

    if table.column(name).is_boolean and not categorical:
        return table.numbers(name)
    labels = table.labels(name)
    sample = labels[:: -(-len(labels) // 1000)]
    if categorical:
        whole = all(label.isdecimal() and label == str(int(label)) for label in set(labels))
        return labels.astype(np.int64) if whole and max(map(len, labels)) < 16 else _text(labels)
    return (
        _text(labels)
        if sum(map(is_word, sample)) > sum(map(is_number, sample))
        else table.numbers(name)
    )


def _text(labels: np.ndarray) -> np.ndarray:
    return np.where(labels == "", None, labels)  # type: ignore[call-overload]
