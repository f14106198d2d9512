"""Geweke's test: simulating data and then stepping the sampler must leave the prior unchanged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from ptjax.empirical_bayes import collapsed, exchange, gibbs, hmc
from ptjax.empirical_bayes.model import Model, State
from ptjax.empirical_bayes.priors import FixedTree, LearnedTree, WithAtom
from ptjax.empirical_bayes.summed_out import log_posterior, slopes
from ptjax.empirical_bayes.whitening import whiten
from ptjax.tree.layout import Balanced

CHAINS, UNITS, ROUNDS = 16_000, 12, 12
FIXED = FixedTree(Balanced(2), jnp.array([[1.0, 2.0], [0.3, 0.5], [4.0, 4.0]]))
LEEWAY = 0.4
SETTINGS = jnp.array(0.2), jnp.array(0.15), jnp.array(LEEWAY), jnp.array(-1.5)
LEARNED = LearnedTree(
    WithAtom(Balanced(2)),
    jnp.array([-1.5, -0.3, 0.4, 1.2]),
    jnp.array([1.6, 0.8, 0.6, 1.0]),
    jnp.array([0.2, 0.9, 0.0]),
    *SETTINGS,
)


def draw_prior(rng, prior):
    hyper = np.zeros((CHAINS, 0))
    if isinstance(prior, LearnedTree):
        scale = rng.rayleigh(0.5, CHAINS)
        location = rng.normal(0, np.hypot(scale, LEEWAY))
        hyper = np.column_stack(
            [rng.normal(-1, 2, CHAINS), location, np.log(scale), rng.normal(0, 2, CHAINS)]
        )
    alpha = np.asarray(jax.jit(jax.vmap(prior.alpha))(jnp.asarray(hyper)), float)
    gammas = stats.loggamma.rvs(alpha, random_state=rng)
    return State(jnp.asarray(gammas[..., 0] - gammas[..., 1]), jnp.asarray(hyper))


def smallest_p_value(prior, move):
    """`move(key, state, cells, model)` takes a step, given the units' true cells."""
    rng, num_cells = np.random.default_rng(0), prior.layout.num_cells
    likelihood = stats.binom.pmf(np.arange(5), 4, np.linspace(0.1, 0.9, num_cells)[:, None])
    masses = jax.jit(prior.layout.masses)

    def choose(probabilities):
        return (probabilities.cumsum(axis=-1)[..., :-1] < rng.random((CHAINS, UNITS, 1))).sum(
            axis=-1
        )

    def simulate(state):
        cells = choose(np.asarray(masses(state.logits))[:, None])
        return cells, choose(likelihood[cells])

    @jax.jit
    @jax.vmap
    def step(key, state, cells, outcomes):
        weights = jnp.bincount(outcomes, length=5).astype(float)
        return move(key, state, cells, Model(prior, jnp.asarray(likelihood), weights, outcomes))

    def features(state, outcomes):
        marginal = np.asarray(masses(state.logits)) @ likelihood
        fit = np.log(np.take_along_axis(marginal, outcomes, axis=1)).sum(axis=1)
        alpha = np.asarray(jax.jit(jax.vmap(prior.alpha))(state.hyper), float)
        within_prior = stats.beta.cdf(
            special.expit(np.asarray(state.logits, float)), alpha[..., 0], alpha[..., 1]
        )
        return np.column_stack(
            [state.logits, state.hyper, within_prior, np.abs(within_prior - 0.5), fit]
        )

    state = first = draw_prior(rng, prior)
    for keys in jax.random.split(jax.random.key(0), (ROUNDS, CHAINS)):
        cells, outcomes = simulate(state)
        state = step(keys, state, cells, outcomes)
    # A sampler that stood still would pass the rest.
    assert stats.spearmanr(first.logits[:, -1], state.logits[:, -1]).statistic < 0.5
    fresh = draw_prior(rng, prior)
    p_values = stats.ks_2samp(features(state, outcomes), features(fresh, simulate(fresh)[1])).pvalue
    return p_values.min() * p_values.size


def blocked(key, state, cells, model):
    return gibbs.step(key, state, model)[0]


def one_at_a_time(key, state, cells, model):
    return collapsed.step(key, collapsed.CollapsedState(cells, state), model)[0].population


def some_whitening():
    draws = draw_prior(np.random.default_rng(1), LEARNED)
    table = stats.binom.pmf(np.arange(5), 4, np.linspace(0.1, 0.9, 5)[:, None])
    model = Model(LEARNED, jnp.asarray(table), jnp.full(5, UNITS / 5))
    return whiten(model, draws, draws.logits[:16])


def make_hamiltonian(*, sweep):
    whitening = some_whitening()

    def move(key, state, cells, model):
        model = model if sweep else model._replace(unit_rows=None)
        start = hmc.HMCState(state, jnp.array(0.35))
        return hmc.step(key, start, model, hmc.Tuning(whitening, jnp.zeros(())))[0].population

    return move


@pytest.mark.parametrize(
    ("prior", "move"), [(FIXED, blocked), (LEARNED, one_at_a_time)], ids=["blocked", "collapsed"]
)
def test_gibbs_samplers_pass(prior, move):
    assert smallest_p_value(prior, move) > 0.01


@pytest.mark.parametrize("sweep", [False, True], ids=["hmc", "default"])
def test_hamiltonian_samplers_pass_with_hyperparameters_and_an_atom(sweep):
    assert smallest_p_value(LEARNED, make_hamiltonian(sweep=sweep)) > 0.01


@pytest.mark.parametrize("right", [True, False], ids=["as it is", "with a wrong Jacobian"])
def test_exchanges_of_mass_pass_only_if_right(x64, monkeypatch, right):
    monkeypatch.setattr(exchange, "_UNITS_PER_MOVE", UNITS / 48)
    monkeypatch.setattr(exchange, "_GAP_LIMIT", 3)
    if not right:
        monkeypatch.setattr(exchange, "_log_jacobian", lambda x: 0.5 * jnp.log(x).sum())
    edges = jnp.sinh(jnp.linspace(-1.5, 1.5, 9))
    middles, remoteness = (edges[1:] + edges[:-1]) / 2, jnp.linspace(0, 0.5, 7)
    prior = LearnedTree(WithAtom(Balanced(3)), middles, jnp.diff(edges), remoteness, *SETTINGS)

    def move(key, state, cells, model):
        return exchange.step(key, state, model, jnp.zeros(8))

    p_value = smallest_p_value(prior, move)
    assert p_value > 0.01 if right else p_value < 1e-4


def test_gibbs_fails_if_it_overcounts(monkeypatch):
    right = gibbs.branch_counts
    monkeypatch.setattr(gibbs, "branch_counts", lambda model, counts: 1.3 * right(model, counts))
    assert smallest_p_value(FIXED, blocked) < 1e-4


def test_hmc_fails_if_it_forgets_the_hyperprior(monkeypatch):
    right = hmc.log_posterior
    monkeypatch.setattr(
        hmc, "log_posterior", lambda m, s: right(m, s) - m.prior.log_density(s.hyper)
    )
    assert smallest_p_value(LEARNED, make_hamiltonian(sweep=False)) < 1e-4


def test_the_hand_written_gradient_is_the_posteriors():
    rng = np.random.default_rng(0)
    model = Model(LEARNED, jnp.asarray(rng.random((5, 7))), jnp.arange(7.0))
    state = State(jnp.asarray(rng.normal(size=4)), jnp.array([-2.0, 0.3, -1.0, -1.5]))
    alpha, pull_back = jax.vjp(LEARNED.alpha, state.hyper)
    by_logit, by_alpha = jax.jit(slopes)(model, state.logits, alpha)
    exact = jax.jit(jax.grad(log_posterior, 1))(model, state)
    np.testing.assert_allclose(by_logit, exact.logits, atol=1e-4)
    by_hyper = pull_back(by_alpha)[0] + jax.grad(LEARNED.log_density)(state.hyper)
    np.testing.assert_allclose(by_hyper, exact.hyper, atol=1e-3)
