"""The posteriors that HMC samples, with the units summed out."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from ptjax.empirical_bayes import collapsed, gibbs
from ptjax.empirical_bayes.model import Model, State
from ptjax.numerics.programs import program
from ptjax.numerics.streams import subkey
from ptjax.populations.cells import FixedTree
from ptjax.populations.location_scale import LocationScale
from ptjax.populations.mixture_likelihood import Blocks, log_likelihood
from ptjax.populations.shapes import Constrained, logit_moments
from ptjax.tree.beta import log_logit_density


class Draw(NamedTuple):
    """What a fit keeps from a step."""

    masses: Any
    hyper: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TreeTarget:
    """A stated tree. The position is the splits' logits.

    If the model lists its units, a Gibbs sweep follows each trajectory. It redraws the splits that
    hold few units, whose long tails HMC crosses slowly.
    """

    model: Model

    def log_density(self, logits: Float[Array, " splits"]) -> Array:
        prior, likelihood, weights, _ = self.model
        offsets = logits - logit_moments(prior.alphas)[0]
        log_prior = jnp.sum(log_logit_density(offsets, *prior.alphas.T))
        return log_prior + weights @ jnp.log(prior.layout.masses(logits) @ likelihood)

    def refresh(self, key: Array, logits: Array) -> Array:
        if self.model.unit_rows is None:
            return logits
        return gibbs.step(key, State(logits), self.model)[0].logits


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LocationScaleTarget:
    """A population with a location and a scale. The position starts with the shape's.

    Attributes:
        sweep: "gibbs" or "collapsed", to redraw the splits that way after each trajectory, given
            the hyperparameters; or None.
        unit_rows: For a sweep, the row of each unit, with -1 as padding.
    """

    population: LocationScale
    blocks: Blocks
    unit_rows: Int[Array, " units"] | None = None
    sweep: str | None = field(default=None, metadata={"static": True})

    def log_density(self, position: Float[Array, " size"]) -> Array:
        shape, found = self.population.shape, constrain(self.population, position)
        mixture = self.population.mixture(found.masses, found.hyper)

        def on_first(size: int) -> Array:
            masses, means, sds = (x[:size] for x in mixture[:3])
            first = mixture._replace(masses=masses, means=means, sds=sds)
            return log_likelihood(first, self.blocks)

        return found.log_prior + shape.on_real_cells(on_first)

    def refresh(self, key: Array, position: Array) -> Array:
        if self.sweep is None:
            return position
        shape, (logits, hyper, *_) = self.population.shape, constrain(self.population, position)
        model, state = self.given(hyper), State(logits)
        if self.sweep == "gibbs":
            state = gibbs.step(key, state, model)[0]
        else:
            cells = gibbs.allocate(subkey(key, 1), model, logits)
            state = collapsed.step(key, collapsed.CollapsedState(cells, state), model)[0].population
        own, *rest = self.population.split(position)
        return jnp.concatenate([shape.with_logits(own, state.logits), *rest])

    def given(self, hyper: Array) -> Model:
        """The model of the splits alone, with these hyperparameters held fixed."""
        population, (rows, weights) = self.population, self.blocks.flat()
        table = population.table(hyper, rows)
        if population.null is not None:
            table = jnp.concatenate([rows.atom[None], table])
        prior = FixedTree(population.shape.layout, population.shape.alpha(hyper))
        # The masses sum to 1, so a term that every cell shares stands for the wide component.
        return Model(prior, table + rows.wide[None], weights, self.unit_rows)


def constrain(population: LocationScale, position: Array) -> Constrained:
    """The shape's, with the other hyperparameters and their priors too."""
    own, rest, log_chances = population.split(position)
    found = population.shape.constrain(own)
    hyper, log_prior = population.dependence.constrain(rest)
    if population.steps is not None:
        log_prior += population.steps.log_density(log_chances)
    hyper = jnp.concatenate([found.hyper, hyper, log_chances])
    return found._replace(hyper=hyper, log_prior=found.log_prior + log_prior)


@program
@partial(jax.vmap, in_axes=(None, 0))
def draws_at(population: FixedTree | LocationScale, position: Array) -> Draw:
    """Apart from the sampler, which then compiles and steps faster."""
    if isinstance(population, FixedTree):
        return Draw(population.layout.masses(position), position[:0])
    found = constrain(population, position)
    return Draw(found.masses, found.hyper)
