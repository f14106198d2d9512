"""What the verbs that read columns of values share."""

import argparse
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ptjax.checks import InputError, RowError
from ptjax.cli import fitting, tables

if TYPE_CHECKING:
    import pandas as pd


def add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table's arguments, then ``columns``, ``weights`` and ``rounding``."""
    tables.add_table_arguments(parser)
    add = parser.add_argument
    about = "the values, if the file has several columns; 2 to 5 columns make points"
    add("columns", metavar="COLUMN", nargs="*", help=about)
    add("--weights", metavar="COLUMN", help="how many times each row occurred")
    add("--rounding", metavar="UNIT", type=float, help="default: read from the ties; 0 for none")


def read_sample(arguments: argparse.Namespace, *others: str | None) -> tuple[tables.Table, str]:
    """The table, and the column that the user named or else its only one.

    `others` are the verb's own options that name a column.
    """
    others = arguments.weights, *others
    column = next(iter(arguments.columns), None)
    return read_column(arguments.file, column, arguments, others, "name one after the file")


def read_points(
    arguments: argparse.Namespace, for_one_column: Iterable[str], *others: str | None
) -> tuple[tables.Table, "pd.DataFrame"]:
    """The table, and the columns that the user named. Options `for_one_column` are refused."""
    import pandas as pd

    columns = arguments.columns
    for name in fitting.given(arguments, for_one_column):
        raise InputError(f"--{name.replace('_', '-')} is for one column, not {len(columns)}")
    table = tables.read(arguments.file, arguments, (*columns, arguments.weights, *others))
    return table, pd.DataFrame(np.column_stack([*map(table.numbers, columns)]), columns=columns)


def read_column(
    path: Path,
    column: str | None,
    arguments: argparse.Namespace,
    others: Iterable[str | None],
    remedy: str,
) -> tuple[tables.Table, str]:
    """`read_sample` for any file. `remedy` says how to name the column."""
    table = tables.read(path, arguments, (column, *others))
    if column is None and len(table.names) != 1:
        names = ", ".join(map(repr, table.names))
        raise InputError(f"{table.path} has the columns {names}: {remedy}")
    return table, column or table.names[0]


@contextmanager
def naming_cells(table: tables.Table, columns: Mapping[str, str | None]) -> Iterator[None]:
    """Restate an error about a function's argument with the column and row that it came from."""
    with table.naming_lines():
        try:
            yield
        except RowError as error:
            name = columns.get(error.name) or error.name
            raise RowError(name, error.row, error.value, error.rule) from None
