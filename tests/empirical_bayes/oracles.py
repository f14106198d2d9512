"""Exact answers for small problems, from SciPy's quadrature and enumeration of every allocation."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
from scipy import integrate, special, stats


class ExactPosterior:
    """A tree of depth 2 on the base's quartiles, with alpha = m².

    With a `null` value, the population has an atom there whose share is Beta(10, 1).
    """

    def __init__(self, base, likelihoods, null=None):
        self.base, self.likelihoods, self.null = base, likelihoods, null
        self.edges = base.ppf(np.linspace(0, 1, 5))
        self.integrals = self.integrate(lambda _: 1)
        self.allocations = np.array(
            list(product(range(self.integrals.shape[1]), repeat=len(likelihoods)))
        )
        n = np.stack([(self.allocations == k).sum(axis=1) for k in range(5)])
        splits = [(1, 1, n[0] + n[1], n[2] + n[3]), (4, 4, n[0], n[1]), (4, 4, n[2], n[3])]
        if null is not None:
            splits.append((10, 1, n[4], n[:4].sum(axis=0)))
        log_prior = sum(
            special.betaln(a + i, b + j) - special.betaln(a, b) for a, b, i, j in splits
        )
        weights = np.exp(log_prior) * self._pick(self.integrals).prod(axis=1)
        self.evidence, self.weights = weights.sum(), weights / weights.sum()

    def integrate(self, function, up_to=np.inf):
        """E[function(θ) likelihood(θ) [θ ≤ up_to] | cell], (units, cells), with any atom last."""

        def on_cell(likelihood, low, high):
            def integrand(theta):
                return 4 * function(theta) * likelihood(theta) * self.base.pdf(theta)

            return integrate.quad(integrand, low, min(high, up_to))[0] if low < up_to else 0

        table = [
            [on_cell(each, *cell) for cell in pairwise(self.edges)] for each in self.likelihoods
        ]
        if self.null is None:
            return np.array(table)
        atom = [
            function(self.null) * each(self.null) * (self.null <= up_to)
            for each in self.likelihoods
        ]
        return np.column_stack([table, atom])

    def expect(self, function=lambda _: 1, up_to=np.inf):
        return self.weights @ self._pick(self.integrate(function, up_to) / self.integrals)

    def expect_product(self, first, second):
        means = self._pick(self.integrate(lambda t: t) / self.integrals)
        return self.weights @ (means[:, first] * means[:, second])

    def _pick(self, table):
        return table[np.arange(len(table)), self.allocations]


def assert_within_error(fit, statistic, exact, rounding=2e-6):
    """Compare with Monte Carlo error taken from the spread between the fit's chains."""
    chains = zip(fit.masses[:, None], fit.hyper[:, None], strict=True)
    values = np.array([statistic(replace(fit, masses=m, hyper=h)) for m, h in chains])
    limit = stats.t(len(values) - 1).isf(2e-5) * stats.sem(values, axis=0) + rounding
    np.testing.assert_array_less(np.abs(values.mean(axis=0) - exact), limit)
