"""What can be bounded: the expectation of a function of the next point."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ptjax.checks import InputError, as_floats, require_rows


class Quantity(ABC):
    """E[g(X)] for a function g, where X is the next point."""

    #: Whether g is constant between its breaks.
    is_step: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, x: NDArray) -> Any:
        """g at each of the points `x`."""

    def break_points(self) -> NDArray:
        """The points at which g is known to jump, bend or be infinite."""
        return np.empty(0)


@dataclass(frozen=True)
class Mean(Quantity):
    """E[X]."""

    def __call__(self, x: NDArray) -> NDArray:
        return x

    def __str__(self) -> str:
        return "E[X]"


@dataclass(frozen=True)
class Moment(Quantity):
    """E[(X - about)^order]. A fractional order needs a support that starts at `about` or above."""

    order: float
    about: float = 0.0

    def __post_init__(self) -> None:
        for name in ("order", "about"):
            value = as_floats(name, getattr(self, name))
            if value.shape != () or not np.isfinite(value):
                raise InputError(f"{name} is {value}: it must be one finite number")

    def __call__(self, x: NDArray) -> NDArray:
        return (x - self.about) ** self.order

    def break_points(self) -> NDArray:
        return np.array([self.about], float)

    def __str__(self) -> str:
        centred = f"(X {'-' if self.about > 0 else '+'} {abs(self.about):g})" if self.about else "X"
        return f"E[{centred}^{self.order:g}]"


@dataclass(frozen=True, eq=False)
class Probability(Quantity):
    """P(low ≤ X < high). Either end may be infinite, and lists of ends give a union of intervals.

    >>> import ptjax
    >>> print(ptjax.Probability([0, 3], [1, 4]))
    P(0 <= X < 1 or 3 <= X < 4)
    """

    low: ArrayLike = -math.inf
    high: ArrayLike = math.inf
    is_step: ClassVar[bool] = True

    def __post_init__(self) -> None:
        low, high = self._ends()
        if low.shape != high.shape or not low.size:
            raise InputError(
                f"low has {low.size} values and high has {high.size}: give one each per interval"
            )
        require_rows(~np.isnan(low), "low", low, "it must be a number, or -inf")
        require_rows(low < high, "high", high, "it must be above low")

    def _ends(self) -> tuple[NDArray, NDArray]:
        return as_floats("low", self.low).ravel(), as_floats("high", self.high).ravel()

    def __call__(self, x: NDArray) -> NDArray:
        opened, closed = (np.searchsorted(np.sort(ends), x, "right") for ends in self._ends())
        return opened > closed

    def break_points(self) -> NDArray:
        return np.concatenate(self._ends())

    def __str__(self) -> str:
        parts = (f"{low:g} <= X < {high:g}" for low, high in zip(*self._ends(), strict=True))
        return f"P({' or '.join(parts)})"


@dataclass(frozen=True, eq=False)
class Expectation(Quantity):
    """E[function(X)].

    Args:
        function: Maps a float64 array of points to their values, with NumPy or `jax.numpy`.
        breaks: Points inside a cell at which it is infinite, and the ends of any feature narrower
            than 1/300 of its cell. Other jumps and corners are found automatically.
    """

    function: Callable[[NDArray], Any]
    breaks: ArrayLike = ()

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"function is {self.function!r}: it must be callable, like numpy.exp")
        points = self.break_points()
        require_rows(np.isfinite(points), "breaks", points, "it must be finite")

    def __call__(self, x: NDArray) -> Any:
        return self.function(x)

    def break_points(self) -> NDArray:
        return as_floats("breaks", self.breaks).ravel()

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", "")
        return f"E[{name if name.isidentifier() else 'g'}(X)]"


def read_quantity(quantity: Any) -> Quantity:
    """A quantity as it is, or the expectation of a plain function."""
    if isinstance(quantity, Quantity):
        return quantity
    if isinstance(quantity, type) or not callable(quantity):
        raise InputError(
            f"quantity is {quantity!r}: give ptjax.Mean(), ptjax.Probability(low, high), "
            "ptjax.Moment(order) or a function"
        )
    return Expectation(quantity)
