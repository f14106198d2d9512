"""Geweke's test: simulating data and then stepping the sampler must leave the prior unchanged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from ptjax.empirical_bayes import collapsed, gibbs, targets
from ptjax.empirical_bayes.model import Model, State
from ptjax.populations.cells import FixedTree
from ptjax.sampling import hmc
from ptjax.sampling.adaptation import transition
from ptjax.tree.layout import Balanced, WithAtom

CHAINS, UNITS, ROUNDS = 16_000, 12, 12
ALPHAS = jnp.array([[1.0, 2.0], [0.3, 0.5], [4.0, 4.0]])
FIXED = FixedTree(Balanced(2), ALPHAS)
WITH_ATOM = FixedTree(WithAtom(Balanced(2)), jnp.vstack([jnp.array([3.0, 2.0]), ALPHAS + 0.5]))


def draw_prior(rng, prior):
    gammas = stats.loggamma.rvs(np.tile(prior.alphas, (CHAINS, 1, 1)), random_state=rng)
    return State(jnp.asarray(gammas[..., 0] - gammas[..., 1]))


def smallest_p_value(prior, move):
    """`move(key, state, cells, model)` takes a step, given the units' true cells."""
    rng, num_cells = np.random.default_rng(0), prior.layout.num_cells
    likelihood = stats.binom.pmf(np.arange(5), 4, np.linspace(0.1, 0.9, num_cells)[:, None])
    masses = jax.jit(prior.layout.masses)

    def choose(probabilities):
        running = probabilities.cumsum(axis=-1)[..., :-1]
        return (running < rng.random((CHAINS, UNITS, 1))).sum(axis=-1)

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
        shares = special.expit(np.asarray(state.logits, float))
        within_prior = stats.beta.cdf(shares, *np.asarray(prior.alphas, float).T)
        return np.column_stack([state.logits, within_prior, np.abs(within_prior - 0.5), fit])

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


def hamiltonian(*, sweep):
    def move(key, state, cells, model):
        target = targets.TreeTarget(model if sweep else model._replace(unit_rows=None))
        tuning = hmc.Tuning(jnp.eye(4) + 0.2 * jnp.tri(4), 4, 0.0)
        start = hmc.State(state.logits, jnp.array(0.5))
        return State(transition(key, start, (target, tuning))[0].position)

    return move


@pytest.mark.parametrize(
    ("prior", "move"), [(FIXED, blocked), (WITH_ATOM, one_at_a_time)], ids=["blocked", "collapsed"]
)
def test_gibbs_samplers_pass(prior, move):
    assert smallest_p_value(prior, move) > 0.01


@pytest.mark.parametrize("sweep", [False, True], ids=["hmc", "with a sweep"])
def test_hamiltonian_samplers_pass_with_an_atom(sweep):
    assert smallest_p_value(WITH_ATOM, hamiltonian(sweep=sweep)) > 0.01


def test_gibbs_fails_if_it_overcounts(monkeypatch):
    right = gibbs.branch_counts
    monkeypatch.setattr(gibbs, "branch_counts", lambda model, counts: 1.3 * right(model, counts))
    assert smallest_p_value(FIXED, blocked) < 1e-4


def test_hmc_fails_if_it_tempers_the_prior(monkeypatch):
    right = targets.log_logit_density
    monkeypatch.setattr(targets, "log_logit_density", lambda *x: 0.9 * right(*x))
    assert smallest_p_value(WITH_ATOM, hamiltonian(sweep=False)) < 1e-4
