"""The best polynomial estimate of a moment (Goldstein 1975, Theorem 3.1 and (3.21) to (3.24))."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, require_count
from ptjax.linear_bayes.full_bayes import full_bayes_risk
from ptjax.linear_bayes.least_squares import solve, square_root
from ptjax.linear_bayes.orders import Orders
from ptjax.linear_bayes.polynomial_rule import PolynomialRule
from ptjax.linear_bayes.simulated import SimulatedPrior
from ptjax.linear_bayes.stated import StatedMoments
from ptjax.linear_bayes.symmetric import SymmetricBasis
from ptjax.linear_bayes.tree_moments import MAX_ORDER, TreeMoments
from ptjax.tree import PolyaTree

MAX_DEGREE = MAX_ORDER // 2
MAX_SAMPLE_SIZE = 10**9


def bayes_polynomial(
    prior: PolyaTree | StatedMoments | SimulatedPrior,
    moment: int = 1,
    degree: int = 1,
    sample_size: int = 1,
) -> PolynomialRule:
    """The polynomial in a sample from F that best estimates μ(F) = ∫ x^moment dF.

    Best means the least expected squared error, over the prior on F and the sample. At degree 1
    and moment 1 this is Bühlmann's credibility formula. The cost does not grow with the sample.

    Args:
        prior: A `PolyaTree`, whose moments are computed exactly; `StatedMoments`; or a
            `SimulatedPrior`. For a posterior tree, the sample is one that it has not seen.
        moment: The order of the moment to estimate, from 1 to 12.
        degree: The polynomial's total degree, from 0 to 12.
        sample_size: The number of observations.

    >>> import numpyro.distributions as dist, ptjax
    >>> tree = ptjax.PolyaTree(dist.Uniform(0, 1))
    >>> rule = ptjax.bayes_polynomial(tree, moment=1, degree=2, sample_size=3)
    >>> print(f"{rule([0.7, 0.8, 0.9]):.4f} with risk {rule.risk:.4f}")
    0.6558 with risk 0.0106
    """
    require_count("moment", moment, 1, MAX_DEGREE)
    require_count("degree", degree, 0, MAX_DEGREE)
    require_count("sample_size", sample_size, 1, MAX_SAMPLE_SIZE)
    moment, degree, sample_size = int(moment), int(degree), int(sample_size)
    full_bayes = None
    if isinstance(prior, PolyaTree):
        moments = TreeMoments.for_rule(prior, moment, degree, sample_size)
        problem = moments.problem(moment, degree, sample_size)
        cells = moments.polynomials.powers[moment, 1:] @ moments.cells[1:]
        full_bayes = partial(full_bayes_risk, moments.levels, moments.alpha, cells, sample_size)
    elif isinstance(prior, StatedMoments | SimulatedPrior):
        problem = prior.problem(moment, degree, sample_size)
    else:
        raise InputError(
            f"prior is {prior!r}: it must be a PolyaTree, StatedMoments or a SimulatedPrior"
        )
    if not np.isfinite(problem.matrices).all():
        raise InputError("the prior's moments overflow: lower the degree or moment, or rescale x")
    basis = SymmetricBasis(problem.polynomials, degree, sample_size)
    # A polynomial that vanishes on the support is only rounding, which scaling would magnify.
    live = np.append(basis.orders.highest < problem.polynomials.num_points, True)
    solutions = [
        _solve_by_degree(matrix * np.outer(live, live), basis.orders, problem.resolution)
        for matrix in problem.matrices
    ]
    coefficients, risks = (np.array(each) for each in zip(*solutions, strict=True))
    coefficients[:, 0] += problem.offset
    return PolynomialRule(moment, degree, sample_size, basis, coefficients, risks, full_bayes)


def _solve_by_degree(matrix: NDArray, basis: Orders, resolution: float) -> tuple[NDArray, NDArray]:
    """The best rule's coefficients, and the best risk at each degree."""
    root = square_root(matrix)
    best, risks = solve(root, 1, resolution), []
    for degree in range(basis.weight + 1):
        # A lower degree's rule is still a candidate, and can win by rounding where D is singular.
        best = min(solve(root, basis.count(degree), resolution), best, key=lambda each: each[1])
        risks.append(best[1])
    return best[0], np.array(risks)
