"""`two_sample` for points. Every partition depends on the pooled points alone, never on labels."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from ptjax.boxes.comparison import PointComparison, Regions
from ptjax.boxes.coordinates import rotation, whitening
from ptjax.boxes.differences import Differences
from ptjax.boxes.partitions import ball_tables, grouped, mid_ranks, rank_counts, tree_tables
from ptjax.boxes.points import Points, column_names, distinct_rows, read_points, shown_rows
from ptjax.boxes.rounding import RoundingBoxes, read_columns
from ptjax.checks import InputError
from ptjax.recording.intervals import coarsest_intervals

NUM_TREES = 64
_CENTRES = {1: 64, 2: 384, 3: 768}  # For balls in one column, in two, and in more.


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
    scores = np.column_stack([ndtri(mid_ranks(each, counts.sum(axis=0))) for each in rows.T])
    scores, counts, groups = grouped(scores, counts)

    rng, dimensions = np.random.default_rng(0), rows.shape[1]
    white = scores @ whitening(scores, counts.sum(axis=0))
    # A quarter of the trees cut the columns themselves, where differences often lie.
    views = [np.roll(scores, turn, axis=1) for turn in range(NUM_TREES // 4)]
    views += [white @ rotation(dimensions, rng) for _ in range(NUM_TREES - len(views))]
    balls, members, priors, is_used = _balls(scores, counts, rng)
    ranks = np.stack([rank_counts(view[:, 0], counts) for view in views])
    found = Differences(dimensions, tree_tables(views, counts, depth, rng), balls, priors, ranks)
    regions = Regions.of(members, found.ball_factors(concentration), is_used, rows, groups, counts)
    shown = [each.rows[shown_rows(each.weights, rng)] for each in (first, second)]
    return PointComparison(("x", "y"), concentration, first.columns, found, regions, shown)


def _pooled(first: Points, second: Points, rounding: Any) -> tuple[NDArray, NDArray]:
    """The distinct rows at the coarser precision of each column, and the counts, (2, rows)."""
    readings = [read_columns(each, rounding) for each in (first, second)]
    intervals = [
        coarsest_intervals(pair, only_certain=True) for pair in zip(*readings, strict=True)
    ]
    samples = []
    for points, reading in zip((first, second), readings, strict=True):
        rows, weights = points.rows, points.weights
        if any(each.size for each in intervals):
            # A finer value on the end of a coarse interval could have gone to either side.
            boxes = RoundingBoxes.of(points, reading)
            rows, weights, moved = (
                boxes.rows,
                boxes.weights,
                boxes.scatter(np.random.default_rng(0)),
            )
            for axis, (starts, stops) in enumerate(intervals):
                which = starts.searchsorted(moved[:, axis], "right") - 1
                inside = moved[:, axis] < np.r_[stops, -np.inf][which]
                rows[inside, axis] = (starts / 2 + stops / 2)[which[inside]]
        samples.append((rows, weights))
    rows, which = distinct_rows(np.concatenate([rows for rows, _ in samples]))
    parts = zip(np.split(which, [len(samples[0][0])]), samples, strict=True)
    return rows, np.stack([np.bincount(own, weights, len(rows)) for own, (_, weights) in parts])


def _balls(scores: NDArray, counts: NDArray, rng: np.random.Generator) -> tuple[NDArray, ...]:
    """The results of `ball_tables`; and each centre's prior, and which columns its balls are in.

    Half of the prior is on balls in all the columns, and half on those in one or two.
    """
    pooled, every = counts.sum(axis=0), tuple(range(scores.shape[1]))
    subsets = [axes for size in (1, 2) for axes in combinations(every, size) if axes != every]
    plans = [(every, 0.5), *((axes, 0.5 / len(subsets)) for axes in subsets)]
    parts, priors, is_used = [], [], []
    for axes, prior in plans:
        view = scores[:, axes] @ whitening(scores[:, axes], pooled)
        centres = view[shown_rows(pooled, rng)[: _CENTRES[min(len(axes), 3)]]]
        parts.append(ball_tables(view, centres, counts))
        priors += [prior / len(centres)] * len(centres)
        is_used += [np.isin(every, axes)] * len(centres)
    tables, members = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    return tables, members, np.array(priors), np.array(is_used)
