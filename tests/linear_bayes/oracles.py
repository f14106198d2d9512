"""Goldstein's rules in 160-digit arithmetic, by methods that share nothing with ptjax's.

Moments are raw and about 0. Cell moments have closed forms. The basis is the paper's monomials, or
products of power sums where there would be too many.
"""

import math
from decimal import Context, Decimal, localcontext
from functools import cache
from itertools import pairwise, product

import mpmath
import numpy as np

DIGITS = 160
PRECISE = Context(prec=DIGITS)


def key(orders):
    return tuple(sorted(filter(None, orders), reverse=True))


def partitions(weight, highest):
    """Every descending tuple with sum at most `weight` and no entry above `highest`."""
    yield ()
    for first in range(1, min(weight, highest) + 1):
        yield from ((first, *rest) for rest in partitions(weight - first, first))


def cell_moments(integral, edges, order):
    """E[Xᵏ | cell], (order + 1, cells), where `integral(k, x)` is an antiderivative of xᵏ g(x)."""
    with mpmath.workdps(DIGITS):
        ends = [mpmath.mpf(edge) for edge in edges]
        parts = [
            [b - a for a, b in pairwise(integral(k, x) for x in ends)] for k in range(order + 1)
        ]
        return np.array(
            [
                [Decimal(str(p / mass)) for p, mass in zip(row, parts[0], strict=True)]
                for row in parts
            ]
        )


def uniform_cells(edges, order):
    return cell_moments(lambda k, x: x ** (k + 1) / (k + 1), edges, order)


def normal_cells(loc, depth, order):
    """For the quantile cells of Normal(loc, 1)."""

    density = cache(lambda x: mpmath.npdf(x, loc))

    @cache
    def integral(k, x):
        if k == 0:
            return mpmath.ncdf(x, loc)
        edge = 0 if mpmath.isinf(x) else x ** (k - 1) * density(x)
        return loc * integral(k - 1, x) + (k - 1) * integral(max(k - 2, 0), x) - edge

    return cell_moments(integral, normal_quantiles(loc, depth), order)


def normal_quantiles(loc, depth):
    with mpmath.workdps(40):
        levels = (mpmath.mpf(2 * j) / 2**depth - 1 for j in range(2**depth + 1))
        return [loc + mpmath.sqrt(2) * mpmath.erfinv(level) for level in levels]


def tree_moments(alpha, cells, paths=None):
    """The function λ ↦ E ∏ μ_λⱼ(F), for alphas (splits, 2) at `paths`; by default, balanced."""
    paths = paths or [f"{split + 1:b}"[1:] for split in range(len(alpha))]
    leaves = sorted({path + turn for path in paths for turn in "01"} - set(paths))
    alphas = dict(zip(paths, np.asarray(alpha, float).tolist(), strict=True))

    terms, symmetries, lefts, rights, starts = _cuts(len(cells) - 1)
    lengths = [len(term) for term in terms]

    def rising(x):
        return np.cumprod([Decimal(1), *(x + j for j in range(len(cells)))])[lengths]

    def node(path):
        """Each moment over its symmetries, which turns the binomial sum into a plain one."""
        if path not in alphas:
            column = cells[:, leaves.index(path)].tolist()
            return np.array([math.prod(column[k] for k in term) for term in terms]) / symmetries
        a, b = map(Decimal, alphas[path])
        left, right = node(path + "0") * rising(a), node(path + "1") * rising(b)
        return np.add.reduceat(left[lefts] * right[rights], starts) / rising(a + b)

    with localcontext(PRECISE):
        root = dict(zip(terms, node("") * symmetries, strict=True))
    return lambda term: root[key(term)]


@cache
def _cuts(weight):
    """The terms, their symmetries, and the two parts of each of their cuts, term after term."""

    @cache
    def cuts(term):
        if not term:
            return [((), ())]
        count = term.count(term[0])
        return [
            (term[:taken] + one, term[taken:count] + other)
            for one, other in cuts(term[count:])
            for taken in range(count + 1)
        ]

    terms = list(partitions(weight, weight))
    index = {term: position for position, term in enumerate(terms)}
    symmetries = [Decimal(math.prod(math.factorial(t.count(k)) for k in set(t))) for t in terms]
    lefts, rights = np.array([(index[i], index[j]) for term in terms for i, j in cuts(term)]).T
    starts = np.cumsum([0, *(len(cuts(term)) for term in terms[:-1])])
    return terms, np.array(symmetries), lefts, rights, starts


def monomial_rule(moments, moment, degree, sample_size):
    """(3.22) to (3.24) as printed: each monomial's coefficient, and the risk."""
    powers = [j for j in product(range(degree + 1), repeat=sample_size) if sum(j) <= degree]
    gram = [[moments(np.add(j, k).tolist()) for k in powers] for j in powers]
    weights, risk = _solve(gram, [moments((moment, *j)) for j in powers], moments((moment, moment)))
    return dict(zip(powers, map(float, weights), strict=True)), risk


def power_sum_rule(moments, moment, degree, sample_size):
    """The rule, as a function of one sample, and its risk."""

    @cache
    def expect(sums, distinct, extra):
        """E[∏ power sums · Σ over distinct indices of ∏ xᵢ^distinctᵢ · ∏ μ_extra]."""
        if len(distinct) > sample_size:
            return 0
        if not sums:
            return math.perm(sample_size, len(distinct)) * moments(distinct + extra)
        total = expect(sums[1:], key((*distinct, sums[0])), extra)
        for order in set(distinct):
            joined = list(distinct)
            joined[joined.index(order)] += sums[0]
            total += distinct.count(order) * expect(sums[1:], key(joined), extra)
        return total

    basis = list(partitions(degree, sample_size))
    with localcontext(PRECISE):
        gram = [[expect(key(one + other), (), ()) for other in basis] for one in basis]
        cross = [expect(term, (), (moment,)) for term in basis]
    weights, risk = _solve(gram, cross, moments((moment, moment)))

    def rule(sample):
        with localcontext(PRECISE):
            x = np.array([Decimal(float(value)) for value in sample])
            sums = [None, *(np.sum(x**k) for k in range(1, degree + 1))]
            return float(weights @ [math.prod(sums[k] for k in term) for term in basis])

    return rule, risk


def _solve(gram, cross, square):
    with localcontext(PRECISE):
        rows = np.column_stack([np.array(gram, object), np.array(cross, object)]) * Decimal(1)
        for k in range(len(rows)):
            rows[k + 1 :, k:] -= np.outer(rows[k + 1 :, k] / rows[k, k], rows[k, k:])
        weights = np.zeros(len(rows), object)
        for k in reversed(range(len(rows))):
            weights[k] = (rows[k, -1] - rows[k, :-1] @ weights) / rows[k, k]
        return weights, float(square - weights @ cross)
