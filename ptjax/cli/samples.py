"""What the verbs that read a column of values share."""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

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
    named = filter(None, (arguments.column, arguments.weights, *others))
    table = tables.read_table(arguments.file, arguments.decimal, named)
    if arguments.column is None and len(table.names) != 1:
        names = ", ".join(map(repr, table.names))
        raise InputError(f"{table.path} has the columns {names}: name one after the file")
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
