"""Small matrix products in the form that XLA compiles itself.

On a CPU it hands a product with a transposed operand to a library, whose call costs far more.
"""

from typing import Any

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray


def times_constant(x: Array, matrix: NDArray) -> Array:
    """x @ matrix, for reverse-mode differentiation."""
    forward, backward = (np.ascontiguousarray(each, x.dtype) for each in (matrix, matrix.T))

    @jax.custom_vjp
    def product(x: Array) -> Array:
        return x @ forward

    product.defvjp(lambda x: (x @ forward, None), lambda _, pull: (pull @ backward,))
    return product(x)


def transposed(matrix: Any) -> Array:
    """A copy, which XLA cannot fold into the products that use it."""
    return lax.optimization_barrier(jax.numpy.transpose(matrix))
