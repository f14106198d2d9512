"""The sampler's padded rows, padded parts and hand-written gradient change nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ptjax.likelihoods.normal import NormalCurves
from ptjax.populations.dependence import Features
from ptjax.populations.location_scale import Mixture, Observations
from ptjax.populations.mixture_likelihood import Blocks, log_likelihood
from ptjax.populations.parts import Parts
from ptjax.populations.settings import Settings


def test_the_value_and_gradient_are_those_of_the_plain_formula(x64):
    rng, size = np.random.default_rng(0), 45
    centres, noise, atom, wide, weights = rng.uniform(0.2, 2, (5, size))
    terms, levels = rng.normal(size=(size, 2)), rng.integers(2, 5, (size, 1))
    rows = Observations(
        NormalCurves(noise), centres, noise, Features(terms, levels), atom, wide / 99, 0 * wide
    )
    mixture = Mixture(
        *rng.uniform(0.1, 1, (3, 6)), 0.2, 0.4, rng.normal(0, 0.3, (3, 5)), np.ones(1)
    )

    def plain(m):
        location, log_scale, odds = (
            m.coefficients[:, :2] @ terms.T + m.coefficients[:, levels[:, 0]]
        )
        means = m.intercept + location[None] + jnp.outer(m.means, jnp.exp(log_scale))
        sds = jnp.sqrt(jnp.outer(m.sds, jnp.exp(log_scale)) ** 2 + noise[None])
        table = jax.scipy.stats.norm.pdf(centres[None], means, sds)
        null = m.atom * jnp.exp(odds)
        total = m.jumps[0] * (1 - m.atom + null)
        return weights @ jnp.log((m.masses @ table + null * atom + wide / 99) / total)

    found = jax.jit(jax.value_and_grad(log_likelihood))(mixture, Blocks.of(rows, weights))
    exact = jax.jit(jax.value_and_grad(plain))(mixture)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-10), found, exact)


@pytest.mark.parametrize(("count", "null"), [(1, None), (3, np.array([10, 1.0]))])
def test_padded_parts_have_the_same_prior(x64, count, null):
    rng = np.random.default_rng(count)
    anchors, widths, leans, resolutions = rng.uniform(0.2, 1, (4, count))
    shares = np.array([0.9, 0.02, 0.08])[:count] ** (count > 1)
    parts = Parts(Settings(), anchors, widths, shares, leans, 3.0, resolutions, null)
    padded, places = parts.padded()
    positions = rng.normal(size=(4, len(places)))
    wider = np.zeros((4, padded.layout.num_splits + padded.num_hyper))
    wider[:, places] = positions

    def at(shape, x):
        found = shape.constrain(x)
        return found.masses, found.log_prior

    (masses, prior), (more, other) = (
        jax.jit(jax.vmap(at, (None, 0)))(*pair) for pair in ((parts, positions), (padded, wider))
    )
    assert padded.num_parts > count and np.ptp(prior) > 1 and np.ptp(prior - other) < 1e-7
    np.testing.assert_allclose(more[:, : masses.shape[1]], masses, rtol=1e-7)
