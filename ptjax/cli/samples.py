"""What the verbs that read a column of values share."""

import argparse
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ptjax.checks import InputError, RowError
from ptjax.cli import tables


def add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table's arguments, then ``column``, ``weights`` and ``rounding``."""
    tables.add_table_arguments(parser)
    add = parser.add_argument
    add("column", metavar="COLUMN", nargs="?", help="the values, if the file has several columns")
    add("--weights", metavar="COLUMN", help="how many times each row occurred")
    add("--rounding", metavar="UNIT", type=float, help="default: read from the ties; 0 for none")


def read_sample(arguments: argparse.Namespace, *others: str | None) -> tuple[tables.Table, str]:
    """The table, and the column that the user named or else its only one.

    `others` are the verb's own options that name a column.
    """
    others = arguments.weights, *others
    return read_column(arguments.file, arguments, others, "name one after the file")


def read_column(
    path: Path, arguments: argparse.Namespace, others: Iterable[str | None], remedy: str
) -> tuple[tables.Table, str]:
    """`read_sample` for any file. `remedy` says how to name the column."""
    table = tables.read(path, arguments, (arguments.column, *others))
    if arguments.column is None and len(table.names) != 1:
        names = ", ".join(map(repr, table.names))
        raise InputError(f"{table.path} has the columns {names}: {remedy}")
    return table, arguments.column or table.names[0]


@contextmanager
def naming_cells(table: tables.Table, columns: Mapping[str, str | None]) -> Iterator[None]:
    """Restate an error about a function's argument with the column and row that it came from."""
    with table.naming_lines():
        try:
            yield
        except RowError as error:
            name = columns.get(error.name) or error.name
            raise RowError(name, error.row, error.value, error.rule) from None
