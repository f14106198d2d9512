"""Pólya trees inside NumPyro models: an unknown distribution in place of a normal one."""

from ptjax.numpyro.conjugate import conjugate_step
from ptjax.numpyro.effects import InverseCDFReparam, sample_effects, shifted
from ptjax.numpyro.evidence import evidence_factor
from ptjax.numpyro.fits import to_fit
from ptjax.numpyro.gibbs import BlockedGibbs
from ptjax.numpyro.grid_mixture import GridMixture
from ptjax.numpyro.population import StepMeasure, polya_tree
from ptjax.numpyro.splits import StandardSplits
from ptjax.numpyro.summed_out import SummedOut
from ptjax.tree.smooth import SmoothMeasure

__all__ = [
    "BlockedGibbs",
    "GridMixture",
    "InverseCDFReparam",
    "SmoothMeasure",
    "StandardSplits",
    "StepMeasure",
    "SummedOut",
    "conjugate_step",
    "evidence_factor",
    "polya_tree",
    "sample_effects",
    "shifted",
    "to_fit",
]
