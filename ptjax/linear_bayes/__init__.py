"""Bayes linear and polynomial estimates (Goldstein 1975): the best rule from a few moments."""

from ptjax.linear_bayes.linear import LinearMoments, LinearRule, bayes_linear
from ptjax.linear_bayes.polynomial import bayes_polynomial
from ptjax.linear_bayes.polynomial_rule import PolynomialRule
from ptjax.linear_bayes.simulated import SimulatedPrior
from ptjax.linear_bayes.stated import StatedMoments
from ptjax.linear_bayes.tree_moments import mixed_moments

__all__ = [
    "LinearMoments",
    "LinearRule",
    "PolynomialRule",
    "SimulatedPrior",
    "StatedMoments",
    "bayes_linear",
    "bayes_polynomial",
    "mixed_moments",
]
