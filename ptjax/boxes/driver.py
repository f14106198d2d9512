"""`fit_density` for points."""

from typing import Any

import numpy as np

from ptjax.boxes.coordinates import (
    Units,
    require_volume,
    rotation,
    whitening,
)
from ptjax.boxes.density import PointDensity, SampleRecord
from ptjax.boxes.grid import Grid
from ptjax.boxes.learning import bootstrap_mixture, bootstrap_multipliers, choose_mixtures
from ptjax.boxes.points import read_points, shown_rows
from ptjax.boxes.rounding import RoundingBoxes, read_columns
from ptjax.boxes.trees import Tree, Trees
from ptjax.checks import InputError, read_support, require_count
from ptjax.sampling.threads import thread_map
from ptjax.tree.hidden_states import AdaptiveTree, OptionalTree, PlainTree

DEPTH, MAX_DEPTH = 14, 16
NUM_TREES = 16


def refuse_options(support: Any, base: Any, shift: Any, num_samples: Any, progress: Any) -> None:
    """The arguments of `fit_density` that describe one column."""
    bounded = support is not None and (
        np.shape(support) != (2,) or np.isfinite(read_support(support)).any()
    )
    for name, given, remedy in (
        ("support", bounded, "fit the logarithms or logits of bounded columns instead"),
        ("base", base is not None, "their base is a fitted normal mixture"),
        ("shift", shift not in (None, True), "their fit averages over all shifts"),
        ("num_samples", num_samples is not None, "their fit runs no chains"),
        ("progress", progress, "their fit runs no chains"),
    ):
        if given:
            raise InputError(f"{name} is for one column, so leave it out for points: {remedy}")


def fit_points(
    x: Any, weights: Any, rounding: Any, prior: Any, depth: int | None, seed: int
) -> PointDensity:
    """See `PointDensity` for the model."""
    points = read_points("x", x, weights)
    dimensions = len(points.columns)
    # The axes take turns, so a box's sides halve once in that many levels.
    default = AdaptiveTree(round(AdaptiveTree().growth ** (1 / dimensions), 2))
    prior, depth = default if prior is None else prior, DEPTH if depth is None else depth
    if not isinstance(prior, AdaptiveTree | OptionalTree | PlainTree):
        raise InputError(
            f"prior is {prior!r}: for points it must be ptjax.AdaptiveTree(), OptionalTree() or "
            "PlainTree()"
        )
    require_count("depth", depth, dimensions, MAX_DEPTH)
    require_volume(points)

    rng, grid = np.random.default_rng(seed), Grid(dimensions, int(depth))
    boxes = RoundingBoxes.of(points, read_columns(points, rounding))
    weights, rows, is_rounded = boxes.weights, boxes.scatter(rng), boxes.sides.any(axis=0)
    units = Units.of(rows, weights)
    standard = units.standardise(rows)
    whiten = whitening(standard, weights)
    starts = choose_mixtures(standard @ whiten, weights, rng)
    multipliers = bootstrap_multipliers(len(rows), NUM_TREES, rng)
    generators = rng.spawn(NUM_TREES)

    def grow(index: int) -> Tree:
        rng, start = generators[index], starts[index % len(starts)]
        own = units.standardise(boxes.scatter(rng)) if is_rounded.any() else standard
        base = bootstrap_mixture(*start, own @ whiten, weights, multipliers[index], rng)
        tree = Tree(
            base.mapped(np.linalg.inv(whiten)), rotation(dimensions, rng) @ whiten, np.zeros(0)
        )
        return tree._replace(counts=np.bincount(tree.locate(grid, own)[0], weights, 2**depth))

    trees = Trees(grid, prior.states(depth), tuple(thread_map(grow, range(NUM_TREES))), int(seed))
    record = SampleRecord(
        points.columns,
        float(weights.sum()),
        is_rounded,
        np.stack([rows.min(axis=0), rows.max(axis=0)]),
        points.rows[shown_rows(points.weights, rng)],
    )
    return PointDensity(trees, units, record, repr(prior), tuple(range(dimensions)))
