"""Tables of units, checked as they are built. They hold NumPy arrays, with a row for each unit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, require_rows
from ptjax.empirical_bayes import families
from ptjax.empirical_bayes.families import Columns, Family, Support

MAX_ROWS = 10**8
_LARGEST_COUNT = 1e12
_LARGEST_VALUE = 1e100
_NORMAL_ENOUGH_DF = 1e7


class UnitData:
    """What `shrink` takes: a family of likelihoods, and its columns.

    A row with a missing value (NaN) is kept. It gets the population's predictive distribution and
    moves no other unit.

    Attributes:
        frequencies: How many units each row stands for.
    """

    def __init__(self, family: Family, columns: Columns, frequencies: ArrayLike = 1.0) -> None:
        missing = np.logical_or.reduce([np.isnan(column) for column in columns])
        if missing.any():
            columns = tuple(np.where(missing, np.nan, column) for column in columns)
        self.family, self.columns = family, columns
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
        index = np.atleast_1d(rows)
        columns = tuple(column[index] for column in self.columns)
        return UnitData(self.family, columns, self.frequencies[index])

    def __len__(self) -> int:
        return len(self.frequencies)

    def __repr__(self) -> str:
        return f"<{type(self.family).__name__} data: {len(self):,} rows>"


class NormalData(UnitData):
    """Estimates with known standard errors: estimate ~ N(θ, std_error²).

    A standard error of 0 is an exact observation, and an infinite one says nothing.

    >>> NormalData([1.2, -0.4, 3.0], std_errors=1)
    <Normal data: 3 rows>
    """

    def __init__(
        self, estimates: ArrayLike, std_errors: ArrayLike, *, frequencies: ArrayLike = 1
    ) -> None:
        x, s, counts = _read(estimates=estimates, std_errors=std_errors, frequencies=frequencies)
        _require_estimates(x, s)
        super().__init__(families.Normal(), (x, s), counts)


class StudentTData(UnitData):
    """Estimates with estimated standard errors: (estimate - θ) / std_error ~ t(df).

    >>> StudentTData([1.2, -0.4], std_errors=[1.0, 0.7], df=[4, 9])
    <StudentT data: 2 rows>
    """

    def __init__(
        self,
        estimates: ArrayLike,
        std_errors: ArrayLike,
        df: ArrayLike,
        *,
        frequencies: ArrayLike = 1,
    ) -> None:
        x, s, df, counts = _read(
            estimates=estimates, std_errors=std_errors, df=df, frequencies=frequencies
        )
        _require_estimates(x, s)
        require_rows(~(df <= 0), "df", df, "degrees of freedom must be positive")
        super().__init__(families.StudentT(), (x, s, np.minimum(df, _NORMAL_ENOUGH_DF)), counts)


class BinomialData(UnitData):
    """Counts of successes: successes ~ Binomial(trials, θ).

    >>> BinomialData([0, 1, 5], trials=5, frequencies=[4, 1, 1])
    <Binomial data: 3 rows>
    """

    def __init__(
        self, successes: ArrayLike, trials: ArrayLike, *, frequencies: ArrayLike = 1
    ) -> None:
        y, n, counts = _read(successes=successes, trials=trials, frequencies=frequencies)
        _require_counts("successes", y)
        _require_counts("trials", n)
        require_rows(~(y > n), "successes", y, "it cannot be more than the row's trials")
        super().__init__(families.Binomial(), (y, n - y), counts)


class PoissonData(UnitData):
    """Counts of events: count ~ Poisson(θ · exposure).

    Args:
        truncation: (lowest, highest), if only units whose counts fell in that range were recorded.
            `highest` may be infinite. The population is then that of the recorded units.

    >>> PoissonData([5, 1, 14], exposure=[94.3, 15.7, 126.0])
    <Poisson data: 3 rows>
    """

    def __init__(
        self,
        counts: ArrayLike,
        exposure: ArrayLike = 1,
        *,
        frequencies: ArrayLike = 1,
        truncation: tuple[float, float] | None = None,
    ) -> None:
        y, e, repeats = _read(counts=counts, exposure=exposure, frequencies=frequencies)
        _require_counts("counts", y)
        require_rows(
            ~((e < 0) | (e > _LARGEST_VALUE)), "exposure", e, "it must be finite and at least 0"
        )
        require_rows(~((y > 0) & (e == 0)), "counts", y, "there can be no events in 0 exposure")
        family = families.Poisson()
        if truncation is not None and tuple(truncation) != (0, math.inf):
            low, high = map(float, truncation)
            if not 0 <= low < high or low != np.floor(low) or high != np.floor(high):
                raise InputError(
                    f"truncation is {truncation}: give two whole numbers, lowest first"
                )
            rule = f"the truncation keeps only counts from {low:g} to {high:g}"
            require_rows(~((y < low) | (y > high)), "counts", y, rule)
            family = families.TruncatedPoisson(low, high)
        super().__init__(family, (y, e), repeats)


class CustomData(UnitData):
    """Units with a likelihood of your own.

    Args:
        log_likelihood: A JAX function ``(theta, *row) -> scalar`` of one θ and one row's values.
        columns: One array for each value of a row.
        estimates, std_errors: Roughly where each likelihood peaks, and how wide it is. They place
            the cells and the quadrature nodes; a width within a factor of 3 is close enough.
        support: "real", "positive" or "unit", for θ in (0, 1).

    >>> import jax.numpy as jnp, numpy as np
    >>> waits = np.array([0.4, 2.0, 7.5])
    >>> CustomData(lambda rate, wait: jnp.log(rate) - rate * wait, [waits],
    ...            estimates=1 / waits, std_errors=1 / waits, support="positive")
    <Custom data: 3 rows>
    """

    def __init__(
        self,
        log_likelihood: Callable[..., Array],
        columns: Sequence[ArrayLike],
        *,
        estimates: ArrayLike,
        std_errors: ArrayLike,
        support: str = "real",
        frequencies: ArrayLike = 1,
    ) -> None:
        if support not in ("real", "positive", "unit"):
            raise InputError(f"support is {support!r}: it must be 'real', 'positive' or 'unit'")
        if not isinstance(columns, list | tuple):
            raise InputError("columns must be a list with one array for each value of a row")
        named = {f"columns[{i}]": column for i, column in enumerate(columns)}
        x, s, *rest, counts = _read(
            estimates=estimates, std_errors=std_errors, **named, frequencies=frequencies
        )
        _require_estimates(x, s)
        require_rows(s != 0, "std_errors", s, "it must be positive")
        family = families.Custom(log_likelihood, Support[support.upper()])
        low, high = family.support.value
        require_rows(
            ~((x <= low) | (x >= high)),
            "estimates",
            x,
            f"it must lie strictly between {low:g} and {high:g}",
        )
        super().__init__(family, (x, s, *rest), counts)


def _read(**arguments: Any) -> list[NDArray[np.float64]]:
    """The arguments as columns of one length. Scalars broadcast; the last is the frequencies."""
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
    _require_counts("frequencies", frequencies)
    return [np.broadcast_to(column, length) for column in columns.values()]


def _require_counts(name: str, values: NDArray) -> None:
    whole = (values >= 0) & (values == np.floor(values)) & (values <= _LARGEST_COUNT)
    require_rows(whole | np.isnan(values), name, values, "it must be a whole number from 0 to 1e12")


def _require_estimates(estimates: NDArray, errors: NDArray) -> None:
    require_rows(~(errors < 0), "std_errors", errors, "a standard error cannot be negative")
    too_large = (np.abs(estimates) > _LARGEST_VALUE) & (errors < np.inf)
    require_rows(~too_large, "estimates", estimates, "it must be finite, and at most 1e100 in size")
