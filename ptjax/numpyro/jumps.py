"""Turns a gradient that would miss a jump into an error."""

from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from ptjax.checks import InputError


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refuse_gradient(message: str, result: jax.Array, fixed: Any) -> jax.Array:
    """`result`, unless something is differentiating the pytree `fixed`: that raises `InputError`.

    JAX knows while tracing which values depend on a sampler's variables, so this costs nothing at
    run time and works under `jit`, `vmap` and `scan`.
    """
    return result


@partial(refuse_gradient.defjvp, symbolic_zeros=True)
def _(message: str, primals: tuple, tangents: tuple) -> tuple:
    if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[1])):
        raise InputError(message)
    return primals[0], tangents[0]
