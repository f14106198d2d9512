"""What the draws of β and P say of any row: its fitted value, and its error's density and CDF."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.numerics.precision import cast
from ptjax.numerics.programs import program
from ptjax.numerics.tails import probability_between
from ptjax.regression.errors import Errors, LearnedErrors, StatedErrors
from ptjax.regression.model import Model, Packing, count_rows, linear_function, take_rows
from ptjax.regression.piles import Piles
from ptjax.sampling.threads import map_chunks, thread_map

_DRAWS_PER_CALL, _POINTS_PER_CALL = 256, 128
_VALUES_PER_BLOCK = 2**19
# Relative to the tail's probability. One more Newton step follows.
_QUANTILE_TOLERANCE, _MOST_STEPS = 3e-3, 200


class Curves(NamedTuple):
    """P's log density at some points, and its mass below and above them: each (draws, points)."""

    log_density: NDArray
    below: NDArray
    above: NDArray


class Block(NamedTuple):
    """Some of a table's rows, with their fitted values (draws, rows) and their errors' features."""

    rows: slice
    fitted: NDArray
    features: NDArray


@dataclass(frozen=True)
class Predictor:
    """The draws of all chains together, on their first axis."""

    model: Model
    errors: Errors
    piles: Piles
    coefficients: NDArray
    hyper: NDArray
    masses: NDArray

    @property
    def typical_row(self) -> Block:
        """A row with average features, and a fitted value of 0."""
        count = (
            self.errors.dependence.num_coefficients if isinstance(self.errors, LearnedErrors) else 0
        )
        return Block(slice(1), np.zeros((len(self.masses), 1)), np.zeros((1, count)))

    def over_blocks(self, function: Callable[[Block], NDArray], x: Any, width: int = 1) -> NDArray:
        """Apply a function that gives (rows, ...) to a few rows of `x` at a time.

        `width` is how many values it makes for each row and draw.
        """
        size = max(1, _VALUES_PER_BLOCK // (width * len(self.coefficients)))

        def call(start: int) -> NDArray:
            part = take_rows(x, rows := slice(start, start + size))
            return function(Block(rows, self._fitted(part, self.coefficients), self.features(part)))

        return np.concatenate(thread_map(call, range(0, count_rows(x), size)))

    def features(self, x: Any) -> NDArray:
        if not isinstance(self.errors, LearnedErrors):
            return np.zeros((count_rows(x), 0))
        reference = self.model.reference
        return self.errors.terms.features(
            x if reference is None else self._fitted(x, reference[None]).T
        )

    def log_scales(self, features: NDArray) -> NDArray:
        """Of each row's errors, relative to a typical row's: (draws, rows)."""
        if not isinstance(self.errors, LearnedErrors):
            return np.zeros((len(self.hyper), len(features)))
        return self.errors.slopes(self.hyper)[1] @ features.T

    def curves(self, residuals: NDArray, features: NDArray) -> Curves:
        """Each draw of P at its own row of `residuals`. One row of `features` can serve all."""
        features = np.broadcast_to(features, (residuals.shape[1], features.shape[1]))
        packing, errors = self.model.packing, self.errors

        def at_points(points: tuple[NDArray, NDArray]) -> Curves:
            parts = [
                _curves(errors, packing, points[1], *draws, points[0].T[index])
                for index, draws in self._chunks
            ]
            return jax.tree.map(lambda *each: np.concatenate(each)[: len(self.masses)].T, *parts)

        with jax.enable_x64(True):
            errors = jax.device_put(errors)
            found = map_chunks(at_points, (residuals.T, features), _POINTS_PER_CALL)
        return jax.tree.map(np.transpose, found)

    def log_likelihood(
        self, block: Block, lower: NDArray, upper: NDArray, piled: NDArray
    ) -> NDArray:
        """The log density of each exact row, or log probability of any other: (draws, rows)."""
        inner = self.piles.share_between(lower, upper)[None]
        lower, upper = self.piles.opened(lower, upper, piled)
        start, wide = self.curves(lower - block.fitted, block.features), lower < upper
        result = np.where(piled, -np.inf, start.log_density)
        with np.errstate(divide="ignore"):
            if wide.any():
                stop = self.curves((upper - block.fitted)[:, wide], block.features[wide])
                starts = start.below[:, wide], start.above[:, wide]
                result[:, wide] = np.log(probability_between(starts, (stop.below, stop.above)))
            return np.logaddexp(result + np.log(self.piles.rest), np.log(inner))

    def quantiles(self, block: Block, levels: NDArray, starts: NDArray, step: float) -> NDArray:
        """Of the regression's response in each row, (rows, levels).

        `starts` are rough quantiles of a typical row's error, and `step` is about an error's size.
        """
        centres, scales = block.fitted.mean(axis=0), np.exp(self.log_scales(block.features).mean(0))
        # A stated tree may have cells too fine for float32, and a far tail needs float64 too.
        precise = isinstance(self.errors, StatedErrors) or np.any(abs(levels - 0.5) > 0.499)
        shifts, features, *given = cast(
            (
                (block.fitted - centres).T,
                block.features,
                self.errors,
                self._draws,
                np.float64(step),
            ),
            np.float64 if precise else np.float32,
        )

        def solve(part: tuple[NDArray, NDArray]) -> Array:
            rows, which = part
            aims = np.array([levels[which], starts[which] * scales[rows]], shifts.dtype)
            return _quantiles(self.model.packing, *given, shifts[rows].T, features[rows], *aims)

        with jax.enable_x64(bool(precise)), jax.default_matmul_precision("highest"):
            given, pairs = jax.device_put(given), np.arange(len(centres) * len(levels))
            found = map_chunks(solve, np.divmod(pairs, len(levels)), _POINTS_PER_CALL)
        return centres[:, None] + found.reshape(-1, len(levels))

    @cached_property
    def _draws(self) -> tuple[NDArray, ...]:
        """β, the hyperparameters, and the mass in each cell, below it and above it."""
        masses = self.masses / self.masses.sum(axis=1, keepdims=True, dtype=np.float64)
        below, above = np.cumsum(masses, axis=1), np.cumsum(masses[:, ::-1], axis=1)[:, ::-1]
        return self.coefficients, self.hyper, masses, below - masses, above - masses

    @cached_property
    def _chunks(self) -> list[tuple[NDArray, tuple]]:
        """The draws on the device, in parts of one length, each with its indices."""
        count = len(self.masses)
        indices = np.arange(count + -count % _DRAWS_PER_CALL).reshape(-1, _DRAWS_PER_CALL) % count
        return [(index, jax.device_put(take_rows(self._draws, index))) for index in indices]

    def _fitted(self, x: Any, coefficients: NDArray) -> NDArray:
        if self.model.function is linear_function:
            return (x @ coefficients.T).T
        model = replace(self.model, x=x, prior=None)
        with jax.enable_x64(True):
            return map_chunks(lambda part: _fitted(model, part), coefficients, _DRAWS_PER_CALL)


@program
def _fitted(model: Model, coefficients: Array) -> Array:
    return jax.vmap(model.fitted)(coefficients)


@program
def _quantiles(
    packing: Packing,
    errors: Errors,
    draws: tuple[Array, ...],
    step: Array,
    shifts: Float[Array, "draws points"],
    features: Float[Array, "points features"],
    levels: Float[Array, " points"],
    starts: Float[Array, " points"],
) -> Float[Array, " points"]:
    """Where the draws' CDFs, each moved by its shift, have these means: Newton in a bracket."""
    tolerance = _QUANTILE_TOLERANCE * jnp.minimum(levels, 1 - levels)

    def refine(carry: tuple) -> tuple:
        count, x, low, high, _ = carry
        curves = _curves(errors, packing, features, *draws, x[None] - shifts)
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


@program
def _curves(errors: Errors, packing: Packing, features: Array, *draws: Array) -> Curves:
    def one_draw(coefficients: Array, hyper: Array, *tables: Array) -> Curves:
        tree, x = errors.tree(packing.unpack(coefficients), hyper, features), tables[-1]
        log_density, below, above = tree.curves(x)
        cell = tree.cell_of(x, below)
        mass, before, after = (each[cell] for each in tables[:-1])
        width, base_before, base_after = tree.base_cells(cell)
        # Whole cells beyond this one, and then the part of it that the base gives.
        height = mass / jnp.where(width > 0, width, 1)
        tails = before + height * (below - base_before), after + height * (above - base_after)
        return Curves(log_density + jnp.log(height), *(each.clip(0, 1) for each in tails))  # type: ignore[arg-type]

    return jax.vmap(one_draw)(*draws)
