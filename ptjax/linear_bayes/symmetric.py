"""The symmetric polynomials of a sample, and their second moments.

The sample is exchangeable, so the best polynomial in Goldstein's (3.22) is symmetric. A basis for
those is U_λ, the average of q_λ₁(xᵢ) q_λ₂(xⱼ) ··· over distinct observations i, j, ...
Its size depends on the degree alone, and E[U_λ | F] is the product F(q_λ₁) F(q_λ₂) ···
"""

import math
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.linear_bayes.least_squares import bordered
from ptjax.linear_bayes.orders import Term, merged, orders_up_to
from ptjax.linear_bayes.polynomials import Polynomials


def second_moments(
    mixed: NDArray, cross: NDArray, square: Any, products: NDArray, degree: int, sample_size: int
) -> NDArray:
    """The bordered matrix of the U_λ and a target g, from moments (..., terms) of the F(cₖ).

    E[U_λ U_μ] is (3.23), summed over the ways in which λ and μ can share observations.

    Args:
        mixed: E term, for each of `orders_up_to(2 * degree, sample_size)`.
        cross: E[g · term], for each of `orders_up_to(degree, sample_size)`.
        square: E g².
        products: `Polynomials.products`.
    """
    basis, table = orders_up_to(degree, sample_size), orders_up_to(2 * degree, sample_size)
    expansion = basis.expansion(products[0])
    wholes, shared, rests, ways = basis.pairs
    cuts = [np.flatnonzero(shared == each) for each in range(len(basis))]
    # For each shared part: the basis terms that hold it, and what is left of them, on the c.
    holders, remainders = [wholes[cut] for cut in cuts], [rests[cut] for cut in cuts]
    expanded = [ways[cut, None] * expansion[np.ix_(rests[cut], rests[cut])] for cut in cuts]
    # A product too long for the table needs more observations than there are: its chance is 0.
    unshared = np.array(
        [[table.index.get(merged(one, other), 0) for other in basis.terms] for one in basis.terms]
    )
    gram = np.zeros((*mixed.shape[:-1], len(basis), len(basis)))
    # paired[α, β] is E[term · Σ ∏ F(q_αᵢ q_βⱼ)], the sum being over the pairings of α with β.
    paired: dict[tuple[Term, Term], Any] = {((), ()): mixed}
    for size in range(basis.length + 1):
        chance = _pairing_chance(size, basis.length, sample_size)
        for one, other in product(np.flatnonzero(basis.lengths == size), repeat=2):
            alpha, beta = basis.terms[one], basis.terms[other]
            if size:
                paired[alpha, beta] = sum(
                    beta.count(order)
                    * table.times(
                        paired[alpha[1:], _without(beta, order)],
                        products[alpha[0], order, : alpha[0] + order + 1],
                        table.weight - sum(alpha + beta),
                    )
                    for order in set(beta)
                )
            moments = paired[alpha, beta][
                ..., unshared[remainders[one][:, None], remainders[other]]
            ]
            rows, columns = holders[one][:, None], holders[other]
            weights = chance[basis.lengths[rows], basis.lengths[columns]]
            gram[..., rows, columns] += weights * (expanded[one] @ moments @ expanded[other].T)
    return bordered(gram, cross @ expansion.T, square)


class SymmetricBasis:
    """Evaluates every U_λ from averages over single observations, by Newton's identities."""

    def __init__(self, polynomials: Polynomials, degree: int, sample_size: int) -> None:
        self.polynomials, self.orders = polynomials, orders_up_to(degree, sample_size)
        terms, lengths = self.orders.terms, self.orders.lengths
        wholes, together, rests, ways = self.orders.pairs
        self._steps = []
        for length in range(1, self.orders.length + 1):
            cuts = np.flatnonzero((lengths[wholes] == length) & (together > 0))
            factors = [
                (-1) ** (size - 1)
                * (math.factorial(size) * sample_size * math.perm(sample_size, length - size))
                / (length * math.perm(sample_size, length))
                for size in lengths[together[cuts]].tolist()
            ]
            sums = np.zeros((len(cuts), len(terms)))
            sums[np.arange(len(cuts)), wholes[cuts]] = ways[cuts] * factors
            # JAX remembers an index array's conversion, so int64 would not serve both precisions.
            self._steps.append((*np.array([together[cuts], rests[cuts]], np.int32), sums))

    def __call__(self, x: Any) -> Any:
        """Samples (..., n) give (..., terms), in the library and precision of `x`."""
        xp = x.__array_namespace__()
        q = self.polynomials.at(x, self.orders.weight)
        at_one_point = (math.prod((q[k] for k in term), start=q[0]) for term in self.orders.terms)
        averages = xp.stack([each.mean(axis=-1) for each in at_one_point], axis=-1)
        values = xp.broadcast_to(np.eye(len(self.orders), dtype=x.dtype)[0], averages.shape)
        for together, rests, sums in self._steps:
            values = values + (averages[..., together] * values[..., rests]) @ sums.astype(x.dtype)
        return values


def _pairing_chance(size: int, longest: int, sample_size: int) -> NDArray:
    """The chance that two random lists of distinct indices agree in just `size` given pairs."""
    chance = np.zeros((longest + 1, longest + 1))
    for one, other in product(range(size, longest + 1), repeat=2):
        apart = math.perm(sample_size - one, other - size)
        chance[one, other] = apart / math.perm(sample_size, other)
    return chance


def _without(term: Term, order: int) -> Term:
    position = term.index(order)
    return term[:position] + term[position + 1 :]
