"""Any likelihood, for values that are known to lie in a narrower range than its own."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.checks import InputError, read_support, require_rows
from ptjax.likelihoods.base import Columns, Likelihood, family_with_arrays
from ptjax.likelihoods.data import LARGEST_VALUE, UnitData
from ptjax.likelihoods.support import Support

# Keeps θ finite, and within a float's reach of an end.
_LINK_REACH = 200


@family_with_arrays
class Bounded(Likelihood):
    """The columns of `inner`. The population lives on the link scale of `support`."""

    inner: Likelihood
    support: Support

    def __post_init__(self) -> None:
        shared = ("name", "smooth", "precision_name", "estimated_precision")
        vars(self).update({name: getattr(self.inner, name) for name in shared})

    @property
    def measured(self) -> Likelihood:
        return self.inner

    def log_prob(self, theta: Array, row: Columns) -> Array:
        return self.inner.log_prob(theta, row)

    def log_prob_at_link(self, x: Array, row: Columns) -> Array:
        theta = self.support.from_link(jnp.clip(x, -_LINK_REACH, _LINK_REACH))
        # θ may have rounded to an end of the inner range, where its link is infinite.
        inner = self.inner.support.to_link(theta)[0].clip(-LARGEST_VALUE, LARGEST_VALUE)
        return self.inner.log_prob_at_link(inner, row)

    def approximate(self, rows: Columns) -> tuple[Any, Any]:
        """Near the peak of the likelihood times the distances from the ends, which is inside."""
        own, xp = self.inner.support, rows[0].__array_namespace__()
        centre, width = self.inner.approximate(rows)
        low, high = (float(own.to_link(np.float64(end))[0]) for end in self.support.ends)
        with np.errstate(all="ignore"):
            above, below = (_held_inside(x, width) for x in (centre - low, high - centre))
            if np.isfinite(high - low):
                above, below = (x * (high - low) / (above + below) for x in (above, below))
            theta = own.from_link(low + above if np.isfinite(low) else high - below)
            spread = (width**-2.0 + above**-2.0 + below**-2.0) ** -0.5
            place, slope = self.support.to_link(theta)
            return place, xp.where(width < np.inf, spread * slope / own.to_link(theta)[1], width)

    def blurred(self, rows: Columns, widths: NDArray) -> Columns:
        return self.inner.blurred(rows, widths / self.support.to_link(rows[0])[1])

    def adopt(self, data: UnitData) -> UnitData:
        data = self.inner.adopt(data.with_family(data.family.measured))
        (low, high), x = self.support.ends, data.raw_estimates
        exact = data.family.approximate(data.columns)[1] == 0
        rule = f"its standard error is 0, so it must lie strictly between {low:g} and {high:g}"
        require_rows(~exact | ((low < x) & (x < high)), "estimates", x, rule)
        return data.with_family(replace(self, inner=data.family))

    def log_precision(self, rows: Columns) -> NDArray:
        return self.inner.log_precision(rows)

    def sample(self, key: Array, theta: Array, rows: Columns) -> Array:
        return self.inner.sample(key, theta, rows)

    def shape_coordinates(self, rows: Columns) -> Columns:
        # Beyond an end, rows with one centre and width may differ in their slope.
        return *self.inner.shape_coordinates(rows), np.log(self.inner.approximate(rows)[1] + 1e-300)

    def raw_estimates(self, rows: Columns) -> NDArray:
        return self.inner.raw_estimates(rows)


def within(data: UnitData, support: Any) -> UnitData:
    """The data of units whose values lie in `support`, where None is no further bound."""
    (low, high), own = read_support(support), data.family.support
    narrower = Support(max(low, own.low), min(high, own.high))
    if not narrower.low < narrower.high:
        raise InputError(f"support is {support}, but these units' values lie in {own.ends}")
    return data if narrower == own else Bounded(data.family, narrower).adopt(data)


def _held_inside(distance: Any, width: Any) -> Any:
    """The root of x · (x - distance) = width² that is positive, in a form that cannot cancel."""
    xp = distance.__array_namespace__()
    larger = (abs(distance) + xp.hypot(distance, 2 * width)) / 2
    return xp.where(distance > 0, larger, width**2 / larger)
