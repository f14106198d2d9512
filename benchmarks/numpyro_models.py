"""The manual's three models: with ptjax, with a normal, and with non-centred splits by hand.

Each takes its version ("ptjax", "normal" or "by hand") and then its data. The first and last
versions are the same model, and both record the cell masses as `P_masses`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr, ndtri
from numpyro.infer import MCMC, NUTS
from scipy import special

import ptjax
from benchmarks.baselines.splits import non_centred_splits
from benchmarks.baselines.textbook_gibbs import leaf_masses
from ptjax.numpyro import GridMixture, polya_tree, sample_effects, shifted

DEPTH = 5
CELLS = 2**DEPTH
TREE = ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=DEPTH)
LEVELS = np.repeat(np.arange(1, DEPTH + 1), 2 ** np.arange(DEPTH))
MIDDLES = (np.arange(CELLS) + 0.5) / CELLS
ARMS = np.array([0.0, 1.0])
PATIENTS = 10


def studies(seed=0, size=25):
    rng = np.random.default_rng(seed)
    dose, errors = rng.normal(size=size), rng.uniform(0.15, 0.35, size)
    effects = 0.2 + 0.15 * dose + 0.25 * (rng.exponential(size=size) - np.log(2))
    return dose, errors, rng.normal(effects, errors)


def clinics(seed=0, size=100):
    rng = np.random.default_rng(seed)
    intercepts = rng.normal(rng.choice([-1.5, 1.5], size), 0.3)
    return (rng.binomial(PATIENTS, special.expit(intercepts[:, None] + 0.8 * ARMS)),)


def skewed(seed=0, size=200):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    return x, 1 + 2 * x + rng.gamma(2, size=size) - special.gammaincinv(2, 0.5)


def concentration():
    return numpyro.sample("c", dist.Gamma(3, 1))


def masses_by_hand(fix_median):
    alpha = concentration() * LEVELS[int(fix_median) :] ** 2
    splits = non_centred_splits("splits", alpha, alpha)
    return leaf_masses(jnp.append(0.5, splits) if fix_median else splits)


def heights_by_hand():
    """The heights of the interpolated density, with the halves weighted to keep its median at 0."""
    masses = masses_by_hand(fix_median=True)
    left, right = masses[CELLS // 2 - 1] / 4, masses[CELLS // 2] / 4
    gain = (left - right) / (1 - left - right)
    masses *= 1 + gain * np.repeat([1, -1], CELLS // 2)
    return CELLS * numpyro.deterministic("P_masses", masses)


def icdf_by_hand(heights, u):
    knots = np.concatenate([[0], MIDDLES, [1]])
    heights = jnp.concatenate([heights[:1], heights, heights[-1:]])
    below = jnp.append(0, jnp.cumsum((heights[1:] + heights[:-1]) / 2 * np.diff(knots)))
    piece = jnp.clip(jnp.searchsorted(below, u, method="compare_all") - 1, 0, CELLS)
    start, slope = heights[piece], (jnp.diff(heights) / np.diff(knots))[piece]
    rest = u - below[piece]
    step = 2 * rest / (start + jnp.sqrt(jnp.maximum(start**2 + 2 * slope * rest, 1e-30)))
    return ndtri(jnp.clip(jnp.asarray(knots)[piece] + step, 1e-7, 1 - 1e-7))


def meta_analysis(version, dose, errors, estimates):
    intercept = numpyro.sample("intercept", dist.Normal(0, 1))
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    scale = numpyro.sample("scale", dist.HalfNormal(0.5))
    if version == "ptjax":
        population = polya_tree(
            "P", TREE, concentration=concentration(), smooth=True, fix_median=True
        )
    elif version == "by hand":
        heights = heights_by_hand()
    with numpyro.plate("studies", len(estimates)):
        if version == "ptjax":
            effect = sample_effects("effect", population)
        else:
            effect = numpyro.sample("score", dist.Normal())
            if version == "by hand":
                effect = icdf_by_hand(heights, ndtr(effect))
        mean = intercept + slope * dose + scale * effect
        numpyro.sample("estimates", dist.Normal(mean, errors), obs=estimates)


def mixed_model(version, cured):
    slope = numpyro.sample("slope", dist.Normal(0, 1))

    def outcomes(effect):
        logits = 2 * effect + slope * ARMS
        return dist.Binomial(PATIENTS, logits=logits).to_event(1)

    if version == "ptjax":
        clinic = GridMixture(polya_tree("P", TREE, concentration=concentration()), outcomes)
        with numpyro.plate("clinics", len(cured)):
            numpyro.sample("cured", clinic, obs=cured)
        return
    if version == "by hand":
        masses = numpyro.deterministic("P_masses", masses_by_hand(fix_median=False))
        points, log_weights = special.ndtri(MIDDLES), jnp.log(masses)
    else:
        intercept = numpyro.sample("intercept", dist.Normal(0, 1))
        scale = numpyro.sample("scale", dist.HalfNormal(1))
        nodes = np.linspace(-4, 4, 49)
        points, log_weights = intercept + scale * nodes, special.log_softmax(-(nodes**2) / 2)
    joint = outcomes(points[:, None, None]).log_prob(cured) + log_weights[:, None]
    with numpyro.plate("clinics", len(cured)):
        numpyro.factor("cured", jax.nn.logsumexp(joint, axis=0))


def regression(version, x, y):
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    scale = numpyro.sample("scale", dist.LogNormal(0, 0.5))
    mean = intercept + slope * x
    if version == "by hand":
        z = (y - mean) / scale
        position = jnp.clip(ndtr(z) * CELLS - 0.5, 0, CELLS - 1)
        cell, heights = jnp.minimum(position.astype(int), CELLS - 2), heights_by_hand()
        height = heights[cell] + (position - cell) * jnp.diff(heights)[cell]
        numpyro.factor("y", jnp.log(height) + dist.Normal(mean, scale).log_prob(y))
    elif version == "ptjax":
        options = {"smooth": True, "fix_median": True, "residuals": (y - mean) / scale}
        errors = polya_tree("P", TREE, concentration=concentration(), **options)
        numpyro.sample("y", shifted(errors, mean, scale), obs=y)
    else:
        numpyro.sample("y", dist.Normal(mean, scale), obs=y)


MODELS = {
    "meta-analysis": (meta_analysis, studies()),
    "mixed model": (mixed_model, clinics()),
    "regression": (regression, skewed()),
}


def compile_nuts(model, args, num_samples, num_warmup=500):
    """A function that runs chains of default NUTS in turn. Warm-up is compiled in too."""

    def chain(key):
        mcmc = MCMC(NUTS(model), num_warmup=num_warmup, num_samples=num_samples, progress_bar=False)
        mcmc.run(key, *args, extra_fields=("num_steps",))
        return mcmc.get_samples(), mcmc.get_extra_fields()

    compiled = jax.jit(chain).lower(jax.random.key(0)).compile()

    def run(num_chains):
        chains = [compiled(jax.random.key(seed)) for seed in range(num_chains)]
        return jax.tree.map(lambda *each: np.stack(each), *chains)

    return run


def quantities(draws):
    """The scalar parameters, and the population's CDF at every edge between cells."""
    named = {name: draws[name] for name in ("intercept", "slope", "scale", "c") if name in draws}
    cdf = np.cumsum(draws["P_masses"], axis=-1)
    return named | {f"cdf {cell}": cdf[..., cell] for cell in range(CELLS - 1)}
