"""The command line's tables. Importing this module loads neither pandas, Arrow nor JAX."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ptjax.checks import InputError
from ptjax.tables.table import TOTALS, FilePath, Table, open_table

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``file``, and the options that `read` uses."""
    about = "a table with a header: CSV or other text, xlsx, Parquet or Stata; - for standard input"
    parser.add_argument("file", metavar="FILE", type=Path, help=about)
    add_reading_arguments(parser)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table").add_argument
    add(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="the decimal mark, '.' or ',', for a file that leaves it open, as 1,234 does",
    )
    add("--encoding", metavar="NAME", help="default: UTF-8, UTF-16 or Windows-1252")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="CELL",
        help="a cell that stands for no value, such as '*'; give it once for each",
    )
    add("--totals", choices=TOTALS, help="rows like 'All' (default: drop the clear ones)")


def read(path: Path, arguments: argparse.Namespace, columns: Iterable[str | None]) -> Table:
    """`columns` are the names that the user asked for. They help to find the header."""
    options = {name: getattr(arguments, name) for name in ("encoding", "missing", "totals")}
    return open_table(path, arguments.decimal, filter(None, columns), **options)


def add_label_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label", metavar="COLUMN", help="the rows' names, for plots and saved fits"
    )


def row_labels(table: Table, arguments: argparse.Namespace) -> "pd.Index | None":
    import pandas as pd

    return (
        pd.Index(table.labels(arguments.label), name=arguments.label) if arguments.label else None
    )


def check_output(
    path: FilePath | None, suffixes: Sequence[str] = TABLE_SUFFIXES, inputs: Iterable[FilePath] = ()
) -> None:
    """Refuse, before any work, a path that cannot be written or is one of the `inputs`."""
    if path is None:
        return
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InputError(f"cannot write {path}: it is an input file, so choose another name")


def write_table(frame: "pd.DataFrame", path: FilePath | None) -> None:
    """Write `frame`, without its index, in the format of the suffix; as CSV to stdout for None."""
    from ptjax.cli import writing

    check_output(path)
    writing.write_frame(frame, None if path is None else Path(path))
