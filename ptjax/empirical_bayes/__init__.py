"""Empirical Bayes (Lavine 1994, section 5): noisy estimates in, shrunken estimates out.

The kernels are in the modules `gibbs`, `collapsed` and `hmc`, and `make_model` builds their input.
"""

from ptjax.empirical_bayes.data import (
    BinomialData,
    CustomData,
    NormalData,
    PoissonData,
    StudentTData,
    UnitData,
)
from ptjax.empirical_bayes.driver import shrink
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.setup import make_model

__all__ = [
    "BinomialData",
    "CustomData",
    "NormalData",
    "PoissonData",
    "ShrinkFit",
    "StudentTData",
    "UnitData",
    "make_model",
    "shrink",
]
