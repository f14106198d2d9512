"""A stated tree as the samplers see it: its alphas, and how mass lies inside each cell."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import NDArray

from ptjax.numerics.tails import probability_between
from ptjax.tree.layout import Layout

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FixedTree:
    """A tree with known alphas."""

    layout: Layout
    alphas: Float[Array, "splits 2"]

    def alpha(self, hyper: Float[Array, "0"]) -> Float[Array, "splits 2"]:
        return self.alphas


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cells:
    """Cells cut into segments, on each of which the density given the cell is smooth.

    That density is exp(log_scale) on a segment, times the base's density if there is a base.

    Attributes:
        breaks: The ends of the segments, in order.
        owner: The cell of each segment.
        log_scale: -inf on a segment that can hold no mass.
        share: Each segment's part of its cell's mass.
        null: The place of an atom, which then counts as cell 0; or None.
    """

    breaks: Float[Array, " segments+1"]
    owner: Int[Array, " segments"]
    log_scale: Float[Array, " segments"]
    share: Float[Array, " segments"]
    base: "Distribution | None"
    null: Float[Array, ""] | None
    num_cells: int = field(metadata={"static": True})

    def log_shape(self, theta: Array) -> Array:
        """The part of the log density that varies inside a segment."""
        if self.base is None:
            return jnp.zeros_like(theta)
        from ptjax.tree.bases import log_density

        return log_density(self.base, theta)

    def densities(self, x: NDArray) -> Float[NDArray, "points cells"]:
        """The density at each point given each cell. The atom has none."""
        segment, inside = self._locate(x), (x >= self.breaks[0]) & (x <= self.breaks[-1])
        log_density = np.asarray(self.log_scale)[segment]
        if self.base is not None:
            log_density = log_density + np.asarray(self.log_shape(jnp.asarray(x)))
        own_cell = np.asarray(self.owner)[segment, None] == np.arange(self.num_cells)
        return own_cell * np.where(inside, np.exp(log_density), 0)[:, None]

    def cdfs(self, x: NDArray) -> Float[NDArray, "points cells"]:
        """P(θ ≤ x | cell) for each point and cell."""
        segment, owner, share = self._locate(x), np.asarray(self.owner), np.asarray(self.share)
        start, stop = (np.asarray(self.breaks)[segment + step] for step in (0, 1))
        if self.base is None:
            part, whole = x - start, stop - start
        else:
            from ptjax.tree.bases import tails

            left = tails(self.base, start)
            part, whole = (probability_between(left, tails(self.base, end)) for end in (x, stop))
        fraction = np.where(x >= stop, 1, np.clip(part / np.where(whole > 0, whole, 1), 0, 1))
        before = np.cumsum(share) - share
        earlier = before[segment] - before[np.searchsorted(owner, owner[segment])]
        steps = owner[segment, None] - np.arange(self.num_cells)
        cdfs = np.where(steps == 0, (earlier + fraction * share[segment])[:, None], steps > 0)
        if self.null is not None:
            cdfs[:, 0] = x >= np.asarray(self.null)
        return cdfs

    def _locate(self, x: NDArray) -> NDArray:
        breaks = np.asarray(self.breaks)
        return np.minimum(
            np.searchsorted(breaks[1:-1], x, "right"), np.sum(breaks[1:-1] < breaks[-1])
        )
