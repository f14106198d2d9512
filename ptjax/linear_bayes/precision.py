"""Trees and bases worked out again in float64, as exact moments need them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro.distributions import Distribution

from ptjax.tree import PolyaTree, bases
from ptjax.tree.layout import Unbalanced
from ptjax.tree.partition import Partition


def widened(pytree: Any) -> Any:
    """The same numbers in float64. Call it under `jax.enable_x64`."""

    def widen(leaf: Any) -> Any:
        return leaf if jnp.result_type(leaf) == jnp.bool else jnp.asarray(leaf, jnp.float64)

    return jax.tree.map(widen, pytree)


def quantiles(base: Distribution, num_cells: int) -> NDArray:
    """The edges of 2ᵏ cells of equal mass. All the usual depths share one compiled search."""
    finest = max(num_cells, 256)
    return np.asarray(Partition.at_quantiles(base, finest).edges)[:: finest // num_cells]


def rebuilt_in_float64(tree: PolyaTree) -> PolyaTree:
    """The tree, with what it derived from its base worked out again. Call it under x64.

    In float32 the quantiles of Normal(1000, 1) are off by 3e-5, but their masses are exact.
    """
    base, num_cells = widened(tree.base), tree.layout.num_cells
    masses = np.asarray(tree.partition.base_masses)
    if not isinstance(tree.layout, Unbalanced) and np.all(masses == 1 / num_cells):
        partition = Partition(jnp.asarray(quantiles(base, num_cells)), base, widened(masses))
    else:
        lower, upper = np.asarray(bases.support(base))
        cuts = np.clip(np.asarray(tree.edges, float)[1:-1], lower, upper)
        partition = Partition.at_edges(base, jnp.asarray(np.r_[lower, cuts, upper]))
    return PolyaTree.from_parts(widened(tree.alpha), partition, tree.layout)
