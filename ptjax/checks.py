"""Checks on the values that users pass in. They run on the host and import no JAX."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["ConvergenceWarning", "InputError"]

MAX_TERMS = 100  # Of a formula or a regression.


class InputError(ValueError):
    """A value, argument or file that ptjax cannot use. The message says what to change."""


class ConvergenceWarning(UserWarning):
    """A sampler stopped before its chains agreed."""


class RowError(InputError):
    """An `InputError` about one row, which a caller may renumber to match its own source."""

    def __init__(self, name: str, row: int, value: object, rule: str) -> None:
        super().__init__(name, row, value, rule)
        self.name, self.row, self.value, self.rule = name, row, value, rule

    def __str__(self) -> str:
        return f"{self.name} is {self.value} in row {self.row} (counting from 0): {self.rule}"


def require_rows(ok: ArrayLike, name: str, values: ArrayLike, rule: str) -> None:
    """Raise a `RowError` for the first of `values` where `ok` is false."""
    if not np.all(ok):
        row = int(np.argmin(ok))
        value = np.broadcast_to(values, np.shape(ok)).flat[row]
        digits = 7 if value.dtype == np.float32 else 15
        raise RowError(name, row, f"{value:.{digits}g}", rule)


def as_floats(name: str, values: Any) -> NDArray[np.float64]:
    """Copy `values` to a float64 array, with NaN for every kind of missing value."""
    try:
        if hasattr(values, "isna"):
            return np.array(values.to_numpy(dtype=np.float64, na_value=np.nan))
        return np.ma.array(values, dtype=np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None


def pandas_index(*inputs: Any) -> Any:
    """The index of the first of these that comes from pandas, or None."""
    return next((each.index for each in inputs if hasattr(each, "iloc")), None)


def require_same_order(name: str, labels: Any, expected: Any) -> None:
    """Inputs are paired by position, so two pandas indexes must not be permutations."""
    if labels is None or expected is None or labels.equals(expected):
        return
    if expected.isin(labels).all():
        raise InputError(f"{name} has the data's labels in another order: sort them alike")


def as_column(name: str, values: Any, length: int | None = None) -> NDArray[np.float64]:
    """`as_floats` for one value a row. A scalar is repeated."""
    array = as_floats(name, values)
    if array.ndim == 0:
        return np.full(1 if length is None else length, array)
    if array.ndim != 1 or length not in (None, array.size):
        needed = "one column of numbers" if length is None else f"{length:,} numbers, one a row"
        raise InputError(f"{name} has shape {array.shape}: it must be {needed}")
    return array


def column_or_points(name: str, values: Any) -> tuple[Any, bool]:
    """The values, and whether they have several columns. A table of one column becomes it."""
    values = as_floats(name, values) if isinstance(values, list | tuple) else values
    shape = tuple(getattr(values, "shape", ()))
    if shape[1:] == (1,):
        return as_floats(name, values)[:, 0], False
    return values, len(shape) > 1


def as_probabilities(name: str, values: Any) -> NDArray[np.float64]:
    """`as_floats` for values strictly between 0 and 1."""
    levels = as_floats(name, values)
    require_rows((levels > 0) & (levels < 1), name, levels, "it must lie between 0 and 1")
    return levels


def require_one_of(name: str, value: object, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        stated = "missing" if value is None else repr(value)
        raise InputError(f"{name} is {stated}: it must be one of {', '.join(options)}")


def require_count(name: str, value: object, least: int, most: int) -> None:
    """Require a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} is {value!r}: it must be a whole number")
    if not least <= int(value) <= most:
        raise InputError(f"{name} is {int(value):,}: it must be from {least:,} to {most:,}")


def require_ordered_limits(above: float, below: float) -> None:
    if not above < below:
        raise InputError(f"above is {above} and below is {below}: no value lies between them")


def read_support(support: Any) -> tuple[float, float]:
    """A stated range of values, where None stands for no bound."""
    if support is None:
        return -np.inf, np.inf
    if np.shape(support) == (2,):
        low, high = (
            float(as_floats("support", default if end is None else end))
            for end, default in zip(support, (-np.inf, np.inf), strict=True)
        )
        if low < high:
            return low, high
    raise InputError(f"support is {support}: it must be (lowest, highest), such as (0, inf)")


def interval_probabilities(level: float) -> tuple[float, float]:
    """The probabilities at the ends of an equal-tailed interval."""
    if not 0 < level < 1:
        raise InputError(f"level is {level}: it must lie between 0 and 1, such as 0.9 for 90%")
    return (1 - level) / 2, (1 + level) / 2


def require_weights(name: str, weights: NDArray) -> None:
    rule = "it must be finite and at least 0"
    require_rows(np.isfinite(weights) & (weights >= 0), name, weights, rule)


def require_finite(name: str, values: NDArray, exempt: Any) -> None:
    rule = "values must be finite numbers, so remove the missing ones first"
    require_rows(np.isfinite(values) | exempt, name, values, rule)
