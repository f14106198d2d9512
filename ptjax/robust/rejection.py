"""Draws cell masses from the tree, and weighs each 1 or 0: can it have the shape?"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import DTypeLike, NDArray

from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey
from ptjax.numerics.variates import log_gamma, try_log_gamma
from ptjax.robust.cells import Cells

_NUMBERS_PER_BLOCK = 2**16


class Draws(NamedTuple):
    """Independent weighted draws. Those that cannot have the shape are counted but left out.

    Attributes:
        masses: The cell masses, (cells, kept).
        log_weights: (kept,). The weights' sum over `num_drawn` estimates the shape's probability.
    """

    masses: NDArray
    log_weights: NDArray
    num_drawn: int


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
        return cls._make((log_widths, np.int32(cell), log_lengths))

    def violations(self, log_masses: Float[Array, "cells draws"]) -> Float[Array, " draws"]:
        """How many conditions fail. With none, some density with these masses has the shape."""
        heights = log_masses - self.log_widths[:, None]
        rises, falls = heights[1:] > heights[:-1], heights[1:] < heights[:-1]
        if self.cell is None or self.log_lengths is None:
            return jnp.sum(falls[:-1] & rises[1:], axis=0, dtype=heights.dtype)
        step = jnp.arange(len(rises))[:, None]
        wrong_way = (falls & (step < self.cell - 1)) | (rises & (step > self.cell))
        # The mode's cell must be able to match each neighbour's height, up to the mode.
        left, right = (
            heights.at[self.cell + way].get(mode="clip", wrap_negative_indices=False) + length
            for way, length in zip((-1, 1), self.log_lengths, strict=True)
        )
        own = log_masses[self.cell]
        return jnp.sum(wrong_way, axis=0, dtype=own.dtype) + (
            jnp.exp(left - own) + jnp.exp(right - own) > 1
        )


class Rejection:
    """Lavine's steps 1 to 3."""

    name = "rejection"
    cost = 1

    def __init__(self, cells: Cells, dtype: DTypeLike) -> None:
        turns = cells.members[cells.children].transpose(1, 2, 0)
        self._alpha, self._turns = cells.alpha.astype(dtype), turns.astype(dtype)
        self._order = Order.of(cells, dtype)
        self._size = _NUMBERS_PER_BLOCK >> (len(cells) - 1).bit_length()
        self.job_size = 63 * self._size // 8  # Eight blocks, less a few failed variates.
        # A gamma's first trial fails about 1 / (30 alpha) of the time. Dropping beats retrying.
        self._retry = bool(np.sum(1 / (30 * np.maximum(cells.alpha, 1))) > 0.5)

    def draw(self, key: Array, count: int) -> Draws:
        kept = np.empty((self._turns.shape[1], count), self._alpha.dtype)
        block, num_kept, missing = 0, 0, count
        while missing:
            logits = _draw_logits(key, block, self._alpha, self._size, self._retry)
            masses, violations = map(np.asarray, _to_masses(logits, self._turns, self._order))
            valid = violations >= 0
            num_valid = int(np.count_nonzero(valid))
            stop = np.flatnonzero(valid)[missing] if num_valid > missing else None
            allowed = np.flatnonzero(violations[:stop] == 0)
            for row, into in zip(masses, kept[:, num_kept : num_kept + len(allowed)], strict=True):
                row.take(allowed, out=into, mode="wrap")  # The default mode copies twice.
            block, num_kept = block + 1, num_kept + len(allowed)
            missing -= min(num_valid, missing)
        return Draws(kept[:, :num_kept], np.broadcast_to(0.0, num_kept), count)


# Two programs, since in one XLA recomputes the variates for each of their uses.
@program(static_argnums=(3, 4))
def _draw_logits(
    key: Array, block: int, alpha: Float[Array, "splits 2"], size: int, retry: bool
) -> Float[Array, "splits draws"]:
    """The splits' logits; without `retry`, NaN where a trial fails."""
    key, draw = subkey(key, block), log_gamma if retry else try_log_gamma
    left, right = (jnp.broadcast_to(side[:, None], (len(alpha), size)) for side in alpha.T)
    return draw(key, 0, left) - draw(key, 1, right)


@program
def _to_masses(
    logits: Float[Array, "splits draws"], turns: Float[Array, "2 cells splits"], order: Order
) -> tuple[Float[Array, "cells draws"], Float[Array, " draws"]]:
    """The masses, and how many of the shape's conditions they break; NaN for a failed draw."""
    larger = -jnp.log(1 + jnp.exp(-jnp.abs(logits)))
    log_masses = jnp.matmul(turns[0], larger + jnp.minimum(logits, 0), precision="highest")
    log_masses += jnp.matmul(turns[1], larger - jnp.maximum(logits, 0), precision="highest")
    return jnp.exp(log_masses), jnp.where(
        jnp.isnan(log_masses[0]), jnp.nan, order.violations(log_masses)
    )
