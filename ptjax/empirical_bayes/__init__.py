"""Empirical Bayes (Lavine 1994, section 5): noisy estimates in, shrunken estimates out.

The Gibbs kernels are in the modules `gibbs` and `collapsed`, and `make_model` builds their input.
"""

from ptjax.empirical_bayes.driver import make_model, shrink
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.groups import GroupFits, shrink_groups
from ptjax.empirical_bayes.outcomes.fit import MultivariateFit

__all__ = ["GroupFits", "MultivariateFit", "ShrinkFit", "make_model", "shrink", "shrink_groups"]
