"""Two samples' counts in boxes, balls and slabs, which the pooled points alone decide.

`counts` is how often each sample has each pooled row, (2, rows). A view is the rows after a linear
map. `ptjax.boxes.differences` describes the tables.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

BALL_SHARES = 0.5 ** np.r_[1, 2:7.5:0.5]
_CUT_RANGE = (0.3, 0.7)
_GROUPING_DEPTH = 12
_RANK_CELLS = 256


def cut_in_turn(view: NDArray, pooled: NDArray, shares: NDArray) -> NDArray:
    """Each row's leaf, when level m cuts each box on the next axis with sharesₘ of it below."""
    orders, boxes = np.argsort(view.T, kind="stable"), np.zeros(len(view), np.uint16)
    for level, share in enumerate(shares):
        order = orders[level % len(orders)]
        order = order[np.argsort(boxes[order], kind="stable")]
        totals, weights = np.bincount(boxes, pooled), pooled[order]
        cuts = np.cumsum(totals) - (1 - share) * totals
        boxes[order] = 2 * boxes[order] + (np.cumsum(weights) - weights / 2 > cuts[boxes[order]])
    return boxes


def grouped(view: NDArray, counts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """At most 4,096 groups of neighbours: their centres and counts, and each row's group."""
    if len(view) <= 2**_GROUPING_DEPTH:
        return view, counts, np.arange(len(view))
    pooled = counts.sum(axis=0)
    boxes = cut_in_turn(view, pooled, np.full(_GROUPING_DEPTH, 0.5))
    groups = np.unique(boxes, return_inverse=True)[1]
    centres = _totals(groups, view.T * pooled) / np.bincount(groups, pooled)
    return centres.T, _totals(groups, counts), groups


def tree_tables(
    views: list[NDArray], counts: NDArray, depth: int, rng: np.random.Generator
) -> list[NDArray]:
    """A tree on each view. It cuts at random quantiles, so that no place is always on an edge."""
    cuts, pooled = rng.uniform(*_CUT_RANGE, (len(views), depth)), counts.sum(axis=0)
    leaves = (cut_in_turn(view, pooled, each) for view, each in zip(views, cuts, strict=True))
    totals, by_level = np.stack([_totals(each, counts, 2**depth) for each in leaves], axis=1), []
    for _ in range(depth):
        pairs = totals.reshape(2, len(views), -1, 2)
        by_level.append(np.concatenate(pairs, axis=-1))
        totals = pairs.sum(axis=-1)
    return by_level[::-1]


def ball_tables(view: NDArray, centres: NDArray, counts: NDArray) -> tuple[NDArray, NDArray]:
    """For the balls around each centre that hold `BALL_SHARES` of the pooled points.

    With the tables come the rows in each ball, as packed bits. Both start (sizes, centres).
    """
    distances = cdist(centres, view, "sqeuclidean")
    order, each_centre = np.argsort(distances), np.arange(len(centres))
    running, tables, members = np.cumsum(counts[:, order], axis=-1), [], []
    pooled_below = running.sum(axis=0)
    for share in BALL_SHARES:
        last = order[each_centre, np.argmax(pooled_below >= share * counts.sum(), axis=1)]
        inside = distances <= distances[each_centre, last][:, None]
        members.append(np.packbits(inside, axis=1))
        within = running[:, each_centre, np.bitwise_count(members[-1]).sum(axis=1, dtype=int) - 1]
        tables.append(np.concatenate(np.stack([within, running[..., -1] - within], -1), axis=-1))
    return np.stack(tables), np.stack(members)


def rank_counts(values: NDArray, counts: NDArray) -> NDArray:
    """The counts in consecutive cells of nearly equal pooled count."""
    cells = (mid_ranks(values, counts.sum(axis=0)) * _RANK_CELLS).astype(int)
    return _totals(cells, counts, _RANK_CELLS)


def mid_ranks(values: NDArray, weights: NDArray) -> NDArray:
    """The share of the weight below each value, with half of its ties."""
    which = np.unique(values, return_inverse=True)[1]
    tied = np.bincount(which, weights)
    return ((np.cumsum(tied) - tied / 2) / tied.sum()).clip(1e-15, 1 - 1e-15)[which]


def _totals(cells: NDArray, counts: NDArray, size: int = 0) -> NDArray:
    return np.stack([np.bincount(cells, each, size) for each in counts])
