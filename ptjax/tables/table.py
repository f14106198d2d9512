"""A file's data rows, read by name as numbers or as labels."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, RowError, require_one_of
from ptjax.tables.names import distinct_names, name_key

if TYPE_CHECKING:
    import pandas as pd

    from ptjax.tables.columns import Column

TOTALS = ("drop", "keep")
_ROWS_LISTED = 5

FilePath = str | PathLike[str]


@dataclass
class Table:
    """A file's data rows. Names match whatever their letter case and surrounding spaces."""

    path: FilePath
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

    def column(self, name: str) -> "Column":
        return self.columns[self._find(name)]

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
            if mark is None and self.usual_decimal != "," and column.has_sign("^[-(]?[$£]"):
                mark = "."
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
        if (
            values is None
            and column.is_text
            and column.is_numeric
            and not (column.has_codes or column.has_sign("."))
        ):
            try:
                values = self._parse(index)
            except RowError:
                values = None
        if values is None or values.dtype == object or not column.is_text:
            return column.series()
        whole = np.all((np.abs(values) < 2**53) & (values == np.rint(values)))
        return pd.Series(values.astype(np.int64) if whole else values)


def open_table(
    path: FilePath,
    decimal: str | None = None,
    columns: Iterable[str] = (),
    *,
    encoding: str | None = None,
    missing: Iterable[str] = (),
    totals: str | None = None,
) -> Table:
    """The arguments are those of `read_table`."""
    from ptjax.tables import reading
    from ptjax.tables.sources import STANDARD_INPUT
    from ptjax.tables.totals import find_totals

    if decimal not in (None, ".", ","):
        raise InputError(f"decimal is {decimal!r}: it must be '.' or ','")
    if totals is not None:
        require_one_of("totals", totals, TOTALS)
    path = Path(path)
    if path != STANDARD_INPUT and not path.exists():
        raise InputError(f"cannot read {path}: there is no such file")
    sheet = reading.read_sheet(path, list(columns), encoding)
    declared = [missing] if isinstance(missing, str) else [str(each).strip() for each in missing]
    for column in sheet.columns:
        column.declare_missing(declared)
    source = "standard input" if path == STANDARD_INPUT else path
    table = Table(source, sheet.names, sheet.columns, sheet.rows, decimal, sheet.usual_decimal)
    left_out = list(sheet.left_out)
    if totals != "keep":
        with table.naming_lines():
            found = find_totals(table.names, table.columns, sure=totals == "drop")
        if found.any():
            left_out.append(("totals or averages", table.rows[found]))
            table.columns = [column.take(~found) for column in table.columns]
            table.rows = table.rows[~found]
    for reason, rows in left_out:
        if rows.size:
            listed = ", ".join(map(str, rows[:_ROWS_LISTED])) + ", ..." * (rows.size > _ROWS_LISTED)
            message = f"{source}: left out {rows.size:,} row(s) as {reason}: row {listed}"
            warnings.warn(message, stacklevel=3)
    if not len(table):
        raise InputError(f"{source} has no rows of data")
    return table


def read_table(
    path: FilePath,
    *,
    label: str | None = None,
    columns: Iterable[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    missing: Iterable[str] = (),
    totals: str | None = None,
) -> "pd.DataFrame":
    """Read a table as the command line does, whatever its separator, decimal mark, title or notes.

    Columns that are mostly numbers become numbers, so a typo in one is an error that names its row.
    Labels and codes such as 007 stay text.

    Args:
        path: Delimited text (perhaps compressed), a workbook, Parquet or Stata; "-" for stdin.
        label: A column to make the index, which then names the rows of results and plots.
        columns: Names that help to find the header under a long title.
        decimal: "." or ",", for a file that leaves it open, as 1,234 does.
        encoding: Of a text file that is not UTF-8, UTF-16 or Windows-1252.
        missing: Further cells that stand for no value, such as "*".
        totals: "keep" takes every row as a unit. "drop" also leaves out rows that are labelled
            "All" or "Average" without adding up, which by default are an error.

    Warns:
        UserWarning: With the number of rows that were left out, and why.

    >>> import pathlib, tempfile, ptjax
    >>> path = pathlib.Path(tempfile.mkdtemp(), "lots.csv")
    >>> _ = path.write_text("Lots by week\\n\\nlot;rate\\n007;4,5%\\n012;12%\\n")
    >>> ptjax.read_table(path, label="lot")["rate"].to_dict()
    {'007': 0.045, '012': 0.12}
    """
    wanted = [*columns, *filter(None, [label])]
    table = open_table(path, decimal, wanted, encoding=encoding, missing=missing, totals=totals)
    place = None if label is None else table._find(label)
    with table.naming_lines():
        for index, column in enumerate(table.columns):
            if index == place or (
                column.is_text and column.values is None and not column.is_boolean
            ):
                table._used[index] = np.empty(0, object)
            elif column.is_text and not column.has_codes:
                table._used[index] = table._parse(index)
    frame = table.frame
    return frame if place is None else frame.set_index(frame.columns[place])
