"""Passes over a tree on the host, which join or divide whole arrays at each split."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.tree.layout import Layout, Unbalanced

_WORKING_SIZE = 2**20


class Levels:
    """A layout, read level by level. Splits and cells run along the last axis of every array."""

    def __init__(self, layout: Layout) -> None:
        starts = np.flatnonzero(np.diff(layout.levels, prepend=0, append=0))
        self._spans = list(pairwise(starts.tolist()))
        self.num_splits = layout.num_splits
        # Nodes are numbered with the splits first, and then the cells.
        if isinstance(layout, Unbalanced):
            node = {path: each for each, path in enumerate(layout.paths + layout.cell_paths)}
            self.children = np.array([[node[path + t] for t in "01"] for path in layout.paths]).T
        else:
            self.children = np.arange(1, 2 * self.num_splits + 1).reshape(-1, 2).T

    def down(self, root: NDArray, divide: Callable[[slice, NDArray], Any]) -> NDArray:
        """A value for every node, where `divide(splits, values)` gives the left and right ones."""
        nodes = np.empty((*root.shape, 2 * self.num_splits + 1), root.dtype)
        nodes[..., 0] = root
        for start, stop in self._spans:
            left, right = self.children[:, start:stop]
            nodes[..., left], nodes[..., right] = divide(slice(start, stop), nodes[..., start:stop])
        return nodes

    def up(
        self, cells: NDArray, join: Callable[[slice, NDArray, NDArray], NDArray], cost: int
    ) -> NDArray:
        """The root's value, where `join(splits, left, right)` gives the parents' values.

        `join` makes about `cost` numbers for each split, which sets how many it gets at once.
        """
        step, below = max(_WORKING_SIZE // cost, 1), cells
        for start, stop in reversed(self._spans):
            level = np.empty((*cells.shape[:-1], stop - start))
            for first in range(start, stop, step):
                splits = slice(first, min(first + step, stop))
                left, right = (
                    np.where(
                        child < self.num_splits,
                        below[..., np.minimum(child - stop, below.shape[-1] - 1)],
                        cells[..., np.maximum(child - self.num_splits, 0)],
                    )
                    for child in self.children[:, splits]
                )
                level[..., first - start : splits.stop - start] = join(splits, left, right)
            below = level
        return below[..., 0]
