"""Each way to sample, against exact answers."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, HMCGibbs, Predictive, Trace_ELBO, log_likelihood
from numpyro.infer.autoguide import AutoNormal
from scipy import special, stats

import ptjax
from ptjax.numpyro import (
    BlockedGibbs,
    SummedOut,
    conjugate_step,
    evidence_factor,
    polya_tree,
    sample_effects,
    to_fit,
)
from ptjax.sampling.diagnostics import diagnose

DEFECTS = np.array([0, 1, 0, 0, 5, 0])
LOTS = ptjax.BinomialData(DEFECTS, 5)
# Lavine's Example 2 at depth 2: lots with 0, 1 and 5 defects, and a new lot.
MEANS, SDS = [0.126886, 0.238595, 0.835330, 0.353391], [0.107606, 0.138865, 0.153543]
TREE = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=2)
POINTS = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.22, 0.3, 0.9], np.float32)


@pytest.fixture(autouse=True, scope="module")
def numpyros_broadcasting():
    with jax.numpy_rank_promotion("allow"):
        yield


def summed_out():
    population = polya_tree("P", TREE)
    with numpyro.plate("lots", 6):
        numpyro.sample("defects", SummedOut(population, LOTS), obs=DEFECTS)


def latent_effects():
    population = polya_tree("Q", TREE)
    with numpyro.plate("latent lots", 6):
        rate = sample_effects("rate", population)
        numpyro.sample("seen", dist.Binomial(5, rate), obs=DEFECTS)


def run(kernel, num_samples, start=None, **options):
    mcmc = MCMC(kernel, num_warmup=300, num_samples=num_samples, progress_bar=False, **options)
    mcmc.run(jax.random.key(0), init_params=start)
    return mcmc


def run_compiled(kernel, num_samples, **shapes):
    """As one program that starts from zeros, which spares most of NumPyro's start-up."""
    start = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    return jax.device_get(jax.jit(lambda: run(kernel, num_samples, start).get_samples())())


def assert_mean(draws, exact):
    """Within 4 Monte Carlo standard errors, which must be small."""
    error = draws.std() / np.sqrt(diagnose({"x": np.atleast_2d(draws)}).min_ess)
    assert abs(draws.mean() - exact) < 4 * error < 0.1 * draws.std()


def assert_example_2(masses):
    edges = np.linspace(0, 1, 5)
    for defects, mean in zip((0, 1, 5), MEANS, strict=False):
        a, b = defects + 1, 6 - defects
        likelihood, moment = (np.diff(special.betainc(a + k, b, edges)) for k in (0, 1))
        assert_mean(a / 7 * (masses @ moment) / (masses @ likelihood), mean)
    assert_mean(masses @ (edges[1:] - 1 / 8), MEANS[3])


def exact_log_concentration():
    """E[log c | POINTS] under a standard normal prior on it."""
    grid = np.linspace(-7, 7, 701)
    c, weights = np.exp(grid), stats.norm.pdf(grid)
    for alpha, left, right in ((c, 7, 1), (4 * c, 6, 1), (4 * c, 0, 1)):
        weights *= np.exp(
            special.betaln(alpha + left, alpha + right) - special.betaln(alpha, alpha)
        )
    return grid @ weights / weights.sum()


@pytest.fixture(scope="module")
def nuts_draws():
    def independent_models():
        summed_out()
        latent_effects()
        c = jnp.exp(numpyro.sample("log_c", dist.Normal()))
        evidence_factor("points", TREE.with_alpha(c * TREE.alpha), POINTS)

    return run_compiled(NUTS(independent_models), 6000, P=3, Q=3, rate_score=6, log_c=())


@pytest.fixture(scope="module")
def gibbs():
    return run(BlockedGibbs(summed_out), 2000, num_chains=2, chain_method="vectorized")


@pytest.mark.slow
def test_example_2_by_nuts_on_the_summed_out_form(nuts_draws):
    assert_example_2(nuts_draws["P_masses"])


@pytest.mark.slow
def test_example_2_by_latent_effects(nuts_draws):
    assert_example_2(nuts_draws["Q_masses"])
    for rate, mean, sd in zip(nuts_draws["rate"].T[[0, 1, 4]], MEANS, SDS, strict=False):
        assert_mean(rate, mean)
        assert_mean((rate - mean) ** 2, sd**2)


@pytest.mark.slow
def test_the_evidence_gives_the_concentrations_posterior(nuts_draws):
    assert_mean(nuts_draws["log_c"], exact_log_concentration())


@pytest.mark.slow
def test_example_2_by_the_kernel(gibbs):
    masses = np.asarray(gibbs.get_samples(group_by_chain=True)["P_masses"])
    assert not np.allclose(masses[0], masses[1])
    assert_example_2(masses)
    fit = to_fit(masses, TREE, LOTS)
    assert fit.diagnostics.converged
    np.testing.assert_allclose(fit.summary()["sd"][[0, 1, 4]], SDS, atol=0.003)


@pytest.mark.slow
def test_the_other_chain_methods_agree():
    script = """
import jax, numpy as np, numpyro, numpyro.distributions as dist, ptjax
from ptjax.numpyro import BlockedGibbs, polya_tree

def model():
    tree = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=1)
    numpyro.sample("x", polya_tree("P", tree), obs=np.array([0.1, 0.2]))

for method in ("parallel", "sequential", jax.vmap):
    options = dict(num_chains=2, chain_method=method, progress_bar=False)
    mcmc = numpyro.infer.MCMC(BlockedGibbs(model), num_warmup=2, num_samples=2, **options)
    mcmc.run(jax.random.key(0))
    assert mcmc.chain_method == method
    print(*np.ravel(mcmc.get_samples(group_by_chain=True)["P"]))
"""
    # Parallel chains need a second device, which only a new process can have.
    flags = {"JAX_NUM_CPU_DEVICES": "2", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | flags, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    draws = np.loadtxt(result.stdout.splitlines())
    assert len(set(draws[0])) == 4
    np.testing.assert_allclose(draws[1:], [draws[0]] * 2, atol=1e-5)


@pytest.mark.slow
def test_the_conjugate_step_with_a_latent_concentration():
    def model():
        c = jnp.exp(numpyro.sample("log_c", dist.Normal()))
        population = polya_tree("P", TREE, concentration=c, num_points=8)
        with numpyro.plate("points", 9), handlers.mask(mask=np.arange(9) < 8):
            numpyro.sample("x", population, obs=np.append(POINTS, np.float32(0.6)))

    draws = run_compiled(
        HMCGibbs(NUTS(model), conjugate_step(model, "P"), ["P"]), 10_000, P=3, log_c=()
    )
    assert_mean(draws["log_c"], exact_log_concentration())


@pytest.mark.slow
def test_the_conjugate_step_pools_mirrored_points():
    def model():
        numpyro.sample("x", polya_tree("P", TREE, symmetric=True), obs=POINTS)

    def outer_share(key):
        splits = conjugate_step(handlers.scope(model, "s"), "s/P")(key, {"s/P": jnp.zeros(1)}, {})
        return (
            2
            * handlers.substitute(polya_tree, {"P": splits["s/P"]})(
                "P", TREE, symmetric=True
            ).masses[3]
        )

    draws = jax.jit(jax.vmap(outer_share))(jax.random.split(jax.random.key(0), 2000))
    assert stats.kstest(draws, stats.beta(4 + 7, 4 + 1).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_svi_with_an_optax_optimiser_approaches_the_evidence():
    guide = AutoNormal(summed_out)
    svi = SVI(summed_out, guide, optax.adam(0.01), Trace_ELBO(8))
    losses = jax.jit(lambda key: svi.run(key, 1500, progress_bar=False).losses)(jax.random.key(0))
    # The loss is minus the log evidence, plus the guide's divergence from the posterior.
    assert 0 < np.mean(losses[500:]) - 10.112892 < 0.1


@pytest.mark.slow
def test_predictive_and_log_likelihood(gibbs):
    draws = gibbs.get_samples()
    masses, edges = np.asarray(draws["P_masses"]), np.linspace(0, 1, 5)
    pmf = masses @ np.diff([special.betainc(k + 1, 6 - k, edges) for k in range(6)]).T * 4 / 6
    found = jax.jit(lambda: log_likelihood(summed_out, draws, parallel=True))()["defects"]
    np.testing.assert_allclose(found, np.log(pmf[:, DEFECTS]), atol=1e-5)

    predictive = Predictive(handlers.uncondition(summed_out), draws, parallel=True)
    new = np.asarray(jax.jit(predictive)(jax.random.key(1))["defects"], int)
    assert new.shape == (4000, 6)
    assert stats.chisquare(np.bincount(new[:, 0]), pmf.sum(axis=0), sum_check=False).pvalue > 1e-3


@pytest.mark.slow
def test_arviz_reads_a_run(gibbs):
    arviz = pytest.importorskip("arviz")
    found = arviz.from_numpyro(gibbs, log_likelihood=True)
    assert found.posterior["P_masses"].shape == (2, 2000, 4)
    assert found.log_likelihood["defects"].shape == (2, 2000, 6)
    assert float(arviz.rhat(found)["P"].max()) < 1.01


@pytest.mark.slow
def test_a_plate_gives_each_member_a_population_of_its_own():
    def model():
        with numpyro.plate("sites", 2, dim=-2):
            population = polya_tree("P", TREE)
            with numpyro.plate("units", 2000):
                return population.cdf(0.25), sample_effects("effect", population)

    below, effects = jax.jit(handlers.seed(model, 0))()
    assert (below.shape, effects.shape) == ((2, 1), (2, 2000))
    assert abs(below[0] - below[1]) > 0.02
    np.testing.assert_allclose(np.mean(np.asarray(effects) < 0.25, axis=1), below[:, 0], atol=0.04)
