"""The index of mixed moments and symmetric polynomials: tuples of orders, such as (2, 1, 1).

For a family of polynomials p₀ = 1, p₁, p₂, ..., that *term* names the product F(p₂) F(p₁) F(p₁) of
integrals under one distribution F. Its *weight* is its sum. A *form* is a vector of coefficients on
the family.
"""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Term = tuple[int, ...]


def merged(first: Term, second: Term) -> Term:
    """The term that names the product of two terms."""
    return tuple(sorted(first + second, reverse=True))


def symmetries(term: Term) -> int:
    """The number of ways to permute a term and leave it as it was."""
    return math.prod(math.factorial(term.count(order)) for order in set(term))


class Orders:
    """Every descending tuple of positive orders up to a weight and a length, lightest first."""

    def __init__(self, weight: int, length: int) -> None:
        self.weight, self.length = weight, length
        self.terms = [term for each in range(weight + 1) for term in _terms(each, each, length)]
        self.index = {term: position for position, term in enumerate(self.terms)}
        self.weights = np.array([sum(term) for term in self.terms])
        self.lengths = np.array([len(term) for term in self.terms])
        self.highest = np.array([max(term, default=0) for term in self.terms])
        self._counts = np.cumsum(np.bincount(self.weights))

    def __len__(self) -> int:
        return len(self.terms)

    def count(self, weight: int) -> int:
        """The number of terms of at most this weight."""
        return int(self._counts[weight])

    @cached_property
    def pairs(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Each way to cut a term in two: the term, both parts, and how often that cut arises."""
        size = [symmetries(term) for term in self.terms]
        rows = []
        for left, first in enumerate(self.terms):
            for right, second in enumerate(self.terms[: self.count(self.weight - sum(first))]):
                if len(first) + len(second) <= self.length:
                    whole = self.index[merged(first, second)]
                    rows.append((whole, left, right, size[whole] // (size[left] * size[right])))
        wholes, lefts, rights, ways = np.array(rows).T
        return wholes, lefts, rights, ways

    def products(self, values: NDArray) -> NDArray:
        """Each term's product of `values[order]`: (weight + 1, ...) gives (terms, ...)."""
        result = np.ones((len(self), *values.shape[1:]))
        for rows in self._by_length:
            result[rows] = values[self.highest[rows]] * result[self._shortened[rows]]
        return result

    def times(self, moments: NDArray, form: NDArray, weight: int) -> NDArray:
        """From E[W · term] to E[W · F(form) · term], for the terms up to `weight`.

        Terms run along the last axis. One with no room for another factor gets a meaningless value.
        """
        return moments[..., self._extended[: self.count(weight), : len(form)]] @ form

    def substitute(self, moments: NDArray, forms: NDArray) -> NDArray:
        """Mixed moments in the basis whose k-th polynomial is `forms[k]`, of degree k."""
        partial: dict[Term, Any] = {(): moments}
        for term in self.terms[1:]:
            form = forms[term[0], : term[0] + 1]
            partial[term] = self.times(partial[term[1:]], form, self.weight - sum(term))
        return np.stack([partial[term][..., 0] for term in self.terms], axis=-1)

    def expansion(self, forms: NDArray) -> NDArray:
        """`substitute` as a matrix: row λ writes the new family's term λ on the old one's terms."""
        return self.substitute(np.eye(len(self)), forms).T

    @cached_property
    def _by_length(self) -> list[NDArray]:
        return [np.flatnonzero(self.lengths == each) for each in range(1, self.length + 1)]

    @cached_property
    def _shortened(self) -> NDArray:
        return np.array([self.index[term[1:]] for term in self.terms])

    @cached_property
    def _extended(self) -> NDArray:
        factors = [(), *((order,) for order in range(1, self.weight + 1))]
        return np.array(
            [[self.index.get(merged(term, each), 0) for each in factors] for term in self.terms]
        )


def orders_up_to(weight: int, length: int) -> Orders:
    """A shared `Orders`, so that its tables are built once."""
    return _shared(weight, min(length, weight))


_shared = lru_cache(maxsize=32)(Orders)


def _terms(weight: int, highest: int, length: int) -> Iterator[Term]:
    if weight == 0:
        yield ()
    elif length > 0:
        for order in range(min(weight, highest), 0, -1):
            yield from ((order, *rest) for rest in _terms(weight - order, order, length - 1))
