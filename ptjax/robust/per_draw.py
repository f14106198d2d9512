"""Bounds for given cell masses, as a pure function."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float
from numpy.typing import NDArray

from ptjax.checks import InputError, require_one_of
from ptjax.numerics.precision import cast
from ptjax.numerics.programs import program
from ptjax.robust import kernels
from ptjax.robust.cells import Cells, read_cells
from ptjax.robust.pieces import tabulate
from ptjax.robust.quantities import Quantity, read_quantity
from ptjax.robust.tables import Problem, stack
from ptjax.tree import PolyaTree

METHODS = ("sharp", "relaxed")
# Draws that the dynamic programme takes at once, so that its tables stay in the cache.
_NUMBERS_IN_CACHE, _FEWEST_DRAWS = 2**16, 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DrawBounds:
    """A pytree that maps cell masses to the range of a quantity. `draw_bounds` builds one."""

    tables: tuple[kernels.Tables, kernels.Tables]
    kept: NDArray
    num_cells: int = field(metadata={"static": True})
    centre: np.float64
    scale: np.float64

    @jax.jit
    def __call__(self, masses: ArrayLike) -> tuple[Array, Array]:
        """The lower and upper bound, each (...), for masses (..., cells) that sum to 1.

        Both are NaN where no density with those masses has the shape.
        """
        masses = jnp.asarray(masses)
        chex.assert_type(masses, float)
        chex.assert_axis_dimension(masses, -1, self.num_cells)
        columns = masses.reshape(-1, masses.shape[-1]).T[self.kept]
        centre, scale = self.centre.astype(masses.dtype), self.scale.astype(masses.dtype)
        lower, upper = (centre + scale * bound[0] for bound in evaluate(self.tables, columns))
        return lower.reshape(masses.shape[:-1]), upper.reshape(masses.shape[:-1])


def draw_bounds(
    tree: PolyaTree,
    quantity: Any,
    shape: str | None = None,
    *,
    mode: float | None = None,
    method: str = "sharp",
) -> DrawBounds:
    """A function from a tree's cell masses to the range of a quantity, for `jit` and `vmap`.

    The arguments are those of `robust_bounds`, which averages this function over the masses.

    >>> import ptjax, numpy as np
    >>> tree = ptjax.PolyaTree.from_splits((0, 2), {"": (1, 3, 1)})
    >>> bounds = ptjax.draw_bounds(tree, ptjax.Mean(), "nonincreasing")
    >>> print(np.round(bounds(np.array([[0.75, 0.25], [0.25, 0.75]])), 3))
    [[0.5   nan]
     [0.75  nan]]
    """
    cells = read_cells(tree, shape, mode)
    require_method(method, cells)
    lower, upper = pose(cells, [read_quantity(quantity)])
    tables = stack(lower, method), stack(upper, method)
    centre, scale = np.float64(lower[0].centre), np.float64(lower[0].scale)
    return DrawBounds(tables, np.flatnonzero(cells.kept), len(cells.kept), centre, scale)


def require_method(method: str, cells: Cells) -> None:
    require_one_of("method", method, METHODS)
    if method == "relaxed" and cells.shape not in ("nonincreasing", "nondecreasing"):
        raise InputError(
            f"method 'relaxed' is for monotone shapes, and shape is {cells.shape!r}: use 'sharp'"
        )


def pose(cells: Cells, quantities: Sequence[Quantity]) -> tuple[list[Problem], list[Problem]]:
    """The problems for the lower bounds, and for the upper bounds with their signs changed."""
    tabulated = [tabulate(quantity, cells) for quantity in quantities]
    return [Problem(cells, g) for g in tabulated], [Problem(cells, -g) for g in tabulated]


@program
def evaluate(
    tables: tuple[kernels.Tables, kernels.Tables], masses: Float[Array, "cells draws"]
) -> tuple[Float[Array, "quantities draws"], Float[Array, "quantities draws"]]:
    """Lower and upper bounds from stacked tables, in the tables' units."""
    lower, upper = (_lower_bounds(each, masses) for each in tables)
    return lower, -upper


def _lower_bounds(tables: kernels.Tables, masses: Array) -> Array:
    tables = cast(tables, masses.dtype)

    def for_block(block: Array) -> Array:
        return lax.map(lambda one: one.lower_bound(block), tables)

    if not isinstance(tables, kernels.Sharp):
        return for_block(masses)
    num_cells, num_draws = masses.shape
    size = max(_NUMBERS_IN_CACHE >> tables.modes.decrements.shape[-1].bit_length(), _FEWEST_DRAWS)
    if num_draws <= size:
        return for_block(masses)
    blocks = jnp.pad(masses, ((0, 0), (0, -num_draws % size))).reshape(num_cells, -1, size)
    bounds = lax.map(for_block, blocks.swapaxes(0, 1)).swapaxes(0, 1)
    return lax.collapse(bounds, 1)[:, :num_draws]
