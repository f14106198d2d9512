"""The class of priors: a tree's cells and splits, with a shape. Checked once, on the host."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ptjax.checks import InputError, as_floats, require_one_of
from ptjax.numerics.programs import program
from ptjax.tree.polya_tree import PolyaTree, require_tree

SHAPES = ("none", "nonincreasing", "nondecreasing", "unimodal")
MAX_SHAPED_CELLS = 256
#: Distances below this share of a cell's width count as nothing.
NEGLIGIBLE = 1e-5
#: A cell is wide if it exceeds the usual width by this factor.
WIDE = 30


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells that matter, in float64. Under a shape they are those that can hold mass.

    Attributes:
        edges: Their ends, (cells + 1,).
        kept: Which of the tree's cells they are, (the tree's cells,).
        log_means: The log of each one's expected mass, before the shape is imposed.
        shape: One of `SHAPES`.
        mode: The known mode. A monotone density is unimodal about an end of the support.
        precision: The dtype to which the tree rounded its cut points.
        alpha: The splits that are random, parents first, (cells - 1, 2).
        children: Their children, (cells - 1, 2). Nodes are numbered cells first, then splits.
    """

    edges: NDArray
    kept: NDArray
    log_means: NDArray
    shape: str
    mode: float | None
    precision: np.dtype
    alpha: NDArray
    children: NDArray

    def __len__(self) -> int:
        return len(self.log_means)

    @cached_property
    def widths(self) -> NDArray:
        return np.diff(self.edges)

    @cached_property
    def cuts(self) -> NDArray:
        """The edges that are finite."""
        return self.edges[np.isfinite(self.edges)]

    @cached_property
    def span(self) -> float:
        """A length that is typical of the problem."""
        return float(np.ptp(self.cuts) or max(abs(self.cuts[0]), 1))

    @cached_property
    def lengths(self) -> NDArray:
        """The widths, where an unbounded cell counts as one span."""
        return np.minimum(self.widths, self.span)

    @cached_property
    def usual_width(self) -> float:
        """The lower median of the widths: the scale on which steps must be placed finely."""
        return float(np.quantile(self.lengths, 0.5, method="lower"))

    @property
    def uneven(self) -> bool:
        """Whether some bounded cell is so wide that it needs finer tables, and float64."""
        return bool(self.widths[np.isfinite(self.widths)].max(initial=0) > WIDE * self.usual_width)

    @cached_property
    def members(self) -> NDArray:
        """Which cells lie under each node, (nodes, cells)."""
        members = np.eye(2 * len(self) - 1, len(self), dtype=bool)
        for split in reversed(range(len(self) - 1)):
            members[len(self) + split] = members[self.children[split]].any(axis=0)
        return members

    def around(self, mode: float) -> tuple[int, float, float]:
        """The cell of a mode, and its length on each side; 0 on a side with no further cell."""
        cell = int(np.searchsorted(self.edges[1:-1], mode, "right"))
        left = mode - self.edges[cell] if cell > 0 else 0.0
        return cell, left, self.edges[cell + 1] - mode if cell < len(self) - 1 else 0.0

    def near(self, points: NDArray) -> NDArray:
        """Which of the stretches between `points` come within a span of the cut points."""
        return (points[1:] > self.cuts[0] - self.span) & (points[:-1] < self.cuts[-1] + self.span)

    def snap(self, points: NDArray) -> NDArray:
        """Move a point onto a cut point that differs from it by rounding alone."""
        return _snap(points, self.edges, self.precision)


def read_cells(tree: Any, shape: str | None, mode: Any) -> Cells:
    """Check that the shape is possible for the tree."""
    require_tree(tree)
    shape = "none" if shape is None else shape
    require_one_of("shape", shape, SHAPES)
    if mode is not None and shape != "unimodal":
        raise InputError(f"mode is {mode}, but shape is {shape!r}: only 'unimodal' takes a mode")
    if shape != "none" and tree.layout.num_cells > MAX_SHAPED_CELLS:
        raise InputError(
            f"the tree has {tree.layout.num_cells:,} cells, and the limit under a shape is "
            f"{MAX_SHAPED_CELLS}: state fewer splits"
        )
    precision, ends = np.dtype(tree.edges.dtype), np.asarray(tree.edges, np.float64)
    with jax.enable_x64(precision == np.float64):
        alpha, log_means, sizes, starts = jax.device_get(_describe_splits(tree))
    alpha, log_means = alpha.astype(np.float64), log_means.astype(np.float64)
    live, wide = log_means > -np.inf, ends[1:] > ends[:-1]
    if np.isnan(log_means).any():
        raise InputError("the tree's alphas hold NaN: check the data that it was updated with")
    if (live & ~wide).any():
        raise InputError(
            f"the cell at {ends[np.argmax(live & ~wide)]:g} has mass but no width in {precision}: "
            "separate the cut points, or build the tree under jax.enable_x64(True)"
        )
    kept = wide if shape == "none" else live
    edges = np.append(ends[:-1][kept], ends[1:][kept][-1])
    if not np.isfinite(edges).any():
        raise InputError("the tree has no finite cut point: state one")
    random = (sizes > 0).all(axis=1) & (shape != "none")
    if shape != "none":
        if (np.asarray(tree.alpha)[random] == 0).any():
            raise InputError(
                "a split whose alphas are both 0 sends all its mass one way, which no shape "
                "allows for: give it positive alphas"
            )
        mode = _read_mode(shape, mode, ends, live, precision)
    children = _children(starts[random], sizes[random])
    return Cells(edges, kept, log_means[kept], shape, mode, precision, alpha[random], children)


@program
def _describe_splits(tree: PolyaTree) -> tuple[Array, Array, Array, Array]:
    """Alphas, log expected masses, and under each branch the number of live cells and the first."""
    layout, log_means = tree.layout, tree.predictive.log_masses
    live = (log_means > -jnp.inf).astype(int)
    sizes, rank_sums = layout.branch_totals(jnp.stack([live, live * (jnp.cumsum(live) - 1)]))
    starts = (rank_sums - sizes * (sizes - 1) // 2) // jnp.maximum(sizes, 1)
    return tree.proper_alpha, log_means, sizes, starts


def _children(starts: NDArray, sizes: NDArray) -> NDArray:
    num_cells = len(starts) + 1
    spans = [(cell, 1) for cell in range(num_cells)]
    spans += zip(starts[:, 0], sizes.sum(axis=1), strict=True)
    node = {span: index for index, span in enumerate(spans)}
    children = [node[span] for span in zip(starts.ravel(), sizes.ravel(), strict=True)]
    return np.array(children, np.int32).reshape(-1, 2)


def _read_mode(
    shape: str, mode: Any, ends: NDArray, live: NDArray, precision: np.dtype
) -> float | None:
    impossible = f"shape {shape!r} is impossible for these splits"
    first, last = ends[:-1][live][0], ends[1:][live][-1]
    gaps = ~live & (ends[:-1] >= first) & (ends[1:] <= last) & (ends[1:] > ends[:-1])
    if gaps.any():
        start, stop = ends[np.argmax(gaps) :][:2]
        raise InputError(
            f"{impossible}: the cell from {start:g} to {stop:g} has an alpha of 0, and so no mass, "
            "between cells that have some"
        )
    if shape != "unimodal":
        mode = ends[0] if shape == "nonincreasing" else ends[-1]
        if np.isinf(mode):
            raise InputError(
                f"{impossible}: such a density is highest at {mode:g}, so it cannot integrate "
                "to 1. Bound the support on that side, or use 'unimodal'"
            )
    elif mode is None:
        return None
    mode = as_floats("mode", mode)
    if mode.shape != () or not np.isfinite(mode):
        raise InputError(f"mode is {mode}: it must be one finite number, or None if unknown")
    mode = float(_snap(mode[None], np.unique(ends), precision)[0])
    if not first <= mode <= last:
        raise InputError(
            f"{impossible}: the density must be highest at {mode:g}, but all the mass lies from "
            f"{first:g} to {last:g}"
        )
    return mode


def _snap(points: NDArray, edges: NDArray, precision: np.dtype) -> NDArray:
    cell = np.searchsorted(edges[1:-1], points)
    start, stop = edges[cell], edges[cell + 1]
    with np.errstate(invalid="ignore", over="ignore"):
        nearest = np.where(points - start < stop - points, start, stop)
        rounding = 4 * np.finfo(precision).eps * np.abs(points)
        close = np.abs(points - nearest) <= np.minimum(rounding, NEGLIGIBLE * (stop - start))
        return np.where(close | (points.astype(precision) == nearest), nearest, points)
