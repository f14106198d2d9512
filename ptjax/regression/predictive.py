"""What the draws of β and P say of any row: its fitted value, and its error's density and CDF."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.programs import program
from ptjax.regression.errors import Errors
from ptjax.regression.model import Model, Packing, count_rows, linear_function, take_rows
from ptjax.sampling.threads import map_chunks

_DRAWS_PER_CALL, _POINTS_PER_CALL = 256, 64
_VALUES_PER_BLOCK = 2**21
# Relative to the tail's probability. One more Newton step follows.
_QUANTILE_TOLERANCE, _MOST_STEPS = 1e-3, 200


class Curves(NamedTuple):
    """P's log density at some points, and its mass below and above them: each (draws, points)."""

    log_density: NDArray
    below: NDArray
    above: NDArray


@dataclass(frozen=True)
class Predictor:
    """The draws of all chains together, on their first axis."""

    model: Model
    errors: Errors
    coefficients: NDArray
    hyper: NDArray
    masses: NDArray

    def blocks(self, x: Any) -> Iterator[tuple[slice, NDArray]]:
        """A few rows of `x` at a time, with their fitted values (draws, rows)."""
        size = max(1, _VALUES_PER_BLOCK // len(self.coefficients))
        for start in range(0, count_rows(x), size):
            rows = slice(start, start + size)
            yield rows, self._fitted(take_rows(x, rows))

    def curves(self, residuals: NDArray) -> Curves:
        """Each draw of P at its own row of `residuals`, or at their only row."""
        residuals = np.broadcast_to(residuals, (len(self.masses), residuals.shape[-1]))
        draws, packing = self._draws, self.model.packing
        errors = self.errors

        def at_points(points: NDArray) -> Curves:
            def at_draws(part: tuple) -> Curves:
                return _curves(errors, packing, *part)

            return jax.tree.map(
                np.transpose, map_chunks(at_draws, (*draws, points.T), _DRAWS_PER_CALL)
            )

        with jax.enable_x64(True):
            errors = jax.device_put(errors)
            return jax.tree.map(np.transpose, map_chunks(at_points, residuals.T, _POINTS_PER_CALL))

    def log_likelihood(self, fitted: NDArray, lower: NDArray, upper: NDArray) -> NDArray:
        """The log density of each exact row, and the log probability of each censored one."""
        start, censored = self.curves(lower - fitted), lower < upper
        result = start.log_density
        if censored.any():
            stop = self.curves((upper - fitted)[:, censored])
            below, above = start.below[:, censored], start.above[:, censored]
            mass = np.where(below < 0.5, stop.below - below, above - stop.above)
            with np.errstate(divide="ignore"):
                result[:, censored] = np.log(mass.clip(0))
        return result

    def quantiles(self, fitted: NDArray, probabilities: NDArray, step: float) -> NDArray:
        """Of a new response in each row, (rows, probabilities). `step` is about an error's size."""
        centres, count = fitted.mean(axis=0), len(probabilities)
        shifts, packing = (fitted - centres).T, self.model.packing

        def solve(shifts: NDArray, rows: NDArray, levels: NDArray, starts: NDArray) -> NDArray:
            return map_chunks(
                lambda part: _quantiles(*given, shifts[part[0]], *part[1:], step),
                (rows, levels, starts),
                _POINTS_PER_CALL,
            )

        with jax.enable_x64(True):
            given = jax.device_put((self.errors, packing, self._draws))
            # The errors' own quantiles are close to every row's.
            starts = solve(0 * shifts[:1], np.zeros(count, int), probabilities, 0 * probabilities)
            rows, which = np.divmod(np.arange(len(centres) * count), count)
            found = solve(shifts, rows, probabilities[which], starts[which])
        return centres[:, None] + found.reshape(-1, count)

    @property
    def _draws(self) -> tuple[NDArray, ...]:
        return self.coefficients, self.hyper, self.masses

    def _fitted(self, x: Any) -> NDArray:
        if self.model.function is linear_function:
            return self.coefficients @ x.T
        model = replace(self.model, x=x, prior=None)
        with jax.enable_x64(True):
            return map_chunks(lambda part: _fitted(model, part), self.coefficients, _DRAWS_PER_CALL)


@jax.jit
def _fitted(model: Model, coefficients: Array) -> Array:
    return jax.vmap(model.fitted)(coefficients)


@program
def _quantiles(
    errors: Errors,
    packing: Packing,
    draws: tuple[Array, ...],
    shifts: Float[Array, "points draws"],
    levels: Float[Array, " points"],
    starts: Float[Array, " points"],
    step: Array,
) -> Float[Array, " points"]:
    """Where the draws' CDFs, each moved by its shift, have these means: Newton in a bracket."""
    tolerance = _QUANTILE_TOLERANCE * jnp.minimum(levels, 1 - levels)

    def refine(carry: tuple) -> tuple:
        count, x, low, high, _ = carry
        curves = _curves(errors, packing, *draws, x[None] - shifts.T)
        excess, slope = curves.below.mean(0) - levels, jnp.exp(curves.log_density).mean(0)
        low, high = jnp.where(excess < 0, x, low), jnp.where(excess < 0, high, x)
        newton, reach = x - excess / slope, step + 3 * jnp.abs(x)
        ends = jnp.maximum(low, x - reach), jnp.minimum(high, x + reach)
        inside = (ends[0] <= newton) & (newton <= ends[1])
        done = jnp.abs(excess) <= tolerance
        moved = jnp.where(inside, newton, jnp.where(done, x, (ends[0] + ends[1]) / 2))
        return count + 1, moved, low, high, jnp.all(done)

    unbounded = jnp.full_like(starts, jnp.inf)
    first = (0, starts, -unbounded, unbounded, False)
    return jax.lax.while_loop(lambda c: (c[0] < _MOST_STEPS) & ~c[-1], refine, first)[1]


@jax.jit
def _curves(errors: Errors, packing: Packing, *draws: Array) -> Curves:
    def one_draw(coefficients: Array, hyper: Array, masses: Array, x: Array) -> Curves:
        tree, masses = errors.tree(packing.unpack(coefficients), hyper), masses.astype(x.dtype)
        masses, widths = masses / jnp.sum(masses), tree.base_masses
        cell, (below, above) = tree.cell_of(x), tree.tails(x)
        height = (masses / jnp.where(widths > 0, widths, 1))[cell]

        def tail(under_base: Array, reverse: bool) -> Array:
            """Whole cells beyond this one, and then the part of it that the base gives."""
            whole, base = (
                (jax.lax.cumsum(each, reverse=reverse) - each)[cell] for each in (masses, widths)
            )
            return jnp.clip(whole + height * (under_base - base), 0, 1)

        log_density = tree.log_density(x) + jnp.log(height)
        return Curves(log_density, tail(below, False), tail(above, True))  # type: ignore[arg-type]

    return jax.vmap(one_draw)(*draws)
