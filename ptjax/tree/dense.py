"""A layout's two passes as single matrix products, for the gradient of one small tree."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ptjax.tree.layout import Layout, path_matrix

# Up to this size one dense operation beats a chain of small ones.
DENSE_SIZE = 256


def log_masses(
    layout: Layout, logits: Float[Array, "*batch splits"]
) -> Float[Array, "*batch cells"]:
    """`layout.log_masses`, for finite logits."""
    if layout.num_cells > DENSE_SIZE:
        return layout.log_masses(logits)
    # log σ(±x) = min(±x, 0) - log(1 + e^-|x|), and one product then sums along every path.
    size = jnp.where(logits > 0, logits, -logits)
    shared = jnp.log1p(jnp.exp(-size))
    falls = jnp.concatenate([(size - logits) / 2 + shared, (size + logits) / 2 + shared], -1)
    return -jnp.dot(falls, _paths_by_side(layout, falls), precision="highest")


def branch_totals(layout: Layout, cells: Float[Array, " cells"]) -> Float[Array, "splits 2"]:
    """`layout.branch_totals`, for finite values."""
    if layout.num_cells > DENSE_SIZE:
        return layout.branch_totals(cells)
    return jnp.dot(_paths_by_side(layout, cells), cells, precision="highest").reshape(2, -1).T


def _paths_by_side(layout: Layout, like: Array) -> Float[Array, "branches cells"]:
    paths = path_matrix(layout).astype(like.dtype)
    return jnp.asarray(paths.reshape(-1, 2, layout.num_cells).swapaxes(0, 1).reshape(paths.shape))
