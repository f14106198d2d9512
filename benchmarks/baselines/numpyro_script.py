"""`shrink`'s default model in NumPyro: Beta splits, leaves summed out, repeated rows merged.

As a script, it analyses a CSV file of binomial counts y and n, with no use of ptjax.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from benchmarks.baselines.textbook_gibbs import leaf_masses


def model(midpoints, widths, remoteness, fade, least_scale, leeway, logit, likelihood, weights):
    c = jnp.exp(numpyro.sample("log_c", dist.Normal(-1, 2)))
    free_scale = numpyro.sample("free_scale", dist.Weibull(0.5 * 2**0.5, 2))
    location = numpyro.sample("location", dist.Normal(0, jnp.hypot(free_scale, leeway)))
    wide = jax.nn.sigmoid(logit + numpyro.sample("wide_shift", dist.Normal(0, 2)))

    def student_t(variance):
        scale = jnp.sqrt(variance + widths**2 / 4)
        masses = widths * jnp.exp(dist.StudentT(8, location, scale).log_prob(midpoints))
        return masses / masses.sum()

    variance = free_scale**2 + least_scale**2
    base = (1 - wide) * student_t(variance) + wide * student_t(variance + 1.2**2)
    base, levels = 0.995 * base + 0.005 / base.size, []
    while base.size > 1:
        pairs, level = base.reshape(-1, 2), base.size.bit_length() - 1
        base = pairs.sum(axis=1)
        levels.append((4 + 2 * c * level**2) * pairs / base[:, None] + 0.125)
    alpha = (1 - remoteness[:, None] * fade**2 / (fade**2 + c**2)) * jnp.concatenate(
        levels[::-1]
    ) + 0.125
    splits = numpyro.sample("splits", dist.Beta(alpha[:, 0], alpha[:, 1]))
    numpyro.factor("data", weights @ jnp.log(likelihood @ leaf_masses(splits)))


def main(path):
    import pandas as pd
    from scipy import special

    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    table = pd.read_csv(path)
    rows, which, weights = np.unique(
        table[["y", "n"]], axis=0, return_inverse=True, return_counts=True
    )
    logits = np.log((table["y"] + 0.5) / (table["n"] - table["y"] + 0.5))
    standard = np.sinh(np.linspace(-2.5, 2.5, 129))
    edges = special.expit(logits.median() + logits.std() * standard)
    a, b = rows[:, :1] + 1, rows[:, 1:] - rows[:, :1] + 1
    likelihood = np.diff(special.betainc(a, b, edges)) / np.diff(edges)
    first_moment = a / (a + b) * np.diff(special.betainc(a + 1, b, edges)) / np.diff(edges)

    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=500, num_samples=500, num_chains=4, progress_bar=False
    )
    midpoints = (standard[1:] + standard[:-1]) / 2
    remote = 1 - 1 / (1 + (midpoints / 1.5) ** 8)
    remoteness = np.concatenate([remote.reshape(2**m, -1).mean(axis=1) for m in range(7)])
    chance = 2 / np.sqrt(len(table))
    settings = 0.015, 0.0, 0.25 + 1.75 * chance, -3.25 - 5 * chance
    mcmc.run(
        jax.random.key(0), midpoints, np.diff(standard), remoteness, *settings, likelihood, weights
    )
    masses = np.asarray(jax.vmap(leaf_masses)(mcmc.get_samples()["splits"]))
    table["mean"] = ((first_moment @ masses.T) / (likelihood @ masses.T)).mean(axis=1)[which]
    table.to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(sys.argv[1])
