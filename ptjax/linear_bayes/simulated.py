"""Prior moments by Monte Carlo, from any prior that the user can draw distributions from."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.typing import NDArray
from numpyro.distributions import Distribution

from ptjax.checks import InputError, require_count
from ptjax.linear_bayes.draw_moments import INTEGER_WINDOW, power_moments
from ptjax.linear_bayes.hankel import polynomials_from_moments
from ptjax.linear_bayes.least_squares import Problem
from ptjax.linear_bayes.orders import orders_up_to
from ptjax.linear_bayes.precision import rebuilt_in_float64
from ptjax.linear_bayes.symmetric import second_moments
from ptjax.numerics.programs import program
from ptjax.sampling.chains import seed_key
from ptjax.tree import PolyaTree

NUM_GROUPS = 40
# Averages of many draws carry more rounding than one recursion does.
_RESOLUTION = 1e-6
MAX_SAMPLES = 10**7
MAX_STORED = 2**28
_BATCH, _WORKING_SIZE = 512, 2**21


@dataclass(frozen=True)
class SimulatedPrior:
    """A prior that is known by drawing from it. Rules then carry Monte Carlo standard errors.

    Args:
        draw: A JAX function from a key to one distribution F, or a `PolyaTree`. F is a NumPyro
            distribution, or a pair (points, weights) of atoms or quadrature nodes.
        num_samples: The number of distributions to draw.
        seed: Fixes the draws.

    >>> import jax, numpyro.distributions as dist, ptjax
    >>> prior = ptjax.SimulatedPrior(lambda key: dist.Bernoulli(jax.random.uniform(key)))
    >>> rule = ptjax.bayes_polynomial(prior, degree=1)
    >>> print(f"{rule(1):.2f}")  # Laplace's rule of succession
    0.67
    """

    draw: Callable[[Array], Any] | PolyaTree
    _: KW_ONLY
    num_samples: int = 100_000
    seed: int = 0

    def __post_init__(self) -> None:
        if not (callable(self.draw) or isinstance(self.draw, PolyaTree)) or isinstance(
            self.draw, Distribution
        ):
            raise InputError(
                f"draw is {self.draw!r}: it must be a function from a key to a distribution"
            )
        require_count("num_samples", self.num_samples, 5 * NUM_GROUPS, MAX_SAMPLES)

    def rows(self, summarise: Partial, cost: int = 1, count: int | None = None) -> NDArray:
        """`summarise(F, key)` for each draw, in float64. It makes about `cost` numbers."""
        count = self.num_samples if count is None else count
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):  # NumPyro relies on it.
            key = seed_key(self.seed)
            draw = self._draw
            cost += sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(draw, key)))
            size = min(max(_WORKING_SIZE // cost, 1), _BATCH)
            batches = [np.asarray(_batch(draw, summarise, key, 0, size))]
            if count * batches[0].shape[1] > MAX_STORED:
                raise InputError(
                    f"{count:,} draws need {count * batches[0].shape[1]:,} numbers, and the limit "
                    f"is {MAX_STORED:,}: lower num_samples"
                )
            for start in range(size, count, size):
                batches.append(np.asarray(_batch(draw, summarise, key, start, size)))
        return np.concatenate(batches)[:count]

    def shape_of(self, summarise: Partial) -> tuple[int, ...]:
        """The shape of `summarise(F, key)`."""
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            key = seed_key(self.seed)
            return jax.eval_shape(lambda draw: summarise(draw(key), key), self._draw).shape

    @cached_property
    def _draw(self) -> Partial:
        if isinstance(self.draw, PolyaTree):
            return Partial(PolyaTree.sample_measures, rebuilt_in_float64(self.draw))
        return Partial(self.draw)

    def problem(self, moment: int, degree: int, sample_size: int) -> Problem:
        """The least-squares problem for a polynomial estimate of μ_moment(F)."""
        order = max(2 * degree, moment)

        def moments_about(centre: float, count: int | None = None) -> NDArray:
            summarise = Partial(power_moments, np.float64(centre), np.arange(order + 1))
            moments = self.rows(summarise, INTEGER_WINDOW * order, count)
            if not np.isfinite(moments).all():
                raise InputError(
                    f"draw {np.argmin(np.isfinite(moments).all(axis=1)):,} has no moment of order "
                    f"{order} that can be computed: check its parameters and its tails, or return "
                    "it as (points, weights) with weights of at least 0"
                )
            return moments

        centre = float(moments_about(0, 5 * NUM_GROUPS)[:, 1].mean())
        moments = moments_about(centre)
        average = np.array([math.fsum(column) for column in moments.T]) / len(moments)
        rounding = 8 * np.finfo(float).eps * np.abs(moments).mean(axis=0)
        exact = np.vectorize(Decimal)([average, rounding])[:, : 2 * degree + 1]
        polynomials = polynomials_from_moments(exact[0], exact[1], centre)
        values = polynomials.paired_in_powers(centre) @ moments[:, : 2 * degree + 1].T
        expansion = np.array(
            [math.comb(moment, k) * centre ** (moment - k) for k in range(moment + 1)]
        )
        target = (moments - average)[:, : moment + 1] @ expansion

        basis, table = orders_up_to(degree, sample_size), orders_up_to(2 * degree, sample_size)
        sums = np.zeros((NUM_GROUPS, len(table) + len(basis) + 1))
        for total, group in zip(
            sums, np.array_split(np.arange(len(target)), NUM_GROUPS), strict=True
        ):
            for part in np.array_split(group, len(group) * len(table) // _WORKING_SIZE + 1):
                products, g = table.products(values[:, part]), target[part]
                total += np.r_[products.sum(axis=1), products[: len(basis)] @ g, g @ g]
        sums = np.vstack([sums.sum(axis=0), sums.sum(axis=0) - sums])
        means = sums / sums[:, :1]
        mixed, cross, square = means[:, : len(table)], means[:, len(table) : -1], means[:, -1]
        matrices = second_moments(mixed, cross, square, polynomials.products, degree, sample_size)
        return Problem(polynomials, float(average[: moment + 1] @ expansion), matrices, _RESOLUTION)


@program(static_argnums=4)
def _batch(draw: Partial, summarise: Partial, key: Array, start: int, size: int) -> Array:
    def one(index: Array) -> Array:
        for_measure, for_summary = jax.random.split(jax.random.fold_in(key, index))
        return summarise(draw(for_measure), for_summary)

    return jax.vmap(one)(start + jnp.arange(size))
