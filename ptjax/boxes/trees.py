"""The posterior of a joint density: an equal mixture of trees, each with its own base and axes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptjax.boxes.grid import Grid
from ptjax.boxes.mixture import NormalMixture
from ptjax.sampling.threads import thread_map
from ptjax.tree.hidden_states import States

_DRAWN_SHIFTS = 4


class Tree(NamedTuple):
    """A tree's base, in standard units; the map to the axes that it cuts; and its boxes' counts."""

    base: NormalMixture
    matrix: NDArray
    counts: NDArray

    def locate(self, grid: Grid, points: NDArray) -> tuple[NDArray, NDArray]:
        """Each point's box, and the base's log density there."""
        cube, log_density = self.base.mapped(self.matrix).to_cube(points @ self.matrix.T)
        return grid.locate(cube), log_density + np.linalg.slogdet(self.matrix)[1]

    def complete(
        self, grid: Grid, axes: tuple[int, ...], known: NDArray, uniforms: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """`NormalMixture.complete` given any `axes`: the points, their boxes, the log density."""
        order = [*axes, *(axis for axis in range(grid.dimensions) if axis not in axes)]
        permutation = np.eye(grid.dimensions)[order]
        points, log_density = self.base.mapped(permutation).complete(known, uniforms)
        points = points[..., np.argsort(order)]
        boxes = self.locate(grid, points.reshape(-1, grid.dimensions))[0]
        return points, boxes.reshape(points.shape[:-1]), log_density


@dataclass(frozen=True, eq=False)
class Trees:
    """A tree's density is its base's, times a ratio that is constant on each box."""

    grid: Grid
    states: States
    members: tuple[Tree, ...]
    seed: int

    @cached_property
    def mean_ratios(self) -> NDArray:
        """The posterior means, (trees, 1, boxes)."""
        means = thread_map(lambda x: self.grid.mean_density(self.states, x.counts), self.members)
        return np.stack(means)[:, None]

    @cached_property
    def drawn_ratios(self) -> NDArray:
        """Posterior draws, (trees, draws, boxes)."""

        def draw(index: int) -> NDArray:
            rng, counts = np.random.default_rng([self.seed, index]), self.members[index].counts
            return np.concatenate(
                [self.grid.draw_densities(self.states, counts, rng) for _ in range(_DRAWN_SHIFTS)]
            )

        return np.stack(thread_map(draw, range(len(self.members))))

    def log_marginals(
        self, ratios: NDArray, axes: tuple[int, ...], known: NDArray, nodes: int
    ) -> NDArray:
        """The log density of `axes` at `known` points, for all `ratios`: (trees, draws, points).

        It is the base's marginal density times the ratio's mean under the base's conditional, which
        is taken at `nodes` Sobol points, different ones for each tree.
        """

        def of_tree(index: int) -> NDArray:
            tree = self.members[index]
            if len(axes) == self.grid.dimensions:
                boxes, log_base = tree.locate(self.grid, known[:, np.argsort(axes)])
                boxes = boxes[:, None]
            else:
                uniforms = self.nodes(index, len(axes), nodes)
                _, boxes, log_base = tree.complete(self.grid, axes, known, uniforms)
            with np.errstate(divide="ignore"):
                return log_base + np.log(ratios[index][:, boxes].mean(axis=-1))

        return np.stack(thread_map(of_tree, range(len(self.members))))

    def nodes(self, index: int, num_known: int, count: int) -> NDArray:
        """A tree's own part of one Sobol sequence, so that the trees' errors cancel."""
        return _sobol(self.grid.dimensions - num_known + 1, len(self.members) * count)[
            index * count : (index + 1) * count
        ]


@lru_cache(maxsize=8)
def _sobol(dimensions: int, count: int) -> NDArray:
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, rng=0).random(count)
