"""Tables of units, checked as they are built. They hold NumPy arrays, with a row for each unit."""

from typing import Any, ClassVar

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, pandas_index, require_rows, require_same_order
from ptjax.likelihoods.base import Columns, Likelihood, log_likelihoods

MAX_ROWS = 10**8
LARGEST_VALUE = 1e100
_LARGEST_COUNT = 1e12


class UnitData:
    """What `shrink` takes: a family of likelihoods, and its columns.

    A row with a missing value (NaN) is kept. It gets the population's predictive distribution and
    moves no other unit.

    Attributes:
        frequencies: How many units each row stands for.
        index: The index of the pandas columns that it was made from, or None.
    """

    # The family of a kind of data in the registry.
    likelihood: ClassVar[Likelihood]

    def __init__(
        self,
        family: Likelihood,
        columns: Columns,
        frequencies: ArrayLike = 1.0,
        index: Any = None,
        covariates: Columns = (),
    ) -> None:
        missing = np.logical_or.reduce([np.isnan(column) for column in columns])
        if missing.any():
            columns = tuple(np.where(missing, np.nan, column) for column in columns)
        self.family, self.columns, self.index, self.covariates = family, columns, index, covariates
        self.frequencies = np.broadcast_to(frequencies, missing.shape)
        self.num_missing = int(missing.sum())

    @property
    def informative(self) -> NDArray[np.bool_]:
        """Whether each row says anything about its unit."""
        return np.isfinite(self.family.approximate(self.columns)[1])

    @property
    def raw_estimates(self) -> NDArray[np.float64]:
        """Each unit's estimate from its own data alone, or NaN."""
        with np.errstate(invalid="ignore"):
            return np.where(self.informative, self.family.raw_estimates(self.columns), np.nan)

    def take(self, rows: ArrayLike) -> "UnitData":
        """The rows at these positions, or where this mask is true."""
        at = np.atleast_1d(rows)
        columns, covariates = (tuple(x[at] for x in xs) for xs in (self.columns, self.covariates))
        index = None if self.index is None else self.index[at]
        return UnitData(self.family, columns, self.frequencies[at], index, covariates)

    def with_family(self, family: Likelihood, columns: Columns | None = None) -> "UnitData":
        """The same units under another family, perhaps with other columns."""
        columns = self.columns if columns is None else columns
        return UnitData(family, columns, self.frequencies, self.index, self.covariates)

    def positions(self, rows: Any) -> NDArray[np.intp]:
        """Of all the rows for None, or else of those with these labels, at these positions or in
        this mask. Whole numbers are positions, unless they come as a pandas index."""
        everything = np.arange(len(self))
        if rows is None:
            return everything
        is_index = hasattr(rows, "get_indexer") and self.index is not None
        is_key = isinstance(rows, tuple) and getattr(self.index, "nlevels", 1) > 1
        if not (is_index or is_key):
            is_mask = np.asarray(rows).dtype == bool
            values = np.atleast_1d(self.aligned(rows, everything) if is_mask else rows)
            if not values.size or (values.dtype.kind in "biu" and not _are_keys(rows)):
                try:
                    return everything[values].ravel() if values.size else everything[:0]
                except IndexError as error:
                    raise InputError(
                        f"rows must be positions in the data, or a mask: {error}"
                    ) from None
        labels = [rows] if is_key or np.ndim(rows) == 0 else list(rows)
        for label in labels:
            if self.index is None or label not in self.index:
                rule = "" if self.index is not None else ": the data have none, so give positions"
                raise InputError(f"no row has the label {label!r}{rule}")
        return self.index.get_indexer_for(labels)

    def aligned(self, values: Any, rows: NDArray) -> Any:
        """A pandas column's values at these rows' labels, if it has them all; else `values`."""
        if self.index is None or not hasattr(values, "iloc"):
            return values
        if values.index.equals(self.index):
            return values.iloc[rows]
        labels = self.index[rows]
        has_all = (
            values.index.is_unique and self.index.is_unique and labels.isin(values.index).all()
        )
        return values.loc[labels] if has_all else values

    def matches(self, other: "UnitData") -> bool:
        """Whether these are the same rows, whatever their labels."""
        own, theirs = ((*x.columns, *x.covariates, x.frequencies) for x in (self, other))
        kinds: Any = [jax.tree.structure(x.family) for x in (self, other)]
        alike = kinds[0] == kinds[1] and np.shape(own) == np.shape(theirs)
        return alike and bool(np.allclose(own, theirs, rtol=1e-12, atol=0, equal_nan=True))

    def log_likelihood(self, theta: NDArray) -> NDArray:
        """log p(row | θ) at each row's own θ."""
        return log_likelihoods(self.family, theta, self.columns)

    def __len__(self) -> int:
        return len(self.frequencies)

    def __repr__(self) -> str:
        return f"<{self.family.name} data: {len(self):,} rows>"


def _are_keys(rows: Any) -> bool:
    """Whether these are the labels of an index with several levels."""
    return isinstance(rows, list) and isinstance(rows[0], tuple)


def read_columns(frequencies: Any, **arguments: Any) -> tuple[list[NDArray], NDArray, Any]:
    """The arguments and the frequencies as columns of one length, and any pandas index.

    Scalars broadcast.
    """
    arguments["frequencies"] = frequencies
    columns = {name: as_floats(name, values) for name, values in arguments.items()}
    lengths = {name: len(column) for name, column in columns.items() if column.ndim}
    first, length = next(iter(lengths.items()), ("", 1))
    for name, column in columns.items():
        if column.ndim > 1:
            raise InputError(
                f"{name} has shape {column.shape}: it must have one value for each row"
            )
        if lengths.get(name, length) != length:
            raise InputError(
                f"{first} has {length} rows but {name} has {len(column)}: they must match"
            )
    if not 0 < length <= MAX_ROWS:
        raise InputError(f"{first} has {length or 'no'} rows: give from 1 to {MAX_ROWS:,}")
    frequencies = columns["frequencies"]
    require_rows(~np.isnan(frequencies), "frequencies", frequencies, "it cannot be missing")
    require_counts("frequencies", frequencies)
    *rest, frequencies = (np.broadcast_to(column, length) for column in columns.values())
    index = pandas_index(*arguments.values())
    for name, values in arguments.items():
        require_same_order(name, pandas_index(values), index)
    return rest, frequencies, index


def require_counts(name: str, values: NDArray) -> None:
    whole = (values >= 0) & (values == np.floor(values)) & (values <= _LARGEST_COUNT)
    require_rows(whole | np.isnan(values), name, values, "it must be a whole number from 0 to 1e12")


def require_estimates(estimates: NDArray, errors: NDArray) -> None:
    require_rows(~(errors < 0), "std_errors", errors, "a standard error cannot be negative")
    too_large = (np.abs(estimates) > LARGEST_VALUE) & (errors < np.inf)
    require_rows(~too_large, "estimates", estimates, "it must be finite, and at most 1e100 in size")
