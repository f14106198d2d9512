"""Learns the population of true variances behind standard errors that are estimates themselves.

Given the precision τ, a sample variance s² on d degrees of freedom has the likelihood
τ^(d/2) · exp(-τ·d·s²/2). That is a Poisson count of d/2 in an exposure of d·s²/2, so the default
population of rates serves, and its base is close to limma's gamma prior.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes.inference import Run, infer
from ptjax.empirical_bayes.problems import Learned
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.moderated import Moderated
from ptjax.likelihoods.poisson import Poisson
from ptjax.numerics.quantiles import quantiles
from ptjax.populations.dependence import Features
from ptjax.populations.mixtures import MixtureDraws
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.sampling.diagnostics import Diagnostics

_COMPONENTS, _DRAWS_OF_COEFFICIENTS = 16, 64
# Of the median error: all that rounding leaves of the sd of equal values.
_ROUNDING = 1e-9
# Keeps a gamma's shape within the reach of float64's log gamma function.
_LEAST_VARIANCE = 1e-6


def learn_variances(
    data: UnitData, predictors: Predictors, settings: Settings, run: Run
) -> tuple[UnitData, Diagnostics]:
    """The data under their `Moderated` family. `predictors` has only the covariates.

    A sample variance of 0 has no density, so it takes no part, and is shrunk like the rest.
    """
    _, errors, df = data.columns
    used = data.informative & (data.frequencies > 0) & (errors > 0)
    if not used.any():
        raise InputError("every standard error is 0, so their true size cannot be learned")
    used &= errors > _ROUNDING * quantiles(errors[used], data.frequencies[used], 0.5)
    rates = data.with_family(Poisson(), (df / 2, df * errors**2 / 2)).take(used)
    found = infer(rates, Learned(predictors, None, settings), replace(run, sampler="auto"))
    draws = MixtureDraws(found.findings.prior, *map(np.concatenate, found.draws))
    typical = Features(np.zeros((1, predictors.num_terms)), np.zeros((1, 0), int))
    normals = draws.predictive(typical, np.ones(1))
    weights, means, variances = _merged(*(x[0] for x in normals[:3]))
    pivot, spaced = draws.pivot.mean(), np.linspace(0, len(draws) - 1, _DRAWS_OF_COEFFICIENTS)
    coefficients = draws.coefficients[spaced.astype(int)]
    coefficients += draws.coefficients.mean(axis=0) - coefficients.mean(axis=0)
    family = Moderated(weights, means - pivot, variances, pivot, coefficients, predictors.num_terms)
    return family.adopt(data), found.diagnostics


def _merged(weights: NDArray, means: NDArray, sds: NDArray) -> NDArray:
    """The weights, means and variances of fewer normals, by joining the most alike pair in turn.

    The cost is Runnalls's bound on the loss of information, with the tails' weights raised.
    """
    normals = np.stack([weights / weights.sum(), means, sds**2 + _LEAST_VARIANCE])

    def joined(one: NDArray, other: NDArray) -> NDArray:
        share = other[0] / (total := one[0] + other[0])
        gap, variance = other[1] - one[1], one[2] + share * (other[2] - one[2])
        return np.stack([total, one[1] + share * gap, variance + share * (1 - share) * gap**2])

    def cost(one: NDArray, other: NDArray) -> NDArray:
        total, _, variance = joined(one, other)
        return sum(x[0] * np.log(variance / x[2]) for x in (one, other)) / np.sqrt(total)

    costs, alive = cost(normals[..., None], normals[:, None]), np.ones(len(weights), bool)
    np.fill_diagonal(costs, np.inf)
    while alive.sum() > _COMPONENTS:
        kept, gone = np.unravel_index(np.argmin(costs), costs.shape)
        normals[:, kept], alive[gone] = joined(normals[:, kept], normals[:, gone]), False
        costs[kept] = costs[:, kept] = np.where(alive, cost(normals[:, [kept]], normals), np.inf)
        costs[gone] = costs[:, gone] = costs[kept, kept] = np.inf
    return normals[:, alive]
