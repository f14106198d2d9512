import chex
import jax
import numpy as np
import pytest
from scipy import special, stats

import ptjax
from ptjax.empirical_bayes.default_prior import survey
from ptjax.empirical_bayes.families import Normal


def prior_for(estimates, errors):
    return ptjax.make_model(ptjax.NormalData(estimates, errors)).prior


def test_the_top_split_is_centred_on_the_documented_base():
    prior = prior_for(np.linspace(-9, 9, 50), 1.0)
    c, location, free_scale, shift = 0.7, 0.4, 0.3, 4.0
    middles, widths = np.asarray(prior.midpoints), np.asarray(prior.widths)
    wide = special.expit(prior.wide_logit + shift)
    base = 0.005 / len(widths)
    for weight, extra in [(1 - wide, 0), (wide, 1.2)]:
        scale = np.sqrt(free_scale**2 + prior.least_scale**2 + extra**2 + widths**2 / 4)
        part = widths * stats.t.pdf(middles, 8, location, scale)
        base += 0.995 * weight * part / part.sum()
    alpha = prior.alpha(np.float32([np.log(c), location, np.log(free_scale), shift]))
    expected = (4 + 2 * c) * base.reshape(2, -1).sum(axis=1) + 0.25
    np.testing.assert_allclose(jax.device_get(alpha)[0], expected, rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_base_may_be_narrow_only_if_noise_could_explain_the_spread(seed):
    rng = np.random.default_rng(seed)
    errors = rng.lognormal(0, 0.3 * seed, 500)
    assert prior_for(rng.normal(3, errors), errors).least_scale == 0
    clusters = rng.choice([-20, 0, 30], 500)
    assert prior_for(rng.normal(clusters, errors), errors).least_scale > 0.5


@pytest.mark.parametrize("seed", range(4))
def test_the_centre_of_two_equal_clusters_is_their_median_with_or_without_padding(x64, seed):
    estimates = np.random.default_rng(seed).normal(np.repeat([0, 6], 20))
    found = [
        survey(Normal(), (np.resize(estimates, size), np.ones(size)), 1.0 * (np.arange(size) < 40))
        for size in (40, 1024)
    ]
    assert found[0].centre == pytest.approx(np.median(estimates))
    chex.assert_trees_all_close(*found)
