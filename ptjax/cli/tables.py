"""The command line's tables. Importing this module loads neither pandas, Arrow nor JAX."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, RowError
from ptjax.cli.names import distinct_names, name_key

if TYPE_CHECKING:
    import pandas as pd

    from ptjax.cli.columns import Column

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")

FilePath = str | PathLike[str]


@dataclass
class Table:
    """A file's data rows. Names match whatever their letter case and surrounding spaces."""

    path: Path
    names: list[str]
    columns: list["Column"]
    rows: NDArray[np.int64]  # Each data row's number in the file, as a spreadsheet shows it.
    decimal: str | None = None  # The decimal mark that the user stated.
    usual_decimal: str | None = "."  # The mark that this kind of file tends to have, if any.
    _used: dict[int, NDArray] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.names)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as float64, with NaN for missing cells."""
        index = self._find(name)
        with self.naming_lines():
            self._used[index] = self._parse(index)
        return self._used[index].copy()

    def labels(self, name: str) -> NDArray[np.object_]:
        """A column as strings, with "" for empty cells."""
        index = self._find(name)
        self._used[index] = self.columns[index].labels()
        return self._used[index].copy()

    @property
    def frame(self) -> "pd.DataFrame":
        """A new DataFrame of every column, to be written back beside results.

        A column holds numbers if it was read with `numbers`, or if it loses nothing by it.
        """
        import pandas as pd

        names = distinct_names(self.names)
        return pd.DataFrame({name: self._series(index) for index, name in enumerate(names)})

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Restate a `RowError` about a whole column with the file's name and row number."""
        try:
            yield
        except RowError as error:
            raise InputError(
                f"{self.path}, row {self.rows[error.row]}: "
                f"{error.name} is {error.value}: {error.rule}"
            ) from None

    def _find(self, name: str) -> int:
        found = [i for i, each in enumerate(self.names) if name_key(each) == name_key(name)]
        exact = [i for i in found if self.names[i] == name.strip()]
        if len(exact or found) == 1:
            return (exact or found)[0]
        problem = f"{len(found)} columns" if found else "no column"
        raise InputError(
            f"{self.path} has {problem} named {name!r}. "
            f"Its columns are {', '.join(map(repr, self.names))}"
        )

    def _parse(self, index: int) -> NDArray[np.float64]:
        column = self.columns[index]
        mark = self.decimal or column.decimal
        if mark is None and column.ambiguous.size:
            mark = self._implied_decimal("," if column.has_commas else ".")
        return column.numbers(self.names[index], mark)

    def _implied_decimal(self, written: str) -> str | None:
        """The decimal mark of a column whose cells, like 1,234, leave the `written` mark open."""
        shown = {other.decimal for other in self.columns if other.is_numeric} - {None}
        # A mark is taken to group thousands only if the kind of file and its columns agree.
        if shown in ({written}, {self.usual_decimal}):
            return shown.pop()
        return "." if not shown and written == self.usual_decimal == "." else None

    def _series(self, index: int) -> "pd.Series":
        import pandas as pd

        column, values = self.columns[index], self._used.get(index)
        if values is None and column.is_text and column.is_numeric and not column.has_codes:
            try:
                values = self._parse(index)
            except RowError:
                values = None
        if values is None or values.dtype == object or not column.is_text:
            return column.series()
        whole = np.all((np.abs(values) < 2**53) & (values == np.rint(values)))
        return pd.Series(values.astype(np.int64) if whole else values)


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``file`` and ``decimal``, which a verb hands to `read_table`."""
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="a table with a header: CSV, TSV, Parquet or xlsx"
    )
    parser.add_argument(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="the decimal mark, '.' or ',', for a file that leaves it open, as 1,234 does",
    )


def read_table(path: FilePath, decimal: str | None = None, columns: Iterable[str] = ()) -> Table:
    """Read Parquet or xlsx, by the suffix, or else delimited UTF-8 text.

    `decimal` is the decimal mark of numbers stored as text. `columns` are the names that the user
    asked for: they help to find the header, and need not all be in the file.
    """
    from ptjax.cli import reading

    if decimal not in (None, ".", ","):
        raise InputError(f"decimal is {decimal!r}: it must be '.' or ','")
    path = Path(path)
    if not path.exists():
        raise InputError(f"cannot read {path}: there is no such file")
    sheet = reading.read_sheet(path, list(columns))
    return Table(path, sheet.names, sheet.columns, sheet.rows, decimal, sheet.usual_decimal)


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
