"""The lower bound on E[g(X)] for each draw of the cell masses. Draws lie on the last axis.

A unimodal density is a mixture of uniforms that end at the mode (Khinchine), so a draw's bound is
a linear programme. Its dual asks for the best broken line, with a knot at each cut point, that
stays below the integral of g outward from the mode. Write s for the line's *slack* at a knot. Then

    bound = E[g] under the histogram - min Σ (drop in the histogram at a knot) · (slack there),

where each cell ties the slacks at its two ends: s_outer ≥ φ(s_inner), with φ convex and falling.
That is a chain, which dynamic programming solves from the outermost cell inward. Neither φ nor the
grids of slacks depend on the draw, so each step is a few array operations on all draws at once.
Every slack that is tried is feasible, so a coarse grid can only widen a bound.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from ptjax.numerics.indexing import gather


class Lookup(NamedTuple):
    """Positions on a grid: the point below each, and the fraction of the way to the next."""

    below: Int[Array, "*rows points"]
    fraction: Float[Array, "*rows points"]

    def read(self, table: Float[Array, "grid draws"]) -> Float[Array, "points draws"]:
        below, above = gather(table, self.below), gather(table, self.below + 1)
        return below + self.fraction[:, None] * (above - below)


class Chain(NamedTuple):
    """The cells on one side of the mode, from the outermost inward, after an empty one.

    Attributes:
        outer: The grid of slacks at a cell's outer end.
        needed: φ at each point of the grid at its inner end.
        lookup: Where `needed` lies on `outer`.
    """

    outer: Float[Array, "links grid"]
    needed: Float[Array, "links grid"]
    lookup: Lookup


class Modes(NamedTuple):
    """The modes to try. Pairs are for the left and the right of the mode.

    Attributes:
        cell: The cell that holds the mode.
        lengths: Its length on each side.
        gain: The least average of g from the mode to a point of the cell, less the cell's mean.
        slacks: The slack at each of its ends when the line has that least average as its slope.
        decrements: A grid of amounts by which to lower that slope, which adds slack at both ends.
        lookups: Where those slacks lie on the neighbours' grids.
        offset: -inf if the bound is infinite at this mode, and otherwise 0.
    """

    cell: Int[Array, " modes"]
    lengths: Float[Array, "modes 2"]
    gain: Float[Array, " modes"]
    slacks: Float[Array, "modes 2"]
    decrements: Float[Array, "modes points"]
    lookups: tuple[Lookup, Lookup]
    offset: Float[Array, " modes"]


class Sharp(NamedTuple):
    """Tables for the sharp bound. An unbounded cell has an inverse width of 0."""

    inverse_widths: Float[Array, " cells"]
    means: Float[Array, " cells"]
    chains: tuple[Chain, Chain]
    modes: Modes

    def lower_bound(self, masses: Float[Array, "cells draws"]) -> Float[Array, " draws"]:
        """The infimum for each draw; NaN if no density with those masses has the shape."""
        best = jnp.min(self.by_mode(masses), axis=0)
        return jnp.where(best < jnp.inf, best, jnp.nan)

    def by_mode(self, masses: Float[Array, "cells draws"]) -> Float[Array, "modes draws"]:
        """The infimum at each mode; +inf where that mode is impossible."""
        chex.assert_shape(masses, (len(self.means), None))
        last, single = len(masses) - 1, len(self.modes.cell) == 1
        densities, loose = _densities(masses, self.inverse_widths)
        sides = [
            _work_inward(chain, densities[::way], loose[::way], keep_all=not single)
            for chain, way in zip(self.chains, (1, -1), strict=True)
        ]

        def at_mode(mode: Modes) -> Array:
            mass = masses[mode.cell]
            value, floor = mass * mode.gain + mode.offset, jnp.zeros_like(mass)
            possible, cost = jnp.array(True), jnp.zeros((), mass.dtype)
            for side, link in enumerate((mode.cell, last - mode.cell)):
                if len(self.chains[side].outer) > 1:
                    costs, density, ordered = (x if single else x[link] for x in sides[side])
                    value += density * mode.slacks[side]
                    floor += density * mode.lengths[side]
                    cost += mode.lookups[side].read(costs)
                    possible &= ordered
            cost += mode.decrements[:, None] * jnp.maximum(mass - floor, 0)[None]
            possible &= _at_least(mass, floor)
            return jnp.where(possible, value - jnp.min(cost, axis=0), jnp.inf)

        return lax.map(at_mode, self.modes) + _expect(self.means, masses)[None]


class Relaxed(NamedTuple):
    """Tables for O'Hagan and Berger's relaxation, in which each cell picks its own slacks.

    The cells run outward from the mode. A cell's best pair depends only on the outer drop's share
    of its two drops, so `inner` and `outer` list that pair for evenly spaced shares.
    """

    order: Int[Array, " cells"]
    inverse_widths: Float[Array, " cells"]
    means: Float[Array, " cells"]
    inner: Float[Array, "cells shares"]
    outer: Float[Array, "cells shares"]
    offset: Float[Array, ""]

    def lower_bound(self, masses: Float[Array, "cells draws"]) -> Float[Array, " draws"]:
        """A bound at or below the sharp one; NaN if the masses are not monotone."""
        chex.assert_shape(masses, (len(self.means), None))
        masses, num_shares = masses[self.order], self.inner.shape[1]
        densities, loose = _densities(masses, self.inverse_widths)

        following = jnp.pad(densities[1:], ((0, 1), (0, 0)))
        drops = jnp.maximum(densities - following, 0)
        inward, outward = jnp.pad(drops[:-1], ((1, 0), (0, 0))), drops + loose
        share = outward / (inward + outward + jnp.finfo(masses.dtype).tiny)
        columns = jnp.minimum((share * num_shares).astype(jnp.int32), num_shares - 1)
        terms = jnp.where(_at_least(densities, following), masses * self.means[:, None], jnp.nan)

        # A loop stores its inputs, so its lookups do not stop the work above from vectorising.
        def add_cell(total: Array, cell: tuple) -> tuple[Array, None]:
            term, inward, outward, column, *tables = cell
            inner, outer = (gather(x, column) if num_shares > 1 else x for x in tables)
            return total + term - inward * inner - outward * outer, None

        cells = terms, inward, outward, columns, self.inner, self.outer
        return lax.scan(add_cell, jnp.zeros_like(masses[0]) + self.offset, cells)[0]


class Unshaped(NamedTuple):
    """With no shape, each cell's mass goes where g is least."""

    least: Float[Array, " cells"]

    def lower_bound(self, masses: Float[Array, "cells draws"]) -> Float[Array, " draws"]:
        """The infimum for each draw."""
        chex.assert_shape(masses, (len(self.least), None))
        return jnp.sum(masses * jnp.where(masses == 0, 0, self.least[:, None]), axis=0)


Tables = Sharp | Relaxed | Unshaped


def _work_inward(
    chain: Chain, densities: Array, loose: Array, keep_all: bool
) -> tuple[Array, Array, Array]:
    """The least cost of the cells so far, for each slack at the inner end of the last.

    Also gives that cell's density, and whether the densities so far are in order.
    """
    num_links, grid_size = chain.outer.shape
    rounding = 4 * jnp.finfo(densities.dtype).eps

    def step(carry: tuple, link: tuple) -> tuple[tuple, Any]:
        (costs, previous, ordered), ((outer, needed, lookup), density, loose_mass) = carry, link
        weight = (jnp.maximum(density - previous, 0) + loose_mass)[None]
        paid = outer[:, None] * weight
        least = jnp.min(paid + costs, axis=0, keepdims=True)
        # Two plain reductions vectorise where argmin does not.
        is_least = paid + costs <= least + rounding * (jnp.abs(paid) + jnp.abs(costs))
        best = jnp.min(jnp.where(is_least, outer[:, None], jnp.inf), axis=0, keepdims=True)
        # The total is convex: gather its minimum if that is slack enough, or else just enough.
        tight = needed[:, None] * weight + lookup.read(costs)
        costs = jnp.where(needed[:, None] > best, tight, least)
        carry = costs, density, ordered & _at_least(density, previous)
        return carry, carry if keep_all else None

    zeros = jnp.zeros_like(densities[0])
    start = jnp.zeros((grid_size, len(zeros)), zeros.dtype), zeros, zeros == 0
    links = chain, *(jnp.pad(x[: num_links - 1], ((1, 0), (0, 0))) for x in (densities, loose))
    if not keep_all:
        return lax.scan(step, start, jax.tree.map(lambda x: x[1:], links))[0]
    return lax.scan(step, start, links)[1]


def _densities(masses: Array, inverse_widths: Array) -> tuple[Array, Array]:
    """Each cell's average density, and the mass of a cell that is unbounded and so has none."""
    inverse_widths = inverse_widths[:, None]
    return masses * inverse_widths, jnp.where(inverse_widths == 0, masses, 0)


def _expect(values: Array, masses: Array) -> Array:
    return jnp.sum(values[:, None] * masses, axis=0)


def _at_least(first: Array, second: Array | float) -> Bool[Array, "..."]:
    """first ≥ second, where ties that rounding or underflow has broken still count."""
    info = jnp.finfo(first.dtype)
    return first >= second * (1 - 256 * info.eps) - info.tiny**0.5
