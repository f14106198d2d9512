"""The quantities that a fit reports, and those whose R-hat and ESS say whether it has converged."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.empirical_bayes.targets import Draw
from ptjax.populations.dependence import ROLES
from ptjax.populations.location_scale import LocationScale
from ptjax.populations.mixtures import MixtureDraws
from ptjax.populations.parts import Parts
from ptjax.populations.predictors import Predictors
from ptjax.populations.shapes import Smoothed

_LEVELS = np.linspace(0.01, 0.99, 15)
_CDF_NAMES = [f"the CDF at its {level:.0%} point" for level in _LEVELS]


def cdf_at_levels(masses: Any) -> Any:
    """Draws of P's CDF at the cell edges where its mean first reaches 1%, 8%, ..., 99%.

    `masses` is (chains, draws, cells), NumPy's or JAX's, without any atom.
    """
    xp = masses.__array_namespace__()
    mean = xp.cumsum(masses.mean(axis=(0, 1)))
    edges = (mean[:-2, None] < _LEVELS[None] * mean[-1]).sum(axis=0)
    return masses @ (xp.arange(len(mean))[:, None] <= edges[None]).astype(masses.dtype)


def named_cdf(masses: Any) -> dict[str, Any]:
    """`cdf_at_levels`, with the names that diagnostics give them."""
    return dict(zip(_CDF_NAMES, np.moveaxis(cdf_at_levels(masses), -1, 0), strict=True))


def named_hyperparameters(
    population: LocationScale, predictors: Predictors, draws: Draw
) -> dict[str, NDArray]:
    """The draws (chains, draws) of a fit's `hyperparameters`."""
    return _unflatten(_hyperparameters(_mixtures(population, draws), predictors), draws)


def named_curves(
    population: LocationScale, predictors: Predictors, draws: Draw
) -> dict[str, NDArray]:
    """The hyperparameters, every term's coefficients, and the CDF of ε at 15 of its quantiles.

    None depends on which part is which, since parts may trade places.
    """
    mixtures = _mixtures(population, draws)
    named = dict(zip(_CDF_NAMES, mixtures.cdf_at_levels(_LEVELS).T, strict=True))
    for role, terms in zip(ROLES, mixtures.coefficients.transpose(1, 2, 0), strict=False):
        named |= {
            f"the {role}'s {name}": x for name, x in zip(predictors.names, terms, strict=False)
        }
    return _unflatten(named | _hyperparameters(mixtures, predictors), draws)


def _hyperparameters(mixtures: MixtureDraws, predictors: Predictors) -> dict[str, NDArray]:
    population, named = mixtures.population, {}
    if isinstance(population.shape, Parts):
        named["concentration"] = np.exp(mixtures.hyper[:, 0])
    if not isinstance(population.shape, Smoothed):
        named["location"], named["scale"] = mixtures.link_moments()
    if predictors.covariates is not None:
        sds = population.dependence.read(population.split(mixtures.hyper)[1])[1]
        for index, factor in enumerate(predictors.covariates.factors):
            named[f"sd of {factor}"] = population.frame.unit * sds[:, 0, index]
            named[f"log scale sd of {factor}"] = sds[:, 1, index]
    if (steps := population.steps) is not None:
        chances = np.exp(population.split(mixtures.hyper)[2].T)
        names = (f"chance of {steps.selection.names[step]}" for step in steps.learned)
        named |= zip(names, chances, strict=True)
    return named if population.null is None else named | {"null_share": mixtures.atom}


def _mixtures(population: LocationScale, draws: Draw) -> MixtureDraws:
    return MixtureDraws(population, *map(np.concatenate, draws))


def _unflatten(named: dict[str, NDArray], draws: Draw) -> dict[str, NDArray]:
    return {name: x.reshape(draws.masses.shape[:2]) for name, x in named.items()}
