"""∫ L(θ) dP(θ) for many likelihoods L at once, however narrow they are and wherever they lie.

A grid cuts the line at the edges of P's cells, and each piece gets a Lobatto rule. Each group whose
likelihood that does not resolve then halves its worst piece, again and again. The search has no
gradient; the sum over the nodes that it finds has the integral's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution, biject_to

from ptjax.numerics.quadrature import LOBATTO_NODES, LOBATTO_WEIGHTS
from ptjax.tree import bases
from ptjax.tree.partition import Partition
from ptjax.tree.smooth import mass_before

_DEFAULT_POINTS, _MOST_HALVINGS = 128, 32
# A piece's error, as a share of its group's heaviest piece: the aim, and the most that will do.
_AIM, _LIMIT = 1e-3, 0.05
# The two outer pieces are cut again where these shares of their base mass lie beyond.
_TAIL_SHARES = 2.0 ** -np.array([20, 14, 9, 5, 2])
_REACH, _NEGLIGIBLE = 16.0, 20.0
_TO_CUBIC = np.linalg.inv(np.vander(2 * LOBATTO_NODES - 1, increasing=True))

# Takes θ, (nodes, groups) or one for all groups (nodes, 1), to log L, (nodes, groups).
LogLikelihood = Callable[[Array], Array]


class Grid(NamedTuple):
    """Pieces that cover the base's support, on the axis s = asinh((t - centre) / scale).

    Here t is θ without its constraints, such as log θ or logit θ, so every tail is light in s.
    """

    base: Distribution
    centre: Float[Array, ""]
    scale: Float[Array, ""]
    ends: Float[Array, " pieces+1"]
    cells: Int[Array, " pieces"]
    base_masses: Float[Array, " cells"]

    @jax.numpy_rank_promotion("allow")  # NumPyro's transforms rely on it.
    def place(self, s: Array) -> tuple[Array, Array]:
        """θ, and the base's log density on the axis."""
        constrain, rise = biject_to(self.base.support), jnp.exp(s)
        t = self.centre + self.scale * (rise - 1 / rise) / 2
        theta = jnp.asarray(constrain(t))
        log_slope = jnp.log(self.scale * (rise + 1 / rise) / 2)
        log_slope += constrain.log_abs_det_jacobian(t, theta)
        return theta, bases.log_density(self.base, theta) + log_slope

    @property
    def points(self) -> Float[Array, " points"]:
        """The distinct nodes, in order."""
        return self.place(_nodes(self, _whole(self))[:-1, :, 0].T.ravel())[0]


class Nodes(NamedTuple):
    """Each group's terms of the integral, (nodes, groups). They are NaN where the search failed."""

    points: Array
    cells: Array
    log_terms: Array


class _Pieces(NamedTuple):
    """Parts of the grid's pieces, (pieces, groups), with starts and sizes as shares of those."""

    parent: Array
    start: Array
    size: Array


class _Assessed(NamedTuple):
    """Pieces with the log of the term at each node, and the log of each piece's error."""

    pieces: _Pieces
    log_terms: Float[Array, "4 pieces groups"]
    log_error: Float[Array, "pieces groups"]
    log_largest: Float[Array, "pieces groups"]

    def exceeds(self, share: float) -> Bool[Array, " groups"]:
        """Whether some piece's error is more than this share of the heaviest piece."""
        return self.log_error.max(axis=0) > self.log_largest.max(axis=0) + math.log(share)

    @property
    def failed(self) -> Bool[Array, " groups"]:
        return self.exceeds(_LIMIT) | jnp.all(self.log_largest == -jnp.inf, axis=0)

    @property
    def matters(self) -> Bool[Array, "4 pieces groups"]:
        return self.log_terms >= self.log_largest.max(axis=0)[None, None] - _NEGLIGIBLE


@jax.jit(static_argnums=1)
def make_grid(partition: Partition, points_per_cell: int | None = None) -> Grid:
    """Cut each cell into pieces of equal base mass. Only the cells' own edges have a gradient."""
    points = points_per_cell or _DEFAULT_POINTS / partition.base_masses.size
    pieces_per_cell = math.ceil(points / len(LOBATTO_NODES))
    base, masses = lax.stop_gradient((partition.base, partition.base_masses))
    widths = jnp.repeat(masses / pieces_per_cell, pieces_per_cell)
    below, above = mass_before(widths)[1:], mass_before(widths[::-1])[:0:-1]
    shares = _TAIL_SHARES.astype(widths.dtype)
    tails = [widths[0] * shares, jnp.minimum(below, above), widths[-1] * shares[::-1]]
    lower = jnp.zeros(len(_TAIL_SHARES), bool)
    upper = jnp.concatenate([lower, below > above, ~lower, jnp.array([False, True])])
    knots = bases.tail_quantile(base, jnp.concatenate([*tails, jnp.full(2, 0.16)]), upper)
    edges = len(_TAIL_SHARES) - 1 + pieces_per_cell * np.arange(1, masses.size)

    free = biject_to(base.support).inv(knots)
    centre, scale = (free[-1] + free[-2]) / 2, (free[-1] - free[-2]) / 2
    free = free[:-2].at[edges].set(biject_to(partition.base.support).inv(partition.edges[1:-1]))
    ends = jnp.arcsinh((free - centre) / scale).clip(-_REACH, _REACH)
    ends = jnp.pad(ends, 1, constant_values=(-_REACH, _REACH))
    cells = np.searchsorted(edges, np.arange(ends.size - 1)).astype(np.int32)
    return Grid(partition.base, centre, scale, ends, jnp.asarray(cells), partition.base_masses)


def log_marginals(
    grid: Grid, log_masses: Float[Array, "groups_or_1 cells"], log_likelihood: LogLikelihood
) -> Float[Array, " groups"]:
    """log ∫ L dP for each group; NaN where the search failed.

    The error is about 0.001 if L is smooth, and up to 0.02 if it has kinks.
    """
    found, num_halvings = _search(grid, log_masses, log_likelihood)

    def total(known: Array, pieces: _Pieces | None, span: tuple[Array, Array]) -> Array:
        again = _terms(grid, log_masses, log_likelihood, pieces, span)
        return jax.nn.logsumexp(_with_gradient_of(known, again), axis=(0, 1))

    # While no group has nodes of its own, they share the work that does not involve their outcomes.
    on_grid, s = found.log_terms[:, : grid.cells.size], _nodes(grid, _whole(grid))
    span = _span(s, found.matters[:, : grid.cells.size].any(axis=-1, keepdims=True))
    log_total = lax.cond(
        (num_halvings == 0) & jnp.all(jnp.isfinite(on_grid) | (s < span[0]) | (s > span[1])),
        lambda: total(on_grid, None, span),
        jax.checkpoint(lambda: total(found.log_terms, found.pieces, _own_span(grid, found))),
    )
    return jnp.where(found.failed, jnp.nan, log_total)


def posterior_nodes(
    grid: Grid, log_masses: Float[Array, "groups_or_1 cells"], log_likelihood: LogLikelihood
) -> Nodes:
    """The terms that `log_marginals` sums, which are each group's posterior up to a factor."""
    found = _search(grid, log_masses, log_likelihood)[0]
    span = _own_span(grid, found)
    again = _terms(grid, log_masses, log_likelihood, found.pieces, span)
    log_terms = _with_gradient_of(found.log_terms, again)
    log_terms = jnp.where(found.failed[None, None], jnp.nan, log_terms)
    points = grid.place(_within(_nodes(grid, found.pieces), span))[0]
    cells = jnp.broadcast_to(grid.cells[found.pieces.parent], points.shape)
    return Nodes(*(lax.collapse(x, 0, 2) for x in (points, cells, log_terms)))


@jax.custom_jvp
def _with_gradient_of(known: Array, again: Array) -> Array:
    """`known`, which is the value of `again`. Only the latter's gradient gets computed."""
    return known


_with_gradient_of.defjvp(lambda primals, tangents: (_with_gradient_of(*primals), tangents[1]))


def _whole(grid: Grid) -> _Pieces:
    parent = jnp.arange(grid.cells.size, dtype=jnp.int32)[:, None]
    size = jnp.ones_like(parent, grid.ends.dtype)
    return _Pieces(parent, 0 * size, size)


def _nodes(grid: Grid, pieces: _Pieces) -> Float[Array, "4 pieces groups"]:
    shares = pieces.start[None] + pieces.size[None] * LOBATTO_NODES[:, None, None]
    return grid.ends[pieces.parent][None] + jnp.diff(grid.ends)[pieces.parent][None] * shares


def _span(s: Array, matters: Array) -> tuple[Array, Array]:
    """The first and the last node that matters, (1, 1, groups)."""
    s = lax.stop_gradient(s)
    return (
        s.min((0, 1), where=matters, initial=_REACH, keepdims=True),
        s.max((0, 1), where=matters, initial=-_REACH, keepdims=True),
    )


def _own_span(grid: Grid, found: _Assessed) -> tuple[Array, Array]:
    return _span(_nodes(grid, found.pieces), found.matters)


def _within(s: Array, span: tuple[Array, Array] | None) -> Array:
    """Move the nodes that do not matter to one that does, since far out a gradient may be NaN."""
    return (
        s if span is None else jnp.where(s < span[0], span[0], jnp.where(s > span[1], span[1], s))
    )


def _terms(
    grid: Grid,
    log_masses: Array,
    log_likelihood: LogLikelihood,
    pieces: _Pieces | None,
    span: tuple[Array, Array] | None = None,
) -> Float[Array, "4 pieces groups"]:
    """The log of the term at each node of these pieces, or else of the grid's own."""

    def log_heights(s: Array) -> Array:
        theta, log_base = grid.place(s)
        return log_likelihood(theta) + log_base

    if pieces is None:
        # A piece stops where the next starts, so that node is evaluated once.
        pieces = _whole(grid)
        s = lax.collapse(_within(_nodes(grid, pieces), span), 0, 2)
        size = grid.cells.size
        found = log_heights(jnp.concatenate([s[: 3 * size], s[-1:]]))
        heights = jnp.concatenate([found[: 3 * size], found[1:size], found[-1:]])
    else:
        heights = log_heights(lax.collapse(_within(_nodes(grid, pieces), span), 0, 2))

    widths, base_masses = jnp.diff(grid.ends), grid.base_masses[grid.cells]
    usable = (widths > 0) & (base_masses > 0)
    stretch = jnp.where(usable, widths, 1) / jnp.where(usable, base_masses, 1)
    by_piece = log_masses.T[grid.cells] + jnp.where(usable, jnp.log(stretch), -jnp.inf)[:, None]
    log_sizes = jnp.take_along_axis(by_piece, pieces.parent, 0) + jnp.log(pieces.size)
    log_weights = log_sizes[None] + np.log(LOBATTO_WEIGHTS)[:, None, None]
    return heights.reshape(len(LOBATTO_NODES), len(log_sizes), -1) + log_weights


def _assess(pieces: _Pieces, log_terms: Array) -> _Assessed:
    """Judge the rule by the cubic through the log of the integrand, on (-1, 1)."""
    heights = [term - math.log(w) for term, w in zip(log_terms, LOBATTO_WEIGHTS, strict=True)]
    top = jnp.maximum(jnp.maximum(*heights[:2]), jnp.maximum(*heights[2:]))
    slope, bend, twist = (
        sum(float(w) * (h - top) for w, h in zip(row, heights, strict=True))
        for row in _TO_CUBIC[1:]
    )
    # The rule's error is 4e-5 of the sixth derivative. A large twist may be a kink.
    rounding = 16 * jnp.finfo(top.dtype).eps * jnp.abs(top)
    first, second, third = (jnp.maximum(jnp.abs(x) - rounding, 0) for x in (slope, bend, twist))
    error = 4e-5 * (first**2 + 5 * second) ** 3 + 0.03 * third**2
    # A parabola that turns inside the piece may peak between the nodes.
    turns = (bend < 0) & (first < 2.5 * second) & (third < second / 4)
    log_error = top + jnp.log(jnp.fmin(error, 1)) + jnp.where(turns, second / 4, 0)
    pieces = _Pieces(*(jnp.broadcast_to(x, top.shape) for x in pieces))
    return _Assessed(pieces, log_terms, log_error, top)


def _search(
    grid: Grid, log_masses: Array, log_likelihood: LogLikelihood
) -> tuple[_Assessed, Array]:
    grid, log_masses = lax.stop_gradient((grid, log_masses))

    def assess(pieces: _Pieces | None) -> _Assessed:
        log_terms = lax.stop_gradient(_terms(grid, log_masses, log_likelihood, pieces))
        # NaN or +inf is overflow, far from the mass. If it is everywhere, the search fails.
        return _assess(pieces or _whole(grid), jnp.where(log_terms < jnp.inf, log_terms, -jnp.inf))

    def halve(carry: tuple[_Assessed, Array]) -> tuple[_Assessed, Array]:
        found, count = carry
        worst, groups = found.log_error.argmax(axis=0), jnp.arange(found.log_error.shape[1])
        parent, start, size = (x[worst, groups] for x in found.pieces)
        pairs = (parent, parent), (start, start + size / 2), (size / 2, size / 2)
        halves = assess(_Pieces(*map(jnp.stack, pairs)))
        slots = jnp.stack([worst, jnp.full_like(worst, grid.cells.size + count)])
        # A group that is done writes past the end, which does nothing.
        slots = jnp.where(found.exceeds(_AIM)[None], slots, len(found.log_error))
        found = jax.tree.map(
            lambda old, new: old.at[..., slots, groups[None]].set(new, mode="drop"), found, halves
        )
        return found, count + 1

    def with_room(x: Array, blank: float) -> Array:
        return jnp.pad(
            x, [(0, 0)] * (x.ndim - 2) + [(0, _MOST_HALVINGS), (0, 0)], constant_values=blank
        )

    blank = _Assessed(_Pieces(0, 0.0, 1.0), -jnp.inf, -jnp.inf, -jnp.inf)  # type: ignore[arg-type]
    return lax.while_loop(
        lambda carry: (carry[1] < _MOST_HALVINGS) & carry[0].exceeds(_AIM).any(),
        halve,
        (jax.tree.map(with_room, assess(None), blank), jnp.int32(0)),
    )
