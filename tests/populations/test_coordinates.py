"""The sampler's coordinates must carry the documented prior, whatever shapes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ptjax.populations.dependence import Dependence
from ptjax.populations.parts import Parts
from ptjax.populations.settings import Settings

ANCHORS, WIDTHS = np.array([-1.0, 3.0]), np.array([0.7, 2.0])
PARTS = Parts(
    Settings(),
    ANCHORS,
    WIDTHS,
    np.full(2, 0.5),
    np.zeros(2),
    1e4,
    np.array([0.1, 0.5]),
    np.array([10, 1.0]),
)
SPIKES, POOLED = np.array([[0.01, 10], [0.02, 0.02]]), np.array([[1.0], [0.3]])
DEPENDENCE = Dependence(
    SPIKES, POOLED, np.ones((1, 3)), np.full((2, 3), 5.0), np.eye(2, 3), 2.5, SPIKES + 0.1
)


def parts_prior(values):
    logits, hyper = np.split(values, [PARTS.layout.num_splits])
    log_c, locations, scales, *forms = PARTS.read(hyper)
    shares = special.expit(logits)
    return (
        np.sum(stats.beta.logpdf(shares, *PARTS.alpha(hyper).T) + np.log(shares * (1 - shares)))
        + stats.norm.logpdf(log_c, 2.5, 0.5)
        + stats.norm.logpdf(locations, ANCHORS, 1.5 * WIDTHS).sum()
        + stats.halfnorm.logpdf(scales, scale=2 * WIDTHS).sum()
        + stats.norm.logpdf(forms).sum()
    )


def dependence_prior(values):
    coefficients, sds = DEPENDENCE.read(values)
    # The sinh of a normal is Johnson's SU distribution.
    terms = stats.johnsonsu.logpdf(coefficients[:, :2], 0, 1 / 2.5, scale=SPIKES / 2.5).sum()
    levels = stats.norm.logpdf(coefficients[:, 2:], 0, sds).sum()
    return terms + levels + stats.halfnorm.logpdf(sds, scale=POOLED).sum()


@pytest.mark.parametrize(
    ("constrain", "size", "prior"),
    [
        (PARTS.constrain, PARTS.layout.num_splits + PARTS.num_hyper, parts_prior),
        (DEPENDENCE.constrain, DEPENDENCE.size, dependence_prior),
    ],
    ids=["parts", "dependence"],
)
def test_the_density_is_the_priors_times_the_jacobian(x64, constrain, size, prior):
    def natural(position):
        *values, log_density = constrain(position)[:3]
        return jnp.concatenate(values), (jnp.concatenate(values), log_density)

    positions = np.random.default_rng(0).normal(size=(6, size))
    jacobians, (values, found) = jax.device_get(
        jax.jit(jax.vmap(jax.jacrev(natural, has_aux=True)))(positions)
    )
    exact = np.array([*map(prior, values)]) + np.linalg.slogdet(jacobians)[1]
    assert np.ptp(found) > 1 and np.ptp(found - exact) < 1e-6


def test_new_logits_leave_the_hyperparameters_as_they_were(x64):
    rng = np.random.default_rng(1)
    position, logits = rng.normal(size=41), rng.normal(size=32)
    moved = jax.jit(lambda x, y: PARTS.constrain(PARTS.with_logits(x, y)))(position, logits)
    np.testing.assert_allclose(moved[0], logits, atol=1e-9)
    np.testing.assert_allclose(moved[1], jax.jit(PARTS.constrain)(position)[1], atol=1e-9)


@given(st.floats(-14, -1), st.floats(-4, 4))
def test_float32_holds_the_prior_of_a_spike_far_inside_the_standard_error(log_spike, score):
    def single(*shape, value=0.0):
        return jnp.full(shape, value, jnp.float32)

    spike, none = single(1, 1, value=10**log_spike), single(1, 0)
    narrow = Dependence(spike, none, single(0, 0), none, none, 0.5, single(1, 1, value=1e4))
    value, slope = jax.value_and_grad(lambda x: narrow.constrain(x)[1])(single(1, value=score))
    # So far inside, the sampler's coordinate is the standard normal score itself.
    np.testing.assert_allclose([value, slope[0]], [-(score**2) / 2, -score], atol=1e-4)
