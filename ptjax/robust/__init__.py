"""Bounds that hold over every prior with a few stated splits and a shape (Lavine 1994, §3)."""

from ptjax.robust.bounds import cdf_envelope, robust_bounds, sample_masses
from ptjax.robust.elicit import tree_from_quantiles
from ptjax.robust.extremes import ExtremeDistribution, Extremes, extreme_distributions
from ptjax.robust.per_draw import DrawBounds, draw_bounds
from ptjax.robust.quantities import Expectation, Mean, Moment, Probability
from ptjax.robust.results import Bounds, Envelope
from ptjax.robust.tree_plots import plot_partial_tree

__all__ = [
    "Bounds",
    "DrawBounds",
    "Envelope",
    "Expectation",
    "ExtremeDistribution",
    "Extremes",
    "Mean",
    "Moment",
    "Probability",
    "cdf_envelope",
    "draw_bounds",
    "extreme_distributions",
    "plot_partial_tree",
    "robust_bounds",
    "sample_masses",
    "tree_from_quantiles",
]
