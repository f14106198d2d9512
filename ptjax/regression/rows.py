"""The responses as the kernels see them, and as a fit keeps them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from ptjax.regression.piles import Piles


class Rows(NamedTuple):
    """Each value lies from `lower` to `upper`, and is exact where they are equal.

    Attributes:
        upper: None if every value is exact, which spares the kernels the work of censoring.
        present: False for rows that do not count, such as those that pad to a compiled shape.
    """

    lower: Float[Array, " rows"]
    upper: Float[Array, " rows"] | None
    present: Bool[Array, " rows"]

    @property
    def num_present(self) -> Array:
        return jnp.sum(self.present).astype(self.lower.dtype)

    @property
    def widths(self) -> Float[Array, " rows"]:
        return jnp.zeros_like(self.lower) if self.upper is None else self.upper - self.lower

    @property
    def points(self) -> Float[Array, " rows"]:
        """One number to stand for each row: its midpoint, or its only finite end."""
        if self.upper is None:
            return self.lower
        xp = self.lower.__array_namespace__()  # The host's float64 must not pass through JAX.
        ends = xp.where(xp.isinf(self.lower), self.upper, self.lower)
        return xp.where(xp.isinf(self.widths), ends, ends + self.widths / 2)

    def standardised(self, centres: Array, unit: Array | float = 1.0) -> "Rows":
        upper = None if self.upper is None else (self.upper - centres) / unit
        return Rows((self.lower - centres) / unit, upper, self.present)

    def exact_within(self, width: Array) -> "Rows":
        """Intervals narrower than `width`, whose mass float32 would lose, become midpoints."""
        if self.upper is None:
            return self
        narrow = self.widths < width
        lower, upper = (jnp.where(narrow, self.points, end) for end in (self.lower, self.upper))
        return Rows(lower, upper, self.present)


class Responses(NamedTuple):
    """Each response lies from `lower` to `upper`.

    Attributes:
        rounded, piled: Which intervals were made by rounding, and which rows are on the `piles`.
    """

    name: str
    lower: NDArray
    upper: NDArray
    rounded: NDArray
    piled: NDArray
    piles: Piles

    @property
    def censored(self) -> NDArray:
        return (self.lower < self.upper) & ~self.rounded

    @property
    def rows(self) -> Rows:
        """What the regression must explain. The rows on an inner pile are absent."""
        lower, upper = self.piles.opened(self.lower, self.upper, self.piled)
        present: Any = ~self.piled | np.isinf(upper - lower)
        return Rows(lower, None if np.array_equal(lower, upper) else upper, present)  # type: ignore[arg-type]
