"""Spreads independent calls of a compiled function over the CPU's cores.

XLA runs a loop of small operations on one core, but releases the interpreter while it does, so
threads scale where `vmap` alone does not. No global JAX setting is needed.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_default_device


def on_cpu() -> bool:
    return get_default_device().platform == "cpu"


def using_cpu() -> AbstractContextManager:
    """Make the CPU the default device, unless `JAX_PLATFORMS` has left it out."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return nullcontext()


def num_workers() -> int:
    """How many calls are worth running at once: one for each usable core, or one on a GPU."""
    if not on_cpu():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """`function` on each item, in order, with the caller's precision and device."""
    items = list(items)
    x64, device = jax.enable_x64.value, jax.default_device.value
    precision = jax.default_matmul_precision.value

    def call(item: Item) -> Result:
        with (
            jax.enable_x64(x64),
            jax.default_device(device),
            jax.default_matmul_precision(precision),
        ):
            return jax.block_until_ready(function(item))

    if len(items) < 2 or num_workers() == 1:
        return [call(item) for item in items]
    # On an error or Ctrl-C, `map` cancels the calls that have not started.
    with ThreadPoolExecutor(num_workers()) as pool:
        return list(pool.map(call, items))


def map_chunks(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """Apply a row-wise `function` to a pytree of host arrays, `size` rows at a time.

    The last chunk is padded with its last row, so that one compiled program serves any length.
    """
    length = len(jax.tree.leaves(rows)[0])

    def call(start: int) -> Any:
        index = np.minimum(np.arange(start, start + size), length - 1)
        result = function(jax.tree.map(lambda column: column[index], rows))
        return jax.tree.map(lambda column: np.asarray(column)[: length - start], result)

    chunks = thread_map(call, range(0, length, size))
    return jax.tree.map(lambda *columns: np.concatenate(columns), *chunks)
