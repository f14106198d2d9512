"""`shrink` as one pure function, for simulation studies that map it over data sets."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ptjax.checks import InputError, interval_probabilities
from ptjax.empirical_bayes import gibbs, hmc, warmup
from ptjax.empirical_bayes.default_prior import choose_depth, default_prior, survey
from ptjax.empirical_bayes.families import Columns, Family
from ptjax.empirical_bayes.model import Model, State, central_state, weight_dtype
from ptjax.empirical_bayes.monitoring import cdf_at_levels
from ptjax.empirical_bayes.quadrature import cell_likelihoods
from ptjax.empirical_bayes.samplers import choose_sampler
from ptjax.empirical_bayes.setup import Choice
from ptjax.empirical_bayes.unit_posterior import own_weights, summarise
from ptjax.numerics.streams import subkey
from ptjax.sampling.diagnostics import split_r_hat_and_ess


class Estimates(NamedTuple):
    """Each unit's posterior summary, and how well the chains mixed.

    Attributes:
        null_probability: The local false discovery rate; 0 without a null value.
        max_r_hat, min_ess: Over the quantities that `shrink` monitors, but not rank-normalised.
        wanted_depth: The depth that `shrink` would choose for these data.
    """

    mean: Float[Array, " units"]
    sd: Float[Array, " units"]
    lower: Float[Array, " units"]
    upper: Float[Array, " units"]
    null_probability: Float[Array, " units"]
    max_r_hat: Float[Array, ""]
    min_ess: Float[Array, ""]
    wanted_depth: Int[Array, ""]


def shrink_kernel(
    key: Array,
    family: Family,
    columns: Columns,
    choice: Choice | None = None,
    *,
    null: float | None = None,
    depth: int = 7,
    level: float = 0.9,
    num_chains: int = 4,
    num_warmup: int = warmup.DEFAULT_STEPS,
    num_samples: int = 250,
) -> Estimates:
    """The prior, sampler and summaries of `shrink`, for a fixed number of steps.

    Call it under ``jax.enable_x64(True)``: it integrates in float64 and samples in float32. Only
    `key` and `columns`, each (units,), may be traced. No row is merged or compressed, so a step
    costs units × cells.

    Args:
        choice: A tree and its null value, from `setup.choose_tree`; or None for the default
            prior, with this `null` and `depth`.

    >>> from ptjax.empirical_bayes.families import Normal
    >>> def fit(key, estimates):
    ...     return shrink_kernel(key, Normal(), (estimates, jnp.ones(20)))
    >>> with jax.enable_x64(True):
    ...     keys = jax.random.split(jax.random.key(0), 8)
    ...     jax.eval_shape(jax.vmap(fit), keys, jnp.zeros((8, 20))).mean.shape
    (8, 20)
    """
    if not jax.enable_x64.value:
        raise InputError("shrink_kernel integrates in float64: call it under jax.enable_x64(True)")
    columns = tuple(jnp.asarray(x, float) for x in columns)
    num_units = len(columns[0])
    weights = jnp.isfinite(family.approximate(columns)[1]).astype(float)
    if choice is None:
        found = survey(family, columns, weights)
        atom = None if null is None else jnp.asarray(null, float)
        prior, cells = default_prior(found, family.support, depth, atom)
        wanted_depth = choose_depth(found)
    elif null is not None:
        raise InputError("null belongs to the choice of tree: give it to choose_tree")
    else:
        prior, cells, _ = choice
        wanted_depth = jnp.asarray(depth)
    method, sweeps = choose_sampler("auto", prior, num_units)

    likelihood = cell_likelihoods(family, cells, columns)[0].astype(jnp.float32)
    model = Model(
        jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), prior),
        likelihood.T,
        weights.astype(weight_dtype(num_units, jnp.float32)),
    )
    run = _run_hmc if method == "hmc" else _run_gibbs
    if method == "hmc" and sweeps:
        model = model._replace(unit_rows=jnp.where(weights > 0, jnp.arange(num_units), -1))
    with jax.default_matmul_precision("highest"):
        draws = run(key, model, num_chains, num_warmup, num_samples)
        masses = prior.layout.masses(draws.logits)
        # A draw may have underflowed to 0 in the only cells that suit some row.
        reweighting = own_weights(likelihood, masses.reshape(-1, cells.num_cells) + 1e-30)
        atoms = int(cells.null is not None)
        monitored = [cdf_at_levels(masses[..., atoms:]), draws.hyper, masses[..., :atoms]]
    r_hat, ess = split_r_hat_and_ess(jnp.concatenate(monitored, axis=-1))

    probabilities = jnp.array(interval_probabilities(level))
    units = summarise(
        family, cells, columns, reweighting.astype(float), probabilities, jnp.empty(0)
    )
    return Estimates(
        units.mean,
        units.sd,
        units.quantiles[:, 0],
        units.quantiles[:, 1],
        atoms * (likelihood * reweighting)[:, 0],
        jnp.nanmax(r_hat),
        jnp.nanmin(ess),
        wanted_depth,
    )


def _run_gibbs(
    key: Array, model: Model, num_chains: int, num_warmup: int, num_samples: int
) -> State:
    def chain(key: Array) -> State:
        def sweep(state: State, index: Array) -> tuple[State, State]:
            state = gibbs.step(subkey(key, index), state, model)[0]
            return state, state

        steps = jnp.arange(num_warmup + num_samples)
        visited = lax.scan(sweep, gibbs.init(subkey(key, -1), model), steps)[1]
        return jax.tree.map(lambda x: x[num_warmup:], visited)

    return jax.vmap(lambda index: chain(subkey(key, index)))(jnp.arange(num_chains))


def _run_hmc(key: Array, model: Model, num_chains: int, num_warmup: int, num_samples: int) -> State:
    """Sampling is one more stage after the warm-up's, so that the step is compiled once."""
    lengths = np.append(warmup.stage_lengths(num_warmup), num_samples)
    adaptations = jnp.append(warmup.ADAPTATION, 0).astype(jnp.float32)

    def stage(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        states, visited, whitening = carry
        pooled = warmup.pool(visited, jnp.array([1, *lengths]).clip(min=1)[index])
        states = states._replace(step_size=warmup.repeat(pooled.step_size, num_chains))
        whitening = lax.cond(
            index < len(lengths) - 1,
            lambda: warmup.whiten_pooled(model, pooled.population),
            lambda: whitening,
        )
        tuning = hmc.Tuning(whitening, adaptations[index])

        def step(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            keys = jax.vmap(subkey, (None, 0))(
                subkey(subkey(key, index), i), jnp.arange(num_chains)
            )
            states = jax.vmap(hmc.step, (0, 0, None, None))(keys, carry[0], model, tuning)[0]
            return states, jax.tree.map(lambda kept, new: kept.at[:, i].set(new), carry[1], states)

        return *lax.fori_loop(0, jnp.array(lengths)[index], step, (states, visited)), whitening

    start = hmc.HMCState(_starting_point(model), jnp.float32(warmup.FIRST_STEP_SIZE))
    shapes = jax.eval_shape(warmup.whiten_at, model, start.population)
    carry = (
        warmup.repeat(start, num_chains),
        warmup.repeat(warmup.repeat(start, lengths.max()), num_chains),
        jax.tree.map(jnp.zeros_like, shapes),
    )
    visited = lax.fori_loop(0, len(lengths), stage, carry)[1]
    return jax.tree.map(lambda x: x[:, :num_samples], visited.population)


def _starting_point(model: Model) -> State:
    if len(model.weights) <= warmup.UNITS_THAT_NEED_A_MODE:
        return central_state(model)
    from ptjax.empirical_bayes.mode import improve_mode

    def improve(_: Array, point: State) -> State:
        return improve_mode(model, warmup.whiten_at(model, point))

    return lax.fori_loop(0, warmup.MODE_ROUNDS, improve, central_state(model))
