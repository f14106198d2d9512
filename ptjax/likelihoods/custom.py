"""A likelihood that the user writes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from ptjax.checks import InputError, require_rows
from ptjax.likelihoods.base import Columns, Likelihood, family
from ptjax.likelihoods.data import UnitData, read_columns, require_estimates
from ptjax.likelihoods.support import Support


@family
class Custom(Likelihood):
    """Columns: rough estimate, rough standard error, then those that `function` takes."""

    function: Callable[..., Array] | None
    support: Support
    smooth = False

    def log_prob(self, theta: Array, row: Columns) -> Array:
        if self.function is None:
            raise InputError("this needs your likelihood: use ptjax.load(path, log_likelihood=...)")
        function = self.function
        return jnp.vectorize(lambda value: function(value, *row[2:]))(theta)

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        # Keep θ off the ends of its support, where a user's function may well be NaN.
        reach = {Support.REAL: jnp.inf, Support.POSITIVE: 200, Support.UNIT: 33}[self.support]
        return super().log_prob_at_link(jnp.clip(x, -reach, reach), row)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        centre, slope = self.support.to_link(rows[0])
        return centre, rows[1] * slope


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
        (x, s, *rest), counts, index = read_columns(
            frequencies, estimates=estimates, std_errors=std_errors, **named
        )
        require_estimates(x, s)
        require_rows(s != 0, "std_errors", s, "it must be positive")
        likelihood = Custom(log_likelihood, getattr(Support, support.upper()))
        low, high = likelihood.support.ends
        require_rows(
            ~((x <= low) | (x >= high)),
            "estimates",
            x,
            f"it must lie strictly between {low:g} and {high:g}",
        )
        super().__init__(likelihood, (x, s, *rest), counts, index)
