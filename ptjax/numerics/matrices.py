"""Many small matrices at once, with the batch on the last axis, where XLA vectorises it.

LAPACK would take them one at a time.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

_WORTH_UNROLLING = 3


@jax.custom_jvp
def invert(matrices: Float[Array, "d d batch"]) -> tuple[Array, Float[Array, " batch"]]:
    """The inverses and the log determinants of positive definite matrices, by the sweep operator."""
    size = len(matrices)

    def sweep(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, log_determinant = carry
        is_pivot, pivot = (jnp.arange(size) == k)[:, None], swept[k, k]
        row = jnp.where(is_pivot, -1, swept[k])
        rest = jnp.where(is_pivot[:, None] | is_pivot[None], 0, swept)
        return rest - row[:, None] * (row / pivot[None])[None], log_determinant + jnp.log(pivot)

    carry = matrices, jnp.zeros_like(matrices[0, 0])
    if size > _WORTH_UNROLLING:
        carry = lax.fori_loop(0, size, sweep, carry)
    for k in range(size if size <= _WORTH_UNROLLING else 0):
        carry = sweep(k, carry)  # type: ignore[arg-type]
    return -carry[0], carry[1]


@invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    inverses, log_determinants = found = invert(*primals)
    moved = times(inverses, tangents[0])
    trace = sum((moved[k, k] for k in range(len(moved))), jnp.zeros_like(log_determinants))
    return found, (-times(moved, inverses), trace)


def times(left: Float[Array, "i k batch"], right: Float[Array, "k j batch"]) -> Array:
    """Matrix products. A sum that is written out fuses with its neighbours."""
    if len(right) > _WORTH_UNROLLING:
        return jnp.einsum("ikb,kjb->ijb", left, right)
    first, *rest = (left[:, k, None] * right[None, k] for k in range(len(right)))
    return sum(rest, first)


def cholesky(matrices: Float[Array, "d d batch"]) -> Float[Array, "d d batch"]:
    """The lower factors, written out for a few dimensions."""
    columns = []
    for k in range(size := len(matrices)):
        column = matrices[k] * lax.rsqrt(matrices[k, k])[None]
        columns.append(jnp.where((jnp.arange(size) >= k)[:, None], column, 0))
        matrices -= column[:, None] * column[None]
    return jnp.stack(columns, axis=1)
