"""Gathers and sums by index, in forms that are quick on a CPU and repeatable on a GPU.

A GPU's scatter-add has no fixed order, so its floating-point sums differ from run to run.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray


def evenly_spaced(length: int, count: int) -> NDArray[np.int_]:
    """`count` of the positions below `length`, from the first."""
    return np.arange(count) * length // count


def gather(array: Array, index: Any) -> Array:
    """array[index], for an index that is known to be in range."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def look_up(table: Any, index: Any) -> Any:
    """table[..., index] for a short last axis. Its gradient sums in a fixed order."""
    if not isinstance(table, Array):
        return table[..., index]

    def by_product(table: Array, index: Array) -> Array:
        chosen = jax.nn.one_hot(index, table.shape[-1], dtype=table.dtype, axis=0)
        return jnp.matmul(table, chosen, precision="highest")

    return lax.platform_dependent(table, index, cpu=lambda x, i: x[..., i], default=by_product)


def sum_segments(values: Array, owners: Array, count: int, *, is_sorted: bool = False) -> Array:
    """The total of the values of each of `count` owners."""

    def by_scan(values: Array, owners: Array) -> Array:
        if not values.size:
            return jnp.zeros(count, values.dtype)
        if not is_sorted:
            owners, values = lax.sort_key_val(owners, values)
        return segmented_sum(values, owners, count)

    by_scatter = partial(jax.ops.segment_sum, num_segments=count, indices_are_sorted=is_sorted)
    return lax.platform_dependent(values, owners, cpu=by_scatter, default=by_scan)


def segmented_sum(values: Array, owners: Array, count: int) -> Array:
    """`sum_segments` for sorted owners, in a fixed order."""

    def add(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return right[0] + jnp.where(left[1] == right[1], left[0], 0), right[1]

    running = lax.associative_scan(add, (values, owners))[0]
    last = (
        jnp.searchsorted(owners, wanted := jnp.arange(count), "right", method="scan_unrolled") - 1
    )
    return jnp.where(owners[last] == wanted, running[last], 0)


def distinct(columns: tuple[NDArray, ...]) -> tuple[tuple[NDArray, ...], NDArray[np.intp]]:
    """The different rows in sorted order, and the place of each given row among them."""
    # Sorting by every column takes far longer, and is needed only if the first has ties or NaN.
    order = np.argsort(columns[0])
    first = columns[0][order]
    if not (first[1:] > first[:-1]).all():
        order = np.lexsort(columns[::-1])
    is_new = np.zeros(len(order), bool)
    is_new[:1] = True
    for column in columns:
        ordered = column[order]
        is_new[1:] |= (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
    places = np.empty(len(order), np.intp)
    places[order] = np.cumsum(is_new) - 1
    return tuple(column[order[is_new]] for column in columns), places
