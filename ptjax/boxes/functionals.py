"""New points, moments and quantiles, from draws of the base that the trees' ratios reweight.

`given` holds the values of `given_axes` in standard units, with shape (1, given axes).
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ptjax.boxes.coordinates import Units
from ptjax.boxes.trees import Trees
from ptjax.sampling.threads import thread_map

_PILOT_NODES, _SUMMARY_NODES = 4096, 2**14
_MOST_PROPOSALS = 2**16
_QUARTILES = (0.25, 0.5, 0.75)


def sample(
    trees: Trees, given_axes: tuple[int, ...], given: NDArray, count: int, rng: np.random.Generator
) -> NDArray:
    """Whole points in standard units, by rejection from each tree's base."""
    ratios, free = trees.mean_ratios[:, 0], trees.grid.dimensions - len(given_axes)

    def propose(index: int, uniforms: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        points, boxes, log_base = trees.members[index].complete(
            trees.grid, given_axes, given, uniforms
        )
        return points[0], ratios[index, boxes[0]], log_base[0]

    bounds, means, log_bases = ratios.max(axis=1), np.ones(len(ratios)), np.zeros(len(ratios))
    if given_axes:
        # A slice meets few boxes, whose ratios may all be far below the tree's largest.
        for index in range(len(ratios)):
            nodes = trees.nodes(index, len(given_axes), _PILOT_NODES)
            _, met, log_bases[index] = propose(index, nodes)
            bounds[index], means[index] = min(bounds[index], 2 * met.max()), met.mean()
    accepted = []
    for index, wanted in enumerate(rng.multinomial(count, softmax(log_bases + np.log(means)))):
        while wanted:
            size = int(min(1.2 * wanted * bounds[index] / means[index] + 16, _MOST_PROPOSALS))
            points, met, _ = propose(index, rng.random((size, free + 1)))
            accepted.append(points[rng.random(size) * bounds[index] < met][:wanted])
            wanted -= len(accepted[-1])
    return rng.permutation(np.concatenate(accepted))


def bulk(points: NDArray) -> tuple[NDArray, NDArray]:
    """The corners of a box around the points, without their far tails."""
    least, low, high, most = np.quantile(points, [0.002, 0.05, 0.95, 0.998], axis=0)
    low, high = np.maximum(least, 2 * low - high), np.minimum(most, 2 * high - low)
    margin = 0.08 * np.where(high > low, high - low, 1 + abs(low))
    return low - margin, high + margin


def summary_names(titles: list[str]) -> list[str]:
    kinds = ["mean", "sd", *(f"{level:.0%} quantile" for level in _QUARTILES)]
    pairs = [f"correlation of {a} and {b}" for a, b in combinations(titles, 2)]
    return [f"{kind} of {title}" for title in titles for kind in kinds] + pairs


def drawn_summaries(
    trees: Trees,
    units: Units,
    given_axes: tuple[int, ...],
    given: NDArray,
    axes: tuple[int, ...],
    limits: NDArray,
) -> NDArray:
    """Draws of the quantities in `summary_names`, (draws, quantities), within these `limits`."""
    ratios, (centre, scale) = trees.drawn_ratios, units.select(axes)

    def of_tree(index: int) -> NDArray:
        nodes = trees.nodes(index, len(given_axes), _SUMMARY_NODES)
        points, boxes, _ = trees.members[index].complete(trees.grid, given_axes, given, nodes)
        z = (units.restore(points[0]).clip(*limits)[:, axes] - centre) / scale
        weights = ratios[index][:, boxes[0]].astype(float) + np.finfo(np.float32).tiny
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights @ z
        covariances = np.stack([np.cov(z.T, aweights=each, ddof=0) for each in weights])
        covariances = covariances.reshape(len(weights), len(axes), len(axes))
        sds, columns = np.sqrt(np.linalg.diagonal(covariances)), []
        for axis, order in enumerate(np.argsort(z.T)):
            below = np.cumsum(weights[:, order], axis=1)
            quartiles = [z[order[(below < level).sum(axis=1)], axis] for level in _QUARTILES]
            mean, *rest = centre[axis] + scale[axis] * np.array([means[:, axis], *quartiles])
            columns += [mean, scale[axis] * sds[:, axis], *rest]
        pairs = combinations(range(len(axes)), 2)
        columns += [covariances[:, a, b] / (sds[:, a] * sds[:, b]) for a, b in pairs]
        return np.column_stack(columns)

    return np.concatenate(thread_map(of_tree, range(len(ratios))))
