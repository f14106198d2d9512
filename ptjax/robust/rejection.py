"""Draws cell masses from the tree, and weighs each 1 or 0: can it have the shape?"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from numpy.typing import DTypeLike, NDArray

from ptjax.robust.cells import Cells
from ptjax.sampling.streams import subkey
from ptjax.sampling.variates import log_gamma, try_log_gamma

_NUMBERS_PER_BLOCK = 2**16


class Draws(NamedTuple):
    """Independent weighted draws. Those that cannot have the shape are counted but left out.

    Attributes:
        masses: The cell masses, (cells, kept).
        log_weights: (kept,). The weights' sum over `count` estimates the shape's probability.
    """

    masses: NDArray
    log_weights: NDArray
    count: int  # type: ignore[assignment]


class Order(NamedTuple):
    """What the shape requires of the histogram.

    Attributes:
        log_widths: Infinite for an unbounded cell, whose average density is 0.
        cell: The cell of the mode, or None if the mode is unknown.
        log_lengths: The log of that cell's length on each side of the mode.
    """

    log_widths: Float[Array, " cells"]
    cell: Int[Array, ""] | None
    log_lengths: Float[Array, " 2"] | None

    @classmethod
    def of(cls, cells: Cells, dtype: DTypeLike) -> "Order":
        log_widths = np.log(cells.widths / cells.span).astype(dtype)
        if cells.mode is None:
            return cls(log_widths, None, None)
        cell, *lengths = cells.around(cells.mode)
        with np.errstate(divide="ignore"):
            log_lengths = np.log(np.array(lengths) / cells.span).astype(dtype)
        return cls(log_widths, np.int32(cell), log_lengths)  # type: ignore[arg-type]

    def allows(self, log_masses: Float[Array, "cells draws"]) -> Bool[Array, " draws"]:
        """Whether some density with these cell masses has the shape."""
        heights = log_masses - self.log_widths[:, None]
        rises, falls = heights[1:] > heights[:-1], heights[1:] < heights[:-1]
        if self.cell is None or self.log_lengths is None:
            return ~jnp.any(falls[:-1] & rises[1:], axis=0)
        step = jnp.arange(len(rises))[:, None]
        wrong_way = (falls & (step < self.cell - 1)) | (rises & (step > self.cell))
        # The mode's cell must be able to match each neighbour's height, up to the mode.
        left, right = (
            heights.at[self.cell + way].get(mode="clip", wrap_negative_indices=False) + length
            for way, length in zip((-1, 1), self.log_lengths, strict=True)
        )
        own = log_masses[self.cell]
        return ~jnp.any(wrong_way, axis=0) & (jnp.exp(left - own) + jnp.exp(right - own) <= 1)


class Rejection:
    """Lavine's steps 1 to 3."""

    name = "rejection"
    cost = 1

    def __init__(self, cells: Cells, dtype: DTypeLike) -> None:
        self._splits = cells.alpha.astype(dtype), cells.children
        self._order = None if cells.shape == "none" else Order.of(cells, dtype)
        self._size = _NUMBERS_PER_BLOCK >> (len(cells) - 1).bit_length()
        self.job_size = 63 * self._size // 8  # Eight blocks, less a few failed variates.
        # A gamma's first trial fails about 1 / (30 alpha) of the time. Dropping beats retrying.
        self._retry = bool(np.sum(1 / (30 * np.maximum(cells.alpha, 1))) > 0.5)

    def draw(self, key: Array, count: int) -> Draws:
        kept, missing = [], count
        while missing:
            masses, valid, allowed = jax.device_get(
                _draw(key, len(kept), *self._splits, self._order, self._size, self._retry)
            )
            num_valid = np.count_nonzero(valid)
            stop = np.flatnonzero(valid)[missing] if num_valid > missing else None
            kept.append(masses.compress(allowed[:stop], axis=1))
            missing -= min(num_valid, missing)
        masses = np.concatenate(kept, axis=1)
        return Draws(masses, np.zeros(masses.shape[1]), count)


@jax.jit(static_argnums=(5, 6))
def _draw(
    key: Array,
    block: int,
    alpha: Float[Array, "splits 2"],
    children: Int[Array, "splits 2"],
    order: Order | None,
    size: int,
    retry: bool,
) -> tuple[Float[Array, "cells draws"], Bool[Array, " draws"], Bool[Array, " draws"]]:
    """Masses, whether every variate succeeded, and whether they also can have the shape."""
    key, num_cells = subkey(key, block), len(alpha) + 1
    left, right = (
        (log_gamma if retry else try_log_gamma)(
            key, side, jnp.broadcast_to(alpha[:, side, None], (len(alpha), size))
        )
        for side in (0, 1)
    )

    def divide(nodes: Array, split: tuple[Array, Array, Array]) -> tuple[Array, None]:
        parent, pair, logit = split
        larger = nodes[parent] - jnp.log(1 + jnp.exp(-jnp.abs(logit)))
        halves = jnp.stack([larger + jnp.minimum(logit, 0), larger - jnp.maximum(logit, 0)])
        return nodes.at[pair].set(halves), None

    splits = num_cells + jnp.arange(len(alpha)), children, left - right
    nodes = jnp.zeros((2 * num_cells - 1, size), alpha.dtype)
    log_masses = lax.scan(divide, nodes, splits)[0][:num_cells]
    valid = ~jnp.isnan(log_masses.sum(axis=0))
    return jnp.exp(log_masses), valid, valid if order is None else valid & order.allows(log_masses)
