from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptjax.sampling.adaptation import HMCRun, Remainder, delayed_transition, fit_factor
from ptjax.sampling.chains import seed_key
from ptjax.sampling.progress import Progress

ROOT = np.array([[1.0, 0, 0], [30, 0.5, 0], [-0.01, 0.01, 0.002]])


class Normal(NamedTuple):
    """With a cliff where the first coordinate passes `edge`."""

    inverse_root: jax.Array
    edge: float

    def log_density(self, x):
        return jnp.where(x[0] < self.edge, -jnp.sum((self.inverse_root @ x) ** 2) / 2, -jnp.inf)

    def refresh(self, key, x):
        return x


def start(edge):
    target = Normal(np.linalg.inv(ROOT).astype(np.float32), np.float32(edge))
    return HMCRun(seed_key(0), target, np.zeros(3, np.float32), np.full(3, 0.1), 4, Progress(False))


def sample(run):
    run.warm_up(150)
    return run.sample(lambda x: dict(zip("abc", np.moveaxis(x, -1, 0), strict=True)), 1000)


def test_chains_start_apart_and_learn_a_badly_scaled_normal():
    run = start(np.inf)
    assert (np.ptp(run._chains.states.position, axis=0) > 0.05).all()
    draws, diagnostics = sample(run)
    white = np.linalg.solve(ROOT, np.concatenate(draws).T)
    assert diagnostics.converged and diagnostics.divergences == 0
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=4 * (2 / diagnostics.min_ess) ** 0.5)


class Stepped(NamedTuple):
    """A standard normal, times `factor` where the first coordinate is positive."""

    factor: float

    def smooth_log_density(self, x):
        return -x @ x / 2

    def log_remainder(self, x, latent):
        return jnp.log(self.factor) * (x[0] > 0), x[0] > 0

    def refresh(self, key, x, latent, positive):
        return None, positive


@pytest.mark.parametrize("latent", [None, Remainder(np.float32(-np.inf), np.False_)])
def test_delayed_acceptance_brings_in_a_jump(latent):
    zeros = np.zeros(2, np.float32)
    run = HMCRun(
        seed_key(0), Stepped(4.0), zeros, zeros + 1, 4, Progress(False), delayed_transition, latent
    )
    run.warm_up(150)
    draws, diagnostics = run.sample(lambda x: {"positive": x}, 2000)
    assert abs(draws.mean() - 0.8) < 4 * 0.4 / diagnostics.ess["positive"] ** 0.5


def test_divergences_are_counted_and_said():
    draws, diagnostics = sample(start(1.0))
    assert draws[..., 0].max() < 1 and diagnostics.divergences > 100
    assert f"Divergent trajectories: {diagnostics.divergences:,}" in str(diagnostics)


@given(st.integers(0, 2**32))
def test_the_metric_is_exact_for_a_normal_even_from_draws_that_have_not_mixed(seed):
    rng = np.random.default_rng(seed)
    root = np.eye(3) + np.tril(rng.normal(0, 0.5, (3, 3)), -1)
    covariance, positions = root @ root.T, rng.normal(5, [1, 2, 3], (3000, 3))
    factor = fit_factor(np.eye(3), positions, -np.linalg.solve(covariance, positions.T).T)
    np.testing.assert_allclose(factor @ factor.T, covariance, atol=0.01)
