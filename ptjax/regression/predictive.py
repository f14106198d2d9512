"""What the draws of β and P say of any row: its fitted value, and its error's density and CDF."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.regression.errors import Errors
from ptjax.regression.model import Model, Packing, count_rows, linear_function, take_rows
from ptjax.sampling.threads import map_chunks

_DRAWS_PER_CALL, _POINTS_PER_CALL = 256, 64
_VALUES_PER_BLOCK = 2**21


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
        draws, packing = (self.coefficients, self.hyper, self.masses), self.model.packing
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
        from scipy.optimize import elementwise

        centres = fitted.mean(axis=0)
        shifts = fitted - centres

        def excess(steps: NDArray, row: NDArray, probability: NDArray) -> NDArray:
            residuals = step * steps.ravel() - shifts[:, row.ravel().astype(int)]
            return self.curves(residuals).below.mean(axis=0).reshape(steps.shape) - probability

        arguments = (np.arange(len(centres))[:, None], probabilities[None])
        middle = 4 * (probabilities[None] - 0.5)
        ends = elementwise.bracket_root(excess, middle - 1, middle + 1, args=arguments).bracket
        roots = elementwise.find_root(excess, ends, args=arguments, tolerances={"fatol": 1e-7})
        return centres[:, None] + step * roots.x

    def _fitted(self, x: Any) -> NDArray:
        if self.model.function is linear_function:
            return self.coefficients @ x.T
        model = replace(self.model, x=x, prior=None)
        with jax.enable_x64(True):
            return map_chunks(lambda part: _fitted(model, part), self.coefficients, _DRAWS_PER_CALL)


@jax.jit
def _fitted(model: Model, coefficients: Array) -> Array:
    return jax.vmap(model.fitted)(coefficients)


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
