"""Cosines of the ranks of numeric covariates, which let a straight trend bend or level off.

A null share that could only rise or fall in a straight line of log odds would reach 0 where the
data show no such thing, and call every unit there a discovery.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.numerics.quantiles import quantiles
from ptjax.populations.precision import orthonormal

_LEVELS = np.linspace(0, 1, 33)
_MOST_EACH, _LEAST_EACH, _ABOUT_IN_ALL, _VALUES_FOR_EACH = 6, 2, 12, 20


@dataclass(frozen=True)
class RankTerms:
    """They are uncorrelated with each other and with the formula's own terms.

    Attributes:
        sources: For each cosine, its column and its frequency.
        knots: Each column's quantiles.
        basis: From 1, the formula's terms and the cosines, to the terms that add something.
        kept: Which cosine each of those comes from.
    """

    sources: list[tuple[str, int]]
    knots: dict[str, NDArray]
    basis: NDArray
    kept: list[int]

    @classmethod
    def of(cls, numbers: Any, terms: NDArray, weights: NDArray) -> "RankTerms":
        """From a table of numeric columns, and the formula's uncorrelated terms (rows, terms)."""
        each = np.clip(_ABOUT_IN_ALL // max(numbers.shape[1], 1), _LEAST_EACH, _MOST_EACH)
        sources = [
            (name, k + 1)
            for name, column in numbers[weights > 0].items()
            for k in range(min(each, column.nunique() // _VALUES_FOR_EACH))
        ]
        knots = {x: quantiles(numbers[x].to_numpy(float), weights, _LEVELS) for x, _ in sources}
        first = 1 + terms.shape[1]
        raw = cls(sources, knots, np.eye(first + len(sources)), [])
        values = raw.at(numbers, terms)
        basis = orthonormal(values.T @ (values * (weights / weights.sum())[:, None]))[:, first:]
        kept = [int(np.flatnonzero(vector)[-1]) - first for vector in basis.T]
        return replace(raw, basis=basis, kept=kept)

    @property
    def names(self) -> list[str]:
        return ["{} (curve {})".format(*self.sources[k]) for k in self.kept]

    @property
    def frequencies(self) -> NDArray:
        return np.array([self.sources[k][1] for k in self.kept])

    def at(self, table: Any, terms: NDArray) -> NDArray:
        """For rows that have these terms of the formula, (rows, kept)."""
        ranks = {name: _ranks(table[name].to_numpy(float), x) for name, x in self.knots.items()}
        cosines = [np.cos(np.pi * frequency * ranks[name]) for name, frequency in self.sources]
        return np.column_stack([np.ones(len(terms)), terms, *cosines]) @ self.basis


def _ranks(values: NDArray, knots: NDArray) -> NDArray:
    """From 0 to 1. Tied knots share their mean rank."""
    points, which = np.unique(knots, return_inverse=True)
    return np.interp(values, points, np.bincount(which, _LEVELS) / np.bincount(which))
