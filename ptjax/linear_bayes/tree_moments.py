"""A Pólya tree's mixed moments, exactly, by a recursion from the cells to the root.

Write Z for the vector of F(cₖ) - E F(cₖ), with F restricted to a node. In a cell Z is 0. At a split
with share Y, whose children's expected F(c) differ by δ,

    Z = Y Z_left + (1 - Y) Z_right + (Y - E Y) δ,

and Y, Z_left and Z_right are independent. Raw moments would be simpler, but would cancel to nothing
once the tree has seen much data.
"""

from functools import lru_cache
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError, require_count
from ptjax.linear_bayes.least_squares import Problem
from ptjax.linear_bayes.levels import Levels
from ptjax.linear_bayes.orders import Orders, Term, merged, orders_up_to
from ptjax.linear_bayes.polynomials import Polynomials
from ptjax.linear_bayes.precision import rebuilt_in_float64
from ptjax.linear_bayes.quadrature import cell_atoms
from ptjax.linear_bayes.symmetric import second_moments
from ptjax.tree.arguments import visible
from ptjax.tree.polya_tree import PolyaTree, proper_alpha, require_tree

MAX_ORDER = 24
MAX_PRODUCTS = 2**31


def mixed_moments(tree: PolyaTree, order: int, *, central: bool = False) -> dict[Term, float]:
    """Goldstein's (3.21) for a tree: E[μⱼ(F) μₖ(F) ···], where μⱼ(F) = ∫ xʲ dF.

    Args:
        tree: A prior or a posterior.
        order: The greatest j + k + ···, at most 24.
        central: Whether to subtract its expectation from each μⱼ(F).

    Returns:
        The moments, keyed by (j, k, ...) in descending order.

    >>> import numpyro.distributions as dist, ptjax
    >>> moments = ptjax.mixed_moments(ptjax.PolyaTree(dist.Uniform(0, 1)), 2, central=True)
    >>> print(f"{moments[1, 1]:.10f}")  # The prior variance of the mean.
    0.0220731824
    """
    require_count("order", order, 1, MAX_ORDER)
    table = orders_up_to(order, order)
    moments = TreeMoments(tree, table, order)
    forms = moments.polynomials.powers.copy()
    forms[:, 0] = 0 if central else forms @ moments.expected
    values = table.substitute(moments.central, forms)
    return dict(zip(table.terms[1:], values[1:].tolist(), strict=True))


class TreeMoments:
    """The central mixed moments in `table`, of the polynomials c of the predictive distribution.

    The base must have the moments up to `order`, and no higher ones enter.

    Attributes:
        alpha: The left and right alphas, (2, splits).
        cells: The mean of each cₖ in each cell, (table.weight + 1, cells).
        expected: E F(cₖ).
        central: E ∏ Z for each term of the table.
    """

    def __init__(self, tree: PolyaTree, table: Orders, order: int) -> None:
        _require_tree(tree, table)
        self.table, self.levels = table, Levels(tree.layout)
        with jax.enable_x64(True):
            tree = rebuilt_in_float64(tree)
            self.alpha = np.asarray(proper_alpha(tree)).T
            shares = self.alpha / self.alpha.sum(axis=0)
            nodes = self.levels.down(np.ones(()), lambda splits, mass: mass * shares[:, splits])
            masses = nodes[self.levels.num_splits :]
            points, weights, cell = cell_atoms(tree.partition, masses, order)
        self.polynomials = Polynomials.of_atoms(
            points, weights * masses[cell, None], order // 2, table.weight
        )
        self.cells = np.zeros((table.weight + 1, len(masses)))
        for row, c in zip(self.cells, self.polynomials.paired_at(points, order), strict=False):
            row[:] = np.bincount(cell, np.einsum("pn,pn->p", weights, c), len(masses))
        self.expected = self.cells @ masses

        # A node's state is its expected F(c), and then its central moments.
        size, join = len(self.cells), _join_for(table)

        def join_states(splits: slice, left: NDArray, right: NDArray) -> NDArray:
            means = shares[0, splits] * left[:size] + shares[1, splits] * right[:size]
            gap = left[:size] - right[:size]
            return np.vstack([means, join(self.alpha[:, splits], gap, left[size:], right[size:])])

        states = np.zeros((size + len(table), len(masses)))
        states[:size], states[size] = self.cells, 1
        self.central = self.levels.up(states, join_states, len(table.pairs[0]))[size:]

    @classmethod
    def for_rule(cls, tree: PolyaTree, moment: int, degree: int, sample_size: int) -> "TreeMoments":
        """All that `problem` needs."""
        table = orders_up_to(2 * max(degree, moment), sample_size + 1)
        return cls(tree, table, max(2 * degree, moment))

    def problem(self, moment: int, degree: int, sample_size: int) -> Problem:
        """The least-squares problem for a polynomial estimate of μ_moment(F)."""
        target, orders = self.polynomials.powers[moment], range(1, moment + 1)

        def with_target(term: Term) -> float:
            return sum(target[k] * self._at(merged(term, (k,))) for k in orders)

        mixed = np.array([self._at(each) for each in orders_up_to(2 * degree, sample_size).terms])
        cross = np.array([with_target(term) for term in orders_up_to(degree, sample_size).terms])
        square = sum(target[k] * with_target((k,)) for k in orders)
        matrix = second_moments(
            mixed, cross, square, self.polynomials.products, degree, sample_size
        )
        return Problem(self.polynomials, float(target @ self.expected), matrix[None])

    def _at(self, term: Term) -> float:
        return self.central[self.table.index[term]]


class _Join:
    """One step of the recursion, as three sparse sums. A term's factors each come from the left
    child, the right child or δ, and the Beta moment depends only on how many come from each.
    """

    def __init__(self, table: Orders) -> None:
        self.table = table
        wholes, self.first, self.second, ways = table.pairs
        lengths, span = table.lengths, table.length + 1
        # A row of the first sum is a term and its number of left factors.
        rows, by_left = np.unique(wholes * span + lengths[self.first], return_inverse=True)
        term, num_left = np.divmod(rows, span)
        # A row of the second is a term and the number of factors of δ that will multiply it.
        room = np.minimum(table.weight - table.weights, table.length - lengths)
        self.source, num_gaps = np.nonzero(np.arange(span)[None] <= room[term, None])
        term, num_left = term[self.source], num_left[self.source]
        self.beta_index = (num_gaps, num_left, lengths[term] - num_left)
        rows, by_gaps = np.unique(term * span + num_gaps, return_inverse=True)
        self.weighted = np.searchsorted(rows, self.first * span + lengths[self.second])
        self.sums = [_summing(by_left, ways), _summing(by_gaps, 1), _summing(wholes, ways)]

    def __call__(self, alpha: NDArray, gap: NDArray, left: NDArray, right: NDArray) -> NDArray:
        children = self.sums[0] @ (left[self.first] * right[self.second])
        beta = _beta_moments(alpha, self.table.length)[self.beta_index]
        weighted = self.sums[1] @ (children[self.source] * beta)
        return self.sums[2] @ (weighted[self.weighted] * self.table.products(gap)[self.second])


_join_for = lru_cache(maxsize=8)(_Join)


def _summing(rows: NDArray, weights: NDArray | int) -> Any:
    """The sparse matrix that adds entry i, weighted, into row `rows[i]`."""
    from scipy.sparse import csr_array

    return csr_array((weights * np.ones(len(rows)), (rows, np.arange(len(rows)))))


def _beta_moments(alpha: NDArray, most: int) -> NDArray:
    """Entry [c, a, b, split] is E[(Y - E Y)ᶜ Yᵃ (1 - Y)ᵇ], for Y ~ Beta(alpha)."""
    total = alpha.sum(axis=0)
    p, q = alpha / total
    a, b = (x[..., None] for x in np.ogrid[: most + 1, : most + 1])
    tilted = total + (a + b)
    steps = np.ones(tilted.shape)
    steps[1:, 0] = (alpha[0] + a[:-1, 0]) / tilted[:-1, 0]
    steps[:, 0] = np.cumprod(steps[:, 0], axis=0)
    steps[:, 1:] = (alpha[1] + b[:, :-1]) / tilted[:, :-1]
    # Stein's identity for Beta(alpha + (a, b)) steps c up without subtracting nearly equal numbers.
    moments = [0.0, np.cumprod(steps, axis=1)]
    for c in range(most):
        drift = (a + c) * q - (b + c) * p
        moments.append((drift * moments[-1] + c * p * q * moments[-2]) / (tilted + c))
    return np.array(moments[1:])


def _require_tree(tree: PolyaTree, table: Orders) -> None:
    require_tree(tree)
    if not visible(tree):
        raise InputError("the tree is traced: pass one tree, outside jit and vmap")
    if not np.isfinite(np.asarray(tree.alpha)).all():
        raise InputError("the tree's alphas are not finite: check the data that updated it")
    products = tree.layout.num_splits * len(table.pairs[0])
    if products > MAX_PRODUCTS:
        raise InputError(
            f"mixed moments of order {table.weight} for {tree.layout.num_cells:,} cells need "
            f"{products:,} products, and the limit is {MAX_PRODUCTS:,}: lower the depth or degree"
        )
