"""The precision in which drivers work, whatever JAX's global settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

# A field that is a NumPy array on the host, and a JAX array inside a kernel.
AnyArray = Any


@contextmanager
def full_precision() -> Iterator[None]:
    """Allow float64, and keep a GPU from rounding float32 products to 10 bits.

    JAX compiles again when either setting changes, so calls that share a program share this.
    """
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def cast[Tree](arrays: Tree, dtype: Any) -> Tree:
    """A pytree of host arrays, with those of floating point in this dtype."""
    with np.errstate(over="ignore", under="ignore"):
        return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, arrays)
