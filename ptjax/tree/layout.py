"""The shape of a tree, and the two passes over it: up from the cells, and down from the root.

Cells (the leaves) run from left to right. Splits run level by level, and from left to right within
a level. A value on each *branch*, such as an alpha or a count, is an array (..., splits, 2).
A path names a node by its turns from the root: "" is the root and "10" is right, then left.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Num
from numpy.typing import NDArray

from ptjax.checks import InputError

Combine = Callable[[Array, Array], Array]


class Layout(ABC):
    """The shape of a tree. It is hashable, and static under `jit`."""

    @property
    @abstractmethod
    def num_splits(self) -> int: ...

    @property
    @abstractmethod
    def levels(self) -> NDArray[np.int_]:
        """The level of each split's children; the root's children are level 1."""

    @abstractmethod
    def split_index(self, path: str) -> int | None:
        """The position of the split at `path`, or None if that node is not split."""

    @abstractmethod
    def branch_totals(self, cells: Num[Array, "*batch cells"]) -> Num[Array, "*batch splits 2"]:
        """The sum of the cells under each branch."""

    @abstractmethod
    def along_paths(
        self, branches: Float[Array, "*batch splits 2"], combine: Combine = jnp.add
    ) -> Float[Array, "*batch cells"]:
        """For each cell, combine the values on the branches that lead to it."""

    @property
    def num_cells(self) -> int:
        return self.num_splits + 1

    def masses(self, logits: Float[Array, "*batch splits"]) -> Float[Array, "*batch cells"]:
        """Cell masses from the logit of each split's left share."""
        return self.along_paths(jax.nn.sigmoid(signed(logits)), jnp.multiply)

    def log_masses(self, logits: Float[Array, "*batch splits"]) -> Float[Array, "*batch cells"]:
        """The logarithm of `masses`, free of underflow."""
        return self.along_paths(jax.nn.log_sigmoid(signed(logits)))

    def branches_to(self, path: str) -> tuple[list[int], list[int]]:
        """The splits passed on the way to the node at `path`, and the side taken at each."""
        _require_path(path)
        splits = [self.split_index(path[:length]) for length in range(len(path))]
        if None in splits:
            raise InputError(
                f"the tree has no cell {path!r}: it ends at {path[: splits.index(None)]!r}"
            )
        return [split for split in splits if split is not None], [int(turn) for turn in path]


def signed(logits: Float[Array, "*batch splits"]) -> Float[Array, "*batch splits 2"]:
    """The logit of each branch's share."""
    return logits[..., None] * jnp.array([1, -1], logits.dtype).reshape((1,) * logits.ndim + (2,))


@jax.tree_util.register_static
@dataclass(frozen=True)
class Balanced(Layout):
    """Every node is split, down to 2^depth cells."""

    depth: int

    @property
    def num_splits(self) -> int:
        return 2**self.depth - 1

    @property
    def levels(self) -> NDArray[np.int_]:
        return np.repeat(np.arange(1, self.depth + 1), 2 ** np.arange(self.depth))

    def split_index(self, path: str) -> int | None:
        return int("1" + path, 2) - 1 if len(path) < self.depth else None

    def by_level(self, branches: Num[Array, "*batch splits 2"]) -> list[Array]:
        """One array (..., 2^(m-1), 2) for each level m."""
        return [branches[..., 2**m - 1 : 2 ** (m + 1) - 1, :] for m in range(self.depth)]

    def branch_totals(self, cells: Num[Array, "*batch cells"]) -> Num[Array, "*batch splits 2"]:
        levels = []
        for _ in range(self.depth):
            pairs = cells.reshape(*cells.shape[:-1], cells.shape[-1] // 2, 2)
            levels.append(pairs)
            cells = pairs[..., 0] + pairs[..., 1]
        return jnp.concatenate(levels[::-1], axis=-2)

    def along_paths(
        self, branches: Float[Array, "*batch splits 2"], combine: Combine = jnp.add
    ) -> Float[Array, "*batch cells"]:
        root, *levels = self.by_level(branches)
        cells = root[..., 0, :]
        for level in levels:
            cells = jax.lax.collapse(combine(cells[..., None], level), -2)
        return cells


@jax.tree_util.register_static
@dataclass(frozen=True)
class Unbalanced(Layout):
    """Only the nodes at `paths` are split.

    Both passes jump to ancestors 1, 2, 4, ... levels up, so 63 levels take 6 steps.
    """

    paths: tuple[str, ...]

    @classmethod
    def from_paths(cls, paths: Iterable[str]) -> "Unbalanced":
        """Check and order the paths of the splits."""
        stated = set(paths)
        for path in stated:
            _require_path(path)
        if not stated:
            raise InputError("a tree needs at least the root's split, whose path is ''")
        ordered = sorted(stated, key=lambda path: (len(path), path))
        for path in ordered:
            if path[:-1] not in stated:
                raise InputError(f"split {path!r} has no parent: state split {path[:-1]!r} too")
        return cls(tuple(ordered))

    @property
    def num_splits(self) -> int:
        return len(self.paths)

    @property
    def levels(self) -> NDArray[np.int_]:
        return np.array([len(path) + 1 for path in self.paths])

    @cached_property
    def cell_paths(self) -> tuple[str, ...]:
        """The path of each cell, from left to right."""
        return tuple(sorted(set(self._branch_index) - set(self.paths)))

    def split_index(self, path: str) -> int | None:
        branch = self._branch_index.get(path + "0")
        return None if branch is None else branch // 2

    def branch_totals(self, cells: Num[Array, "*batch cells"]) -> Num[Array, "*batch splits 2"]:
        totals = jnp.zeros((*cells.shape[:-1], 2 * self.num_splits), cells.dtype)
        totals = totals.at[..., self._cell_branches].set(cells)
        for branch, ancestor in self._jumps:
            totals = totals.at[..., ancestor].add(totals[..., branch])
        return totals.reshape(*cells.shape[:-1], self.num_splits, 2)

    def along_paths(
        self, branches: Float[Array, "*batch splits 2"], combine: Combine = jnp.add
    ) -> Float[Array, "*batch cells"]:
        values = jax.lax.collapse(branches, -2)
        for branch, ancestor in self._jumps:
            values = values.at[..., branch].set(combine(values[..., branch], values[..., ancestor]))
        return values[..., self._cell_branches]

    @cached_property
    def _branch_index(self) -> dict[str, int]:
        children = (path + turn for path in self.paths for turn in "01")
        return {child: index for index, child in enumerate(children)}

    @cached_property
    def _cell_branches(self) -> NDArray[np.int32]:
        # int32, since JAX remembers an int64 array's conversion across `enable_x64`.
        return np.array([self._branch_index[path] for path in self.cell_paths], np.int32)

    @cached_property
    def _jumps(self) -> list[NDArray[np.int32]]:
        """For each distance 1, 2, 4, ...: the branches with an ancestor so far up, and those."""
        index = self._branch_index
        distances = (2**power for power in range(len(self.paths[-1]).bit_length()))
        return [
            np.array(
                [(index[path], index[path[:-up]]) for path in index if len(path) > up], np.int32
            ).T
            for up in distances
        ]


@jax.tree_util.register_static
@dataclass(frozen=True)
class WithAtom(Layout):
    """A new root, whose left child is an atom and whose right child is the tree `rest`."""

    rest: Layout

    @property
    def num_splits(self) -> int:
        return self.rest.num_splits + 1

    @property
    def levels(self) -> np.ndarray:
        return np.concatenate([[1], self.rest.levels + 1])

    def split_index(self, path: str) -> int | None:
        if not path:
            return 0
        index = self.rest.split_index(path[1:]) if path[0] == "1" else None
        return None if index is None else index + 1

    def branch_totals(self, cells: Array) -> Array:
        below = self.rest.branch_totals(cells[..., 1:])
        root = jnp.stack([cells[..., 0], below[..., 0, 0] + below[..., 0, 1]], axis=-1)
        return jnp.concatenate([root[..., None, :], below], axis=-2)

    def along_paths(self, branches: Array, combine: Combine = jnp.add) -> Array:
        rest = combine(branches[..., 0, 1:], self.rest.along_paths(branches[..., 1:, :], combine))
        return jnp.concatenate([branches[..., 0, :1], rest], axis=-1)


@cache
def path_matrix(layout: Layout) -> Float[NDArray, "branches cells"]:
    """Ones where a cell lies under a branch. The branches are (splits, 2), flattened."""
    matrix, cell, pending = np.zeros((layout.num_splits, 2, layout.num_cells)), 0, [""]
    while pending:
        path = pending.pop()
        if layout.split_index(path) is None:
            matrix[*layout.branches_to(path), cell] = 1
            cell += 1
        else:
            pending += [path + "1", path + "0"]
    return matrix.reshape(-1, layout.num_cells)


def _require_path(path: object) -> None:
    if not isinstance(path, str) or path.strip("01"):
        raise InputError(
            f"{path!r} is not a path: write turns as a string of 0 (left) and 1 (right)"
        )
