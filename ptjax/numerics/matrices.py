"""Many small matrices at once, with the batch on the last axis, where XLA vectorises it.

LAPACK would take them one at a time.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

_WORTH_UNROLLING = 3


def whiten(matrices: Any, vectors: Any) -> tuple[list[list[Array]], Array]:
    """L⁻¹ · vectors and log det L, where L is the Cholesky factor, for a few dimensions.

    Both arguments are indexed [row][column], and the entries broadcast. Written out entry by entry,
    this and its gradient are ten times as fast as on whole arrays.
    """
    rest, found = [[*row] for row in matrices], [[*row] for row in vectors]
    log_determinant: Any = 0
    for k in range(size := len(rest)):
        inverse = lax.rsqrt(rest[k][k])
        found[k], log_determinant = (
            [x * inverse for x in found[k]],
            log_determinant - jnp.log(inverse),
        )
        column = {i: rest[i][k] * inverse for i in range(k + 1, size)}
        for i, entry in column.items():
            found[i] = [x - entry * y for x, y in zip(found[i], found[k], strict=True)]
            for j in range(k + 1, i + 1):
                rest[i][j] -= entry * column[j]
    return found, log_determinant


def invert(matrices: Float[Array, "d d batch"]) -> tuple[Array, Float[Array, " batch"]]:
    """The inverses and the log determinants of positive definite matrices."""
    size, zeros = len(matrices), jnp.zeros_like(matrices[0, 0])
    if size <= _WORTH_UNROLLING:
        roots, half = whiten(
            matrices, [[zeros + (i == j) for j in range(size)] for i in range(size)]
        )
        entries = [[sum(x[i] * x[j] for x in roots) for j in range(size)] for i in range(size)]
        return jnp.array(entries), 2 * half

    def sweep(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, log_determinant = carry
        is_pivot, pivot = (jnp.arange(size) == k)[:, None], swept[k, k]
        row = jnp.where(is_pivot, -1, swept[k])
        row, scaled = lax.optimization_barrier((row, row / pivot[None]))
        rest = jnp.where(is_pivot[:, None] | is_pivot[None], 0, swept)
        return rest - row[:, None] * scaled[None], log_determinant + jnp.log(pivot)

    swept, log_determinant = lax.fori_loop(0, size, sweep, (matrices, zeros))
    return -swept, log_determinant


def times(left: Float[Array, "i k batch"], right: Float[Array, "k j batch"]) -> Array:
    """Matrix products, as a sum that is written out, so that it fuses with its neighbours."""
    first, *rest = (left[:, k, None] * right[None, k] for k in range(len(right)))
    return sum(rest, first)
