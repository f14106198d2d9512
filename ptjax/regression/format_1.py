"""The default errors of fits in format version 1: one base for all rows, halved at 0."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ptjax.regression.errors import MixtureErrors
from ptjax.tree.beta import split_log_evidence
from ptjax.tree.error_trees import HalvedTree
from ptjax.tree.layout import Balanced
from ptjax.tree.student_mixture import StudentMixture


class HalvedMixture(NamedTuple):
    """`mixture`, in units of `spread`, rescaled to have mass one half on each side of 0."""

    mixture: StudentMixture
    spread: Array

    def curves(self, x: Array) -> tuple[Array, Array, Array]:
        density, below, above = self.mixture.curves(x / self.spread)
        _, left, right = self.mixture.curves(jnp.zeros(1, x.dtype))
        stretch = 0.5 / jnp.where(x < 0, left, right)
        outer = stretch * jnp.where(x < 0, below, above)
        tails = jnp.where(x < 0, outer, 1 - outer), jnp.where(x < 0, 1 - outer, outer)
        return jnp.log(stretch * density / self.spread), *tails


class QuarteringTree(HalvedTree):
    """Depth 6, with alpha = concentration · 4^m at level m."""

    num_cells = 64

    def log_bayes_factor(self, counts: Array) -> Array:
        layout = Balanced(6)
        alpha = self.concentration * 4.0 ** layout.levels[:, None]
        return jnp.sum(split_log_evidence(alpha, layout.branch_totals(counts))[1:])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HalvedErrors(MixtureErrors):
    """The location is normal with sd 1 / √n around where the pilot left the base on the response's
    axis, and the log scale with sd 2 / √n."""

    anchoring: Any
    pilot_level: Any

    def tree(self, beta: Any, hyper: Array, features: Array) -> HalvedTree:
        locations, scales = (x / self.spread for x in self.base[1:])
        mixture = StudentMixture(
            self.base.weights, locations + hyper[0], scales * jnp.exp(hyper[1])
        )
        return QuarteringTree(HalvedMixture(mixture, self.spread), self.in_own_units(hyper)[2])

    def log_prior(self, hyper: Array, fitted: Array) -> Array:
        drift = hyper[0] + self.anchoring * (jnp.mean(fitted) - self.pilot_level)
        return (
            self.log_concentration_prior(hyper, 4)
            - self.num_rows * (drift**2 + (hyper[1] / 2) ** 2) / 2
        )
