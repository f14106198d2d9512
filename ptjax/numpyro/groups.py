"""Evaluates a likelihood that was written for one scalar effect at an effect for each group."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution

Likelihood = Callable[[Array], Distribution]
_GROUPS_AT_ONCE, _MOST_TRAILING_AXES = 16, 3


def each_at_its_own(
    likelihood: Likelihood,
    one: Distribution,
    groups: tuple[int, ...],
    evaluate: Callable[[Distribution], Array],
) -> Callable[[Array], Array]:
    """A function from effects (groups,) to `evaluate(likelihood(effect))`, for each group's own.

    `one` is the likelihood of any single effect, and `evaluate` returns (*groups, ...). One that
    broadcasts takes all the effects at once. Any other costs groups² evaluations.
    """
    size, trailing = math.prod(groups), _trailing_axes(likelihood, one, groups)

    def flat(effect: Array) -> Array:
        found = evaluate(likelihood(effect))
        return found.reshape(size, *found.shape[len(groups) :])

    if trailing is not None:
        return lambda effects: flat(effects.reshape(groups + (1,) * trailing))
    own = jax.checkpoint(lambda pair: flat(pair[0])[pair[1]])
    return lambda effects: jax.lax.map(own, (effects, jnp.arange(size)), batch_size=_GROUPS_AT_ONCE)


def _trailing_axes(
    likelihood: Likelihood, one: Distribution, groups: tuple[int, ...]
) -> int | None:
    """How many axes of length 1 line an array of effects up with the groups, if any number does."""
    # An extra axis, whose length nothing else has, shows where the effects' axes end up.
    probe = (10_007 + math.prod(groups), *groups)
    for count in range(_MOST_TRAILING_AXES + 1):
        shapes: list[tuple] = []
        effects = jax.ShapeDtypeStruct(probe + (1,) * count, jnp.result_type(float))
        try:
            jax.eval_shape(lambda x, shapes=shapes: shapes.append(_shapes(likelihood(x))), effects)
        except (TypeError, ValueError, IndexError, AssertionError):
            continue
        if shapes == [(probe, one.event_shape)]:
            return count
    return None


def _shapes(outcomes: Distribution) -> tuple:
    return outcomes.batch_shape, outcomes.event_shape
