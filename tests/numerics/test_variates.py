import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from ptjax.numerics.streams import threefry, uniform_pair
from ptjax.numerics.variates import beta_logits, choose_cells, log_gamma, try_beta_logits

KEY = jax.random.key(7)


def test_the_hash_is_jaxs_threefry():
    counter = jnp.arange(10, dtype=jnp.uint32) * 123_456_789
    ours = jnp.concatenate(threefry(KEY, counter[:5], counter[5:]))
    np.testing.assert_array_equal(ours, threefry_2x32(jax.random.key_data(KEY), counter))


def test_streams_are_uniform_and_uncorrelated():
    draws = np.array([uniform_pair(KEY, s, (50_000,), jnp.float32) for s in (0, 1)]).reshape(4, -1)
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 4 / np.sqrt(50_000)


@pytest.mark.parametrize("shape", [0.001, 0.3, 1.0, 2.5, 40.0, 1e5])
def test_gamma_draws_follow_the_gamma_distribution(shape, precision):
    draws = jax.jit(log_gamma)(KEY, 0, jnp.full(200_000, shape, float))
    assert stats.kstest(np.asarray(draws, float), stats.loggamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize("draw", [beta_logits, try_beta_logits])
def test_beta_draws_follow_the_beta_distribution(draw):
    logits = np.asarray(jax.jit(draw)(KEY, jnp.tile(jnp.array([0.4, 3.0]), (200_000, 1))), float)
    kept = logits[~np.isnan(logits)]
    assert kept.size > (0.9 * logits.size if draw is try_beta_logits else logits.size - 1)
    assert stats.kstest(special.expit(kept), stats.beta(0.4, 3).cdf).pvalue > 1e-3


def test_an_impossible_shape_gives_nan_and_does_not_loop():
    assert np.isnan(log_gamma(KEY, 0, jnp.array([np.nan, -1, -0.5]))).all()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("num_cells", [2, 13, 33])
def test_cells_are_chosen_in_proportion(num_cells, shared):
    rng = np.random.default_rng(0)
    likelihood, masses = rng.uniform(0.2, 1, (num_cells, 2)), rng.uniform(0.2, 1, num_cells)
    likelihood[:, 0] = 0
    rows = jnp.arange(100_001).clip(max=1)
    arguments = (likelihood, masses, rows) if shared else (likelihood[:, rows], masses)
    cells = jax.jit(choose_cells)(KEY, 0, *arguments)
    assert cells[0] == -1
    weights = likelihood[:, 1] * masses
    assert stats.chisquare(np.bincount(cells[1:]), 1e5 * weights / weights.sum()).pvalue > 1e-3
