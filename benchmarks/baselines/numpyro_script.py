"""`shrink`'s default model for normal estimates, written out in NumPyro from the manual.

As a script it analyses a CSV file with the columns x and se, with no use of ptjax. It then
has one part, anchored on the moments of the estimates, and no dependence on precision.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

from benchmarks.baselines.splits import non_centred_splits

EDGES = np.linspace(-4, 4, 17)
KERNEL_SD = 0.7 * 0.5
SCORES = (EDGES[1:] + EDGES[:-1]) / 2 * np.sqrt(1 - KERNEL_SD**2 - 0.5**2 / 12)
BASE = np.diff(stats.norm.cdf([-np.inf, *EDGES[1:-1], np.inf]))


def part(name, c, anchor, width, room):
    """The masses, means and sds of one part's 16 kernels."""
    location = anchor + 1.5 * width * numpyro.sample(f"{name} location", dist.Normal())
    scale = 2 * width * numpyro.sample(f"{name} scale", dist.HalfNormal())
    g = 0.2 * numpyro.sample(f"{name} skew", dist.Normal())
    free = 0.15 * jax.nn.softplus(2 * numpyro.sample(f"{name} tail", dist.Normal()) - 2)
    h = 1 / (1 / free + 7 / jnp.log1p(room / (4 * scale)))

    def value(z):
        return -jnp.expm1(-g * z) / g * jnp.exp(h * (z**2 / 2 - 1)) + g / 2

    masses = jnp.ones(1)
    for level in range(1, 5):
        pairs = BASE.reshape(-1, 2, 16 >> level).sum(axis=-1)
        alpha = 2 * c * level * pairs / pairs.sum(axis=1, keepdims=True)
        left = non_centred_splits(f"{name} level {level}", *alpha.T)
        masses = jnp.column_stack([masses * left, masses * (1 - left)]).ravel()
    values, slopes = jax.jvp(value, (jnp.asarray(SCORES),), (jnp.ones(16),))
    return masses, location + scale * values, scale * KERNEL_SD * slopes


def model(estimates, errors, weights, anchors, widths, unit):
    """Each unit's posterior mean and variance given the parameters are recorded too."""
    c = numpyro.sample("concentration", dist.LogNormal(2.5, 0.5))
    parts = [part(k, c, anchors[k], widths[k], 1e4 * unit) for k in range(len(anchors))]
    masses, means, sds = (jnp.stack(x) for x in zip(*parts, strict=True))
    if len(anchors) > 1:
        masses *= numpyro.sample("shares", dist.Dirichlet(jnp.ones(len(anchors))))[:, None]
    masses, means, sds = (x.reshape(-1, 1) for x in (masses, means, sds))
    variances, gaps = sds**2 + errors[None] ** 2, estimates[None] - means
    joint = masses * jnp.exp(-(gaps**2) / (2 * variances)) / jnp.sqrt(variances)
    numpyro.factor("data", weights @ jnp.log(joint.sum(axis=0)))

    given, chances = means + sds**2 / variances * gaps, joint / joint.sum(axis=0, keepdims=True)
    numpyro.deterministic("mean", jnp.sum(chances * given, axis=0))
    squares = given**2 + sds**2 * errors[None] ** 2 / variances
    numpyro.deterministic("square", jnp.sum(chances * squares, axis=0))
    numpyro.deterministic("kernels", jnp.hstack([masses, means, sds]))


def prior_of(fit):
    """The last three arguments of `model`, as the pilot of a ptjax fit chose them."""
    frame, shape = fit.prior.frame, fit.prior.shape
    return frame.origin + frame.unit * shape.anchors, frame.unit * shape.widths, frame.unit


def main(path):
    import pandas as pd

    numpyro.set_host_device_count(4)
    table = pd.read_csv(path)
    y, se = table["x"].to_numpy(), table["se"].to_numpy()
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=500, num_samples=500, num_chains=4, progress_bar=False
    )
    mcmc.run(jax.random.key(0), y, se, np.ones(len(y)), y.mean()[None], y.std()[None], y.std())
    table["mean"] = mcmc.get_samples()["mean"].mean(axis=0)
    table.to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(sys.argv[1])
