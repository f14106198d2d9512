import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.signal import lfilter

from ptjax.numerics.padding import bucket
from ptjax.numerics.streams import to_normal, uniform_pair
from ptjax.sampling import chains as chains_module
from ptjax.sampling.chains import Chains, Lengths, seed_key
from ptjax.sampling.diagnostics import diagnose, split_r_hat_and_ess, worst_figures
from ptjax.sampling.progress import Progress


def autoregression(key, state, correlation):
    state = correlation * state + to_normal(uniform_pair(key, 0, (), jnp.float32)[0])
    return state, state


def start(progress=None):
    return Chains(seed_key(0), np.zeros(4, np.float32), progress)


def test_draws_do_not_depend_on_chunks_or_thinning():
    whole = start().run(autoregression, 0.5, 600)
    chains = start()
    chains.run(autoregression, 0.5, 6, keep=False)
    np.testing.assert_array_equal(chains.run(autoregression, 0.5, 198, thin=3), whole[:, 8::3])
    assert len(np.unique(whole[:, 0])) == 4


def test_an_open_ended_run_goes_on_until_it_converges_in_bounded_memory():
    chains = start()
    draws, diagnostics = chains.sample(
        autoregression, 0.995, lambda x: {"x": x}, None, Lengths(10**6)
    )
    assert diagnostics.converged and draws.shape[1] <= 4001 < chains.num_steps


def test_it_gives_up_at_the_cap():
    chains = start()
    diagnostics = chains.sample(autoregression, 1.0, lambda x: {"x": x}, None, Lengths(3000))[1]
    assert not diagnostics.converged and chains.num_steps == 3000


def test_a_long_run_shows_progress_and_stops_on_ctrl_c(capsys, monkeypatch):
    monkeypatch.setattr("ptjax.sampling.progress._QUIET_SECONDS", 0)

    class Interrupting(Progress):
        def update(self, *arguments):
            super().update(*arguments)
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), Interrupting(True) as progress:
        chains = start(progress)
        chains.run(autoregression, 0.5, chains_module.MAX_STEPS, keep=False)
    signal.signal(signal.SIGINT, previous)
    assert chains.num_steps <= 250 and "sampling" in capsys.readouterr().err


def test_diagnostics_know_an_autoregression_a_stray_chain_and_a_constant():
    x = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 20_000)))
    wide = x * np.array([[1], [1], [1], [2]])
    found = diagnose({"x": x, "shifted": x + np.eye(4, 1), "wide": wide, "constant": 0 * x})
    assert found.ess["x"] == pytest.approx(x.size * 0.2 / 1.8, rel=0.1)
    assert found.r_hat["x"] < 1.01 < min(found.r_hat["shifted"], found.r_hat["wide"])
    assert np.isnan(found.ess["constant"]) and not found.converged


def test_diagnostics_under_jit_match_numpyro():
    x = lfilter([1], [1, -0.6], np.random.default_rng(1).normal(size=(3, 200, 2)), axis=1)
    r_hat, ess = jax.jit(split_r_hat_and_ess)(x)
    np.testing.assert_allclose(r_hat, split_gelman_rubin(x), rtol=1e-4)
    np.testing.assert_allclose(
        ess, effective_sample_size(np.concatenate(np.split(x, 2, 1))), rtol=1e-3
    )


def test_sizes_may_be_numpy_integers():
    assert [bucket(np.int64(size), 16) for size in (3, 16, 17, 10**6)] == [16, 16, 32, 2**20]


def test_frozen_chains_have_not_converged():
    for values in (np.ones((4, 1000)), np.arange(4.0)[:, None] + np.zeros(1000)):
        found = diagnose({"x": values, "y": 2 * values})
        assert not found.converged and "NOT converged" in str(found)
        assert jax.jit(worst_figures)(values[..., None])[0] > 1.01


def test_chains_that_stick_in_a_tail_fail_on_tail_ess_alone():
    x = np.random.default_rng(0).normal(size=(4, 4000))
    # Each half of each chain has all of its highest values in a row.
    for half in x.reshape(8, 2000):
        order = np.argsort(half)
        half[:] = half[np.append(order[-100:], np.sort(order[:-100]))]
    found = diagnose({"x": x})
    assert found.max_r_hat < 1.01 and found.tail_ess["x"] < min(400, found.ess["x"] / 2)
    assert not found.converged


def test_studies_and_drivers_share_their_ranked_figures():
    x = np.exp(
        3 * lfilter([1], [1, -0.6], np.random.default_rng(2).normal(size=(4, 300, 2)), axis=1)
    )
    found = diagnose({"a": x[..., 0], "b": x[..., 1]})
    np.testing.assert_allclose(
        jax.jit(worst_figures)(x), [found.max_r_hat, found.min_ess], rtol=1e-3
    )
