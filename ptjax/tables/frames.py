"""A user's table as a DataFrame of plain dtypes, and checks on its columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ptjax.checks import InputError, RowError
from ptjax.results.records import plain

_MISSING = "a formula needs every value, so drop that row or fill it in"
_LISTED_CATEGORIES = 12


def as_frame(table: Any) -> pd.DataFrame:
    """A DataFrame with plain dtypes and rows numbered from 0, from a table or a mapping."""
    table = table.to_pandas() if hasattr(table, "to_pandas") else table
    if not isinstance(table, pd.DataFrame | Mapping):
        raise InputError(f"the table is a {type(table).__name__}: give a DataFrame or a dict")
    try:
        frame = pd.DataFrame(table).reset_index(drop=True)
    except ValueError as error:
        raise InputError(f"the table must have columns of equal length: {error}") from None
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    if not len(frame):
        raise InputError("the table has no rows")
    return pd.DataFrame({name: _in_plain_dtype(x) for name, x in frame.items()}, frame.index)


def _in_plain_dtype(column: pd.Series) -> pd.Series:
    """formulaic computes in a column's own dtype, and knows few kinds of text."""
    if column.dtype == "category":
        # Such as the intervals of `pd.cut`, which a saved fit holds as text.
        return column.cat.rename_categories([*map(plain, column.cat.categories.tolist())])
    kind = column.dtype.kind
    if kind in "iub" and not column.hasnans:
        return column.astype(bool if kind == "b" else np.int64 if column.max() < 2**63 else float)
    return column.astype(float if kind in "iubf" else object if kind in "OU" else column.dtype)


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in frame:
            raise InputError(f"the table has no column named {name!r}. {list_columns(frame)}")


def require_complete(frame: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if (missing := frame[name].isna()).any():
            raise RowError(name, int(missing.argmax()), "missing", _MISSING)


def require_known(column: pd.Series, known: list[Any]) -> None:
    if not (seen := column.isin(known)).all():
        listed = ", ".join(map(repr, known[:_LISTED_CATEGORIES]))
        more = ", ..." if len(known) > _LISTED_CATEGORIES else ""
        rule = f"the fit has not seen that category, only {listed}{more}"
        row = int(seen.argmin())
        raise RowError(str(column.name), row, repr(column.tolist()[row]), rule)


def list_columns(frame: pd.DataFrame) -> str:
    return f"Its columns are {', '.join(map(repr, frame.columns))}"
