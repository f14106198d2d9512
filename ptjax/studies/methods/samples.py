"""Density fits and robust bounds, for a sample of exact values."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ptjax.checks import InputError
from ptjax.density import AdaptiveTree, OptionalTree, PlainTree
from ptjax.density.model import read_model
from ptjax.numerics.variates import beta_logits
from ptjax.robust import Mean, Probability, draw_bounds
from ptjax.sampling.diagnostics import TARGET_ESS
from ptjax.studies.methods.base import Estimates, Fit, Method, NumSamples, Task
from ptjax.studies.populations import read_base
from ptjax.studies.scenarios import Data, Estimand
from ptjax.tree import PolyaTree
from ptjax.tree.measure import RandomMeasure
from ptjax.tree.partition import Partition

NUM_DRAWS = 1000
_DENSITY_PRIORS = {"adaptive": AdaptiveTree(), "optional": OptionalTree(), "plain": PlainTree()}


class Density(Method, frozen=True, kw_only=True):
    """`fit_density` with a stated base, whose quantiles are the cells."""

    kinds = ("sample",)
    base: str
    prior: Literal["adaptive", "optional", "plain"] = "adaptive"
    depth: int | None = None
    shift: bool = True
    num_samples: NumSamples = NUM_DRAWS

    def bind(self, task: Task) -> Fit:
        base = read_base(self.base)
        model = read_model(_DENSITY_PRIORS[self.prior], base, self.depth, self.shift)
        assert model.base_masses is not None
        size, base_masses = model.base_masses.size, model.base_masses
        partition = Partition.at_quantiles(base, size)
        summarise = estimate_from_masses(partition, task)

        def fit(key: Array, data: Data) -> Estimates:
            x, (low, high) = data["x"], partition.edges[np.array([0, -1])]
            possible = jnp.where((x >= low) & (x <= high), 1.0, jnp.nan)
            counts = jnp.zeros(size).at[partition.locate(x)].add(possible)
            mean = model.posterior_mean(base_masses, counts).masses
            draws = model.sampler(base_masses, counts, key)(jnp.arange(self.num_samples))
            return summarise(mean[:size], draws[:, :size])

        return fit


class Bounds(Method, frozen=True, kw_only=True):
    """`robust_bounds` by rejection. The bounds are scored as an interval, with no estimate."""

    kinds = ("sample",)
    support: tuple[float, float]
    splits: dict[str, tuple[float, float, float]]
    shape: str = "none"
    mode: float | None = None
    method: str = "sharp"
    num_samples: NumSamples = 4 * NUM_DRAWS

    def __hash__(self) -> int:
        return hash(repr(self))

    def bind(self, task: Task) -> Fit:
        estimand, tree = _estimand(task), PolyaTree.from_splits(self.support, self.splits)
        if estimand.name == "density":
            raise InputError('robust bounds are for estimate = "mean" or "cdf", not "density"')
        quantities: list[Any] = [Probability(high=point) for point in estimand.at] or [Mean()]
        ranges = [
            draw_bounds(tree, quantity, self.shape, mode=self.mode, method=self.method)
            for quantity in quantities
        ]

        def fit(key: Array, data: Data) -> Estimates:
            alpha = tree.update(data["x"]).proper_alpha
            logits = beta_logits(key, jnp.broadcast_to(alpha, (self.num_samples, *alpha.shape)))
            masses = tree.layout.masses(logits)
            # NaN marks a draw that cannot have the shape.
            bounds = jnp.array([bound(masses) for bound in ranges])
            lower, upper = jnp.nanmean(bounds, axis=-1).T
            kept = jnp.sum(~jnp.isnan(bounds[0, 0]))
            return {"lower": lower, "upper": upper, "kept": kept, "converged": kept >= TARGET_ESS}

        return fit


def estimate_from_masses(partition: Partition, task: Task) -> Callable[[Array, Array], Estimates]:
    """Every estimand is linear in the cell masses, so its weights are worked out once."""
    estimand = _estimand(task)

    def value(masses: Array) -> Array:
        return estimand.of(RandomMeasure(partition, jnp.log(masses)))

    weights = jax.jit(jax.vmap(value))(np.eye(partition.base_masses.size))

    def summarise(mean: Float[Array, " cells"], draws: Float[Array, "draws cells"]) -> Estimates:
        lower, upper = jnp.quantile(draws @ weights, task.probabilities, axis=0)
        return {"mean": mean @ weights, "lower": lower, "upper": upper}

    return summarise


def _estimand(task: Task) -> Estimand:
    """A user's own scenario states none, and is taken to ask for the mean."""
    return task.estimand or Estimand("mean")
