"""Reads and checks a `PolyaTree`'s arguments. Traced values pass, since they cannot be seen."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from ptjax.checks import InputError, require_count, require_rows
from ptjax.numerics.programs import program
from ptjax.tree import bases
from ptjax.tree.layout import Balanced, Layout, Unbalanced
from ptjax.tree.partition import Partition
from ptjax.tree.schedules import Schedule

DEFAULT_DEPTH = 8
MAX_DEPTH = 20
MAX_STATED_SPLITS = 4096
MAX_DRAWN_MASSES = 2**27


def visible(*values: Any) -> bool:
    """Whether the values are concrete, not traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def read_depth(depth: int | None, cut_points: Any, alpha: Any) -> int:
    if depth is None:
        if cut_points is not None:
            depth = max(int(np.size(cut_points)).bit_length(), 1)
        elif alpha is not None:
            depth = (
                len(alpha)
                if isinstance(alpha, list | tuple)
                else int(np.size(alpha) // 2).bit_length()
            )
        else:
            depth = DEFAULT_DEPTH
    if isinstance(depth, int) and depth > MAX_DEPTH:
        raise InputError(f"depth is {depth}, which needs 2^{depth} cells: the limit is {MAX_DEPTH}")
    require_count("depth", depth, 1, MAX_DEPTH)
    return int(depth)


def read_concentration(concentration: Any, schedule: object) -> Array:
    if not isinstance(schedule, Schedule):
        raise InputError(f"schedule is {schedule!r}: it must be a schedule, like ptjax.Power(2)")
    value = jnp.asarray(1.0 if concentration is None else concentration, float)
    if value.shape != () or (visible(value) and not 0 <= float(value) < math.inf):
        raise InputError(f"concentration is {value}: it must be one finite number, at least 0")
    return value


def read_cut_points(cut_points: Any, base: Distribution, layout: Balanced) -> Array:
    """The edges: the cut points between the ends of the support."""
    cuts = jnp.asarray(cut_points, float)
    if cuts.shape != (layout.num_splits,):
        raise InputError(
            f"cut_points has shape {cuts.shape}: depth {layout.depth} needs {layout.num_splits} "
            "points. Use PolyaTree.from_splits for an unbalanced tree"
        )
    lower, upper = bases.support(base)
    edges = jnp.concatenate([lower[None], cuts, upper[None]])
    if visible(edges):
        ends = np.asarray(edges)
        rule = f"cut points must be in order, between {ends[0]:g} and {ends[-1]:g}"
        require_rows(
            (ends[1:-1] >= ends[:-2]) & (ends[1:-1] <= ends[-1]), "cut_points", ends[1:-1], rule
        )
    return edges


def read_alpha(alpha: Any, layout: Balanced) -> Array:
    if isinstance(alpha, list | tuple):
        levels = [jnp.asarray(level, float).ravel() for level in alpha]
        for m, level in enumerate(levels, start=1):
            if level.size not in (1, 2**m):
                raise InputError(f"alpha has {level.size} values for level {m}: give 1 or {2**m}")
        alpha = jnp.concatenate(
            [jnp.broadcast_to(level, 2**m) for m, level in enumerate(levels, start=1)]
        ).reshape(-1, 2)
    alpha = jnp.asarray(alpha, float)
    if alpha.shape != (layout.num_splits, 2):
        raise InputError(
            f"alpha has shape {alpha.shape}: depth {layout.depth} needs ({layout.num_splits}, 2)"
        )
    return alpha


def require_alpha(alpha: Array, layout: Layout, partition: Partition) -> None:
    if not visible(alpha, partition):
        return
    values = np.asarray(alpha)
    with jax.core.eval_context():
        masses = np.asarray(branch_totals(layout, partition.base_masses))
    if np.isnan(masses).any() or np.isnan(np.asarray(partition.edges)).any():
        raise InputError("the base's CDF is NaN: check its parameters")
    only_this_side_empty = (masses == 0) & (masses[:, ::-1] > 0)
    for bad, rule in (
        (~(np.isfinite(values) & (values >= 0)), "it must be finite and at least 0"),
        (only_this_side_empty & (values > 0), "that cell is empty, so its alpha must be 0"),
    ):
        if bad.any():
            split, side = np.argwhere(bad)[0]
            path = layout.paths[split] if isinstance(layout, Unbalanced) else f"{split + 1:b}"[1:]
            raise InputError(f"alpha is {values[split, side]:g} for cell '{path}{side}': {rule}")


@program
def branch_totals(layout: Layout, cells: Array) -> Array:
    return layout.branch_totals(cells)


def read_splits(
    support: tuple[float, float], splits: Mapping[str, Any], base: Distribution | None
) -> tuple[Unbalanced, Array, Array]:
    """The layout, edges and alphas of a tree stated split by split."""
    if np.shape(support) != (2,) or not support[0] < support[1]:
        raise InputError(f"support is {support}: it must be (lowest, highest), in that order")
    if base is not None:
        bases.require_usable(base)
        ends = bases.support(base)
        if visible(ends) and not np.allclose(ends, support, rtol=1e-6, atol=0):
            raise InputError(
                f"base lives on ({ends[0]:g}, {ends[1]:g}), not on the support {support}"
            )
    require_count("the number of splits", len(splits), 0, MAX_STATED_SPLITS)
    layout = Unbalanced.from_paths(splits)
    spans = {"": tuple(support)}
    for path in layout.paths:
        if not hasattr(splits[path], "__len__") or len(splits[path]) != 3:
            raise InputError(f"split {path!r} must be (cut point, alpha left, alpha right)")
        cut, (start, stop) = splits[path][0], spans[path]
        if visible(cut, start, stop) and not start <= cut <= stop:
            raise InputError(
                f"split {path!r} cuts at {cut:g}, outside its cell from {start:g} to {stop:g}: "
                "put the cut points in order"
            )
        spans[path + "0"], spans[path + "1"] = (start, cut), (cut, stop)
    edges = [spans[path][0] for path in layout.cell_paths] + [support[1]]
    alpha = [tuple(splits[path][1:]) for path in layout.paths]
    return layout, _as_array(edges), _as_array(alpha)


def read_counts(name: str, counts: Any, shape: tuple[int, ...]) -> Array:
    counts = _as_float(counts)
    if counts.shape != shape:
        raise InputError(f"{name} has shape {counts.shape}: it must have shape {shape}")
    if not visible(counts):
        return jnp.where(counts >= 0, counts, jnp.nan)
    require_rows(
        np.isfinite(counts) & (counts >= 0), name, counts, "it must be finite and at least 0"
    )
    return counts


def read_points(x: Any, weights: Any, edges: Array | None) -> tuple[Array, Array | None]:
    """Points and their weights. Given `edges`, points that have weight must lie within them."""
    x = _as_float(x)
    if weights is not None:
        weights = _as_float(weights)
        weights = weights + np.zeros(x.shape, x.dtype) if weights.ndim == 0 else weights
        weights = read_counts("weights", weights, x.shape)
    if visible(x, weights, edges):
        ignored = False if weights is None else weights == 0
        if edges is None:
            require_rows(~np.isnan(x) | ignored, "x", x, "remove missing values first")
        else:
            lower, upper = np.asarray(edges)[[0, -1]]
            rule = f"points must be finite and within the support, from {lower:g} to {upper:g}"
            require_rows((np.isfinite(x) & (x >= lower) & (x <= upper)) | ignored, "x", x, rule)
    return x, weights


def require_draws(shape: tuple[int, ...], layout: Layout) -> None:
    size = math.prod(shape) * layout.num_cells
    if size > MAX_DRAWN_MASSES:
        raise InputError(
            f"{math.prod(shape):,} measures of {layout.num_cells:,} cells need {size:,} numbers, "
            f"and the limit is {MAX_DRAWN_MASSES:,}: draw them in batches"
        )


def _as_array(values: Any) -> Array:
    """Through the host if it can be, where converting compiles nothing."""
    return jax.device_put(_as_float(values))


def _as_float(values: Any) -> Any:
    """A traced array stays traced; anything else comes to the host, where it can be checked."""
    if visible(values):
        return np.asarray(values, jnp.result_type(float))
    return jnp.asarray(values, float)
