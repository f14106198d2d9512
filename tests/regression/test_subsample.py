"""A subsample steers the chains of a large table, and must not change their answer."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptjax
from ptjax.regression import running
from ptjax.regression.subsample import priority_sample, subsample


@given(st.integers(0, 2**32), st.integers(3, 30))
def test_a_priority_sample_has_unbiased_sums(seed, count):
    rng = np.random.default_rng(seed)
    sizes = np.append(rng.uniform(0.5, 2, 40), 1e9)
    values = np.append(rng.normal(size=40), 5.0)
    samples = [priority_sample(rng, sizes, count + 2) for _ in range(400)]
    sums = [weights @ values[chosen] for chosen, weights in samples]
    assert abs(np.mean(sums) - values.sum()) < 5 * np.std(sums) / 20
    assert all(chosen[-1] == 40 and weights[-1] == 1 for chosen, weights in samples)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::ptjax.ConvergenceWarning")
@pytest.mark.parametrize("censored", [False, True])
def test_the_answer_is_that_from_all_the_rows(monkeypatch, censored):
    rng, size = np.random.default_rng(3), 20_001
    x, rare = rng.normal(size=size), np.arange(size) < 8
    y = x + 2 * rare + rng.gumbel(size=size)
    frame = {"x": x, "rare": rare * 1.0, "y": y}
    if censored:
        frame |= {"y": np.minimum(y, 4), "seen": y < 4}
    found = []

    def fit(choose):
        monkeypatch.setattr(running, "subsample", choose)
        return ptjax.regress("y ~ x + rare", frame, event="seen" if censored else None).summary()

    summary = fit(lambda *given: found.append((subsample(*given), given[1])) or found[0][0])
    steered, guess = found[0]
    assert steered.sample.num_rows <= size / 4
    assert np.sum(steered.weights == 1) >= rare.sum()
    point, positions = guess.centre + guess.sds, steered.whole.first_latent(jax.random.key(0))
    parts = steered.smooth_log_density(point) + steered.log_remainder(point, positions)[0]
    assert abs(parts - steered.whole.log_density(point, positions)[0]) < 0.02

    expected = fit(lambda *_: None)
    # Four standard errors of the gap between two means that have an ESS of 400.
    assert np.all(np.abs(summary["mean"] - expected["mean"]) < 0.28 * expected["sd"])
    np.testing.assert_allclose(summary["sd"], expected["sd"], rtol=0.2)
