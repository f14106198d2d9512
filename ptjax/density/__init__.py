"""Densities, censoring, Bayesian tests, and the guarantees of Lavine's sections 2 and 3."""

from ptjax.density.comparison import Comparison
from ptjax.density.driver import fit_density
from ptjax.density.fit import DensityFit
from ptjax.density.goodness import goodness_of_fit
from ptjax.density.guarantees import concentrated_tree, depth_for_accuracy, truncation_bound
from ptjax.density.infinite import InfiniteTree
from ptjax.density.recursion import shifted_posterior
from ptjax.density.two_samples import two_sample, two_sample_factors
from ptjax.tree.distributions import Distributions
from ptjax.tree.hidden_states import AdaptiveTree, OptionalTree, PlainTree

__all__ = [
    "AdaptiveTree",
    "Comparison",
    "DensityFit",
    "Distributions",
    "InfiniteTree",
    "OptionalTree",
    "PlainTree",
    "concentrated_tree",
    "depth_for_accuracy",
    "fit_density",
    "goodness_of_fit",
    "shifted_posterior",
    "truncation_bound",
    "two_sample",
    "two_sample_factors",
]
