"""`two_sample` for points. Every partition depends on the pooled points alone, never on labels."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri

from ptjax.boxes.comparison import PointComparison, Regions
from ptjax.boxes.coordinates import rotation, whitening
from ptjax.boxes.differences import ball_factors, cut_in_turn, tree_factors
from ptjax.boxes.points import (
    Points,
    RoundingBoxes,
    column_names,
    distinct_rows,
    read_columns,
    read_points,
    shown_rows,
)
from ptjax.checks import InputError
from ptjax.density.comparison import concentrations_around
from ptjax.density.simple_differences import with_simple_differences
from ptjax.recording.intervals import coarsest_intervals

NUM_TREES = 64
_GROUPING_DEPTH = 13
_RANK_CELLS = 256
_CENTRES = 512  # For balls in all columns. Those in one or two columns share three times as many.
_KEPT_REGIONS = 2000


def compare_points(
    x: Any,
    y: Any,
    x_weights: Any,
    y_weights: Any,
    rounding: Any,
    concentration: float,
    depth: int,
    shift: bool,
) -> PointComparison:
    """See `PointComparison` for the model."""
    if np.shape(x)[1:] != np.shape(y)[1:]:
        raise InputError(
            f"x has shape {np.shape(x)} and y has shape {np.shape(y)}: both must be (points, "
            "dimensions), with the same number of dimensions"
        )
    if not shift:
        raise InputError("shift is for one column, so leave it out for points")
    first = read_points("x", x, x_weights, "x_weights", column_names(x) or column_names(y))
    second = read_points("y", y, y_weights, "y_weights", first.columns)
    rows, counts = _pooled(first, second, rounding)
    scores = np.column_stack([ndtri(_mid_ranks(each, counts.sum(axis=0))) for each in rows.T])
    scores, group_counts, groups = _grouped(scores, counts)

    rng, concentrations = np.random.default_rng(0), concentrations_around(concentration)
    pooled, dimensions = group_counts.sum(axis=0), rows.shape[1]
    white = scores @ whitening(scores, pooled)
    # A quarter of the trees cut the columns themselves, where differences often lie.
    views = [np.roll(scores, turn, axis=1) for turn in range(NUM_TREES // 4)]
    views += [white @ rotation(dimensions, rng) for _ in range(NUM_TREES - len(views))]
    by_trees = tree_factors(views, group_counts, depth, concentrations, rng)
    by_balls, members, evidence, used = _balls(scores, group_counts, concentrations, concentration, rng)
    log_factors = np.logaddexp(by_trees, by_balls) - np.log(2)
    by_view = [with_simple_differences(log_factors, _by_rank(each, group_counts)) for each in views]

    shown = [shown_rows(each.weights, rng) for each in (first, second)]
    return PointComparison(
        ("x", "y"),
        concentration,
        concentrations,
        logsumexp(by_view, axis=0) - np.log(len(views)),
        first.columns,
        Regions.of(members, evidence, used, rows, groups, group_counts),
        (first.rows[shown[0]], second.rows[shown[1]]),
    )


def _pooled(first: Points, second: Points, rounding: Any) -> tuple[NDArray, NDArray]:
    """The distinct rows at the coarser precision of each column, and the counts, (2, rows)."""
    readings = [read_columns(each, rounding) for each in (first, second)]
    intervals = [coarsest_intervals(pair, only_certain=True) for pair in zip(*readings, strict=True)]
    samples = []
    for points, reading in zip((first, second), readings, strict=True):
        rows, weights = points.rows, points.weights
        if any(each.size for each in intervals):
            # A finer value on the end of a coarse interval could have gone to either side.
            boxes = RoundingBoxes.of(points, reading)
            rows, weights, moved = boxes.rows, boxes.weights, boxes.scatter(np.random.default_rng(0))
            for axis, (starts, stops) in enumerate(intervals):
                which = starts.searchsorted(moved[:, axis], "right") - 1
                inside = moved[:, axis] < np.r_[stops, -np.inf][which]
                rows[inside, axis] = (starts / 2 + stops / 2)[which[inside]]
        samples.append((rows, weights))
    rows, which = distinct_rows(np.concatenate([rows for rows, _ in samples]))
    parts = zip(np.split(which, [len(samples[0][0])]), samples, strict=True)
    return rows, np.stack([np.bincount(own, weights, len(rows)) for own, (_, weights) in parts])


def _mid_ranks(values: NDArray, weights: NDArray) -> NDArray:
    """The share of the weight below each value, with half of its ties."""
    which = np.unique(values, return_inverse=True)[1]
    tied = np.bincount(which, weights)
    return ((np.cumsum(tied) - tied / 2) / tied.sum()).clip(1e-15, 1 - 1e-15)[which]


def _totals(cells: NDArray, counts: NDArray, size: int = 0) -> NDArray:
    return np.stack([np.bincount(cells, each, size) for each in counts])


def _by_rank(view: NDArray, counts: NDArray) -> NDArray:
    """The counts in cells of nearly equal pooled count along the first axis."""
    cells = (_mid_ranks(view[:, 0], counts.sum(axis=0)) * _RANK_CELLS).astype(int)
    return _totals(cells, counts, _RANK_CELLS)


def _grouped(scores: NDArray, counts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """At most 8,192 groups of neighbours: their centres and counts, and each row's group."""
    if len(scores) <= 2**_GROUPING_DEPTH:
        return scores, counts, np.arange(len(scores))
    pooled = counts.sum(axis=0)
    boxes = cut_in_turn(scores, pooled, np.full(_GROUPING_DEPTH, 0.5))
    groups = np.unique(boxes, return_inverse=True)[1]
    centres = _totals(groups, scores.T * pooled) / np.bincount(groups, pooled)
    return centres.T, _totals(groups, counts), groups


def _balls(
    scores: NDArray,
    counts: NDArray,
    concentrations: NDArray,
    concentration: float,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The mean Bayes factor of the balls; and the strongest ones' members, evidence and columns.

    Half of the prior is on balls in all the columns, and half on those in one or two.
    """
    pooled, dimensions = counts.sum(axis=0), scores.shape[1]
    subsets = [x for size in (1, 2) for x in combinations(range(dimensions), size)]
    subsets = [each for each in subsets if len(each) < dimensions]
    plans = [(tuple(range(dimensions)), _CENTRES, 0.5)]
    plans += [(each, min(3 * _CENTRES // len(subsets), 128), 0.5 / len(subsets)) for each in subsets]
    means, found = [], []
    for axes, number, prior in plans:
        view = scores[:, axes] @ whitening(scores[:, axes], pooled)
        centres = view[shown_rows(pooled, rng)[:number]]
        factors, members = ball_factors(view, centres, counts, concentrations)
        means.append(logsumexp(factors, axis=1) + np.log(prior / factors.shape[1]))
        used = np.tile(np.isin(np.arange(dimensions), axes), (len(members), 1))
        found.append((members, factors[concentrations.searchsorted(concentration)], used))
    members, evidence, used = map(np.concatenate, zip(*found, strict=True))
    kept = np.argsort(-evidence, kind="stable")[:_KEPT_REGIONS]
    return logsumexp(means, axis=0), members[kept], evidence[kept], used[kept]
