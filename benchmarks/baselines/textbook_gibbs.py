"""Blocked Gibbs from JAX's own samplers."""

import jax
import jax.numpy as jnp


def leaf_masses(splits):
    masses = jnp.ones(1)
    while masses.size <= splits.size:
        level = splits[masses.size - 1 : 2 * masses.size - 1]
        masses = (masses[:, None] * jnp.stack([level, 1 - level], axis=1)).ravel()
    return masses


def chain(key, log_likelihood, alpha, num_sweeps):
    """The last cell masses, from a log likelihood (units, cells) and alphas (splits, 2)."""

    def sweep(splits, key):
        for_units, for_splits = jax.random.split(key)
        cells = jax.random.categorical(for_units, log_likelihood + jnp.log(leaf_masses(splits)))
        counts, levels = jnp.bincount(cells, length=splits.size + 1), []
        while counts.size > 1:
            levels.append(counts.reshape(-1, 2))
            counts = levels[-1].sum(axis=1)
        posterior = alpha + jnp.concatenate(levels[::-1])
        return jax.random.beta(for_splits, posterior[:, 0], posterior[:, 1]), None

    start = jnp.full(len(alpha), 0.5)
    return leaf_masses(jax.lax.scan(sweep, start, jax.random.split(key, num_sweeps))[0])
