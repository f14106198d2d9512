import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import log_likelihood
from numpyro.infer.util import log_density
from scipy import integrate, special, stats

import ptjax
from ptjax.numpyro import SummedOut, polya_tree, to_fit

SPLITS = np.array([0.8, -1.0, 0.4], np.float32)
UNIFORM = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=2)


def population(tree):
    return handlers.substitute(polya_tree, {"P": SPLITS})("P", tree)


def test_normal_units_match_quadrature_in_value_and_slope():
    y, errors = np.array([0.3, -9, 2, np.nan, 1]), np.array([0.01, 1, 5, 1, np.inf])
    data = ptjax.NormalData(y, errors, frequencies=[1, 1, 3, 1, 1])

    def ours(point):
        measure = population(ptjax.PolyaTree(dist.Normal(0.5, point[0]), depth=2))
        log_prob = SummedOut(measure, data, shift=point[1]).log_prob(y)
        return log_prob.sum(), (log_prob, measure.masses)

    point = np.array([2, 0.25], np.float32)
    gradient, (log_prob, masses) = jax.jit(jax.grad(ours, has_aux=True))(point)

    def exact(point):
        base, logs = stats.norm(0.5, point[0]), np.zeros(5)
        edges = base.ppf(np.linspace(0, 1, 5))
        for row in range(3):
            noise = stats.norm(y[row] - point[1], errors[row])
            ends = edges.clip(*(noise.mean() + 10 * errors[row] * np.array([-1, 1])))
            grid = np.linspace(ends[:-1], ends[1:], 2001)
            logs[row] = np.log(
                4 * integrate.simpson(base.pdf(grid) * noise.pdf(grid), x=grid, axis=0) @ masses_64
            )
        return logs * data.frequencies

    masses_64 = np.asarray(masses, float)
    np.testing.assert_allclose(log_prob, exact(point), rtol=1e-5)
    slopes = [(exact(point + step) - exact(point - step)).sum() / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4)


def test_binomial_units_have_the_exact_distribution_over_outcomes():
    measure = population(UNIFORM)
    units = SummedOut(measure, ptjax.BinomialData([1, 0, np.nan], [5, 2, 4]))
    outcomes = np.array([0, 1, 2, 3, 4, 5, -1, 0.5])[:, None]
    found = np.exp(units.log_prob(outcomes))
    for row, trials in enumerate((5, 2)):
        k = np.arange(trials + 1)[:, None]
        cells = np.diff(special.betainc(k + 1, trials - k + 1, np.linspace(0, 1, 5)))
        pmf = 4 * cells @ np.asarray(measure.masses) / (trials + 1)
        np.testing.assert_allclose(found[:, row], np.pad(pmf, (0, 7 - trials)), rtol=1e-5)
    np.testing.assert_allclose(found[:, 2], 1, rtol=1e-6)

    traced = jax.jit(lambda units, value: units.log_prob(value))(units, np.array([1, 1, 0]))
    np.testing.assert_allclose(np.exp(traced), [found[1, 0], np.nan, 1], rtol=1e-6)


def lot_probabilities(successes):
    """Of 5 trials, under `population(UNIFORM)`."""
    k = np.asarray(successes)[:, None]
    cells = np.diff(special.betainc(k + 1, 6 - k, np.linspace(0, 1, 5)))
    return 4 * cells @ np.asarray(population(UNIFORM).masses) / 6


def test_a_frequency_table_counts_in_the_joint_density_but_not_in_the_log_likelihood():
    y, frequencies, used = np.array([0, 1, 5]), np.array([40, 3, 7]), np.array([True, True, False])
    data = ptjax.BinomialData(y, 5, frequencies=frequencies)

    def model():
        units = SummedOut(population(UNIFORM), data)
        numpyro.factor("by hand", units.log_prob(y))
        numpyro.sample("plain", units, obs=y)
        with numpyro.plate("copies", 2, dim=-2), handlers.mask(mask=used[None]):
            numpyro.sample("wrapped", units, obs=y)

    @jax.jit
    def evaluate():
        return log_density(handlers.block(model, hide=["P"]), (), {}, {})[0], log_likelihood(
            model, {}
        )

    with jax.numpy_rank_promotion("allow"):
        joint, each = jax.device_get(evaluate())
    exact = np.log(lot_probabilities(y))
    np.testing.assert_allclose(each["plain"][0], exact, rtol=1e-5)
    np.testing.assert_allclose(each["wrapped"][0], [exact * used] * 2, rtol=1e-5)
    np.testing.assert_allclose(joint, (2 + 2 * used) * frequencies @ exact, rtol=1e-5)


def test_a_subsampled_plate_picks_the_rows_and_scales_them():
    y, frequencies, shift = np.array([0, 1, 5, 2]), np.array([4, 1, 2, 3]), np.arange(4.0)
    lots = ptjax.BinomialData(y, 5, frequencies=frequencies)
    studies = ptjax.NormalData(y, [1, 2, 3, 4], frequencies=frequencies)
    tree = ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=2)

    def model():
        rates = polya_tree("P", UNIFORM)
        effects = polya_tree("Q", tree)
        with numpyro.plate("rows", 4, subsample_size=2):
            seen = numpyro.subsample(y, 0)
            numpyro.sample("lots", SummedOut(rates, lots), obs=seen)
            numpyro.sample("studies", SummedOut(effects, studies, shift), obs=seen)

    @jax.jit
    def evaluate(rows):
        sites = log_density(model, (), {}, {"P": SPLITS, "Q": np.zeros(3), "rows": rows})[1]
        return [
            (s := sites[n])["scale"] * s["fn"].log_prob(s["value"]) for n in ("lots", "studies")
        ]

    rows = np.array([3, 0])
    normal = stats.norm.logpdf(y - shift, 0, np.hypot(1, [1, 2, 3, 4]))
    exact = 2 * frequencies * np.array([np.log(lot_probabilities(y)), normal])
    np.testing.assert_allclose(evaluate(rows), exact[:, rows], rtol=1e-5)


# Wide and narrow rows, one with no successes, one far out, and one that is missing.
SUCCESSES, TRIALS = np.array([3, 41_000, 0, 2, np.nan]), np.array([5, 100_000, 2000, 1e6, 5])
MODERATOR = np.array([1, -2, 0.5, 3, 1], np.float32)


def on_the_logit_scale(masses, shift):
    """Each row's rate on a fine grid, and its joint probability with the row's outcome."""
    edges = np.union1d(np.linspace(-30, 15, 45_001), special.logit([0.25, 0.5, 0.75]))
    rate = special.expit((edges[1:] + edges[:-1]) / 2)
    prior = 4 * masses[(4 * rate).astype(int)] * np.diff(special.expit(edges))
    rate = special.expit(special.logit(rate) + shift[:, None])
    likelihood = stats.binom.pmf(np.nan_to_num(SUCCESSES)[:, None], TRIALS[:, None], rate)
    return rate, prior * np.where(np.isnan(SUCCESSES)[:, None], 1, likelihood)


def test_a_shift_moves_proportions_on_the_logit_scale():
    data, measure = ptjax.BinomialData(SUCCESSES, TRIALS), population(UNIFORM)

    def ours(shift):
        units = SummedOut(measure, data, shift)
        log_prob, table = units.log_prob(SUCCESSES), units.table(SUCCESSES)
        return log_prob.sum(), (log_prob, table.ratios * measure.masses[None])

    shift, masses = 0.5 * MODERATOR, np.asarray(measure.masses, float)
    gradient, (log_prob, by_cell) = jax.jit(jax.grad(ours, has_aux=True))(shift)
    rate, joint = on_the_logit_scale(masses, shift)
    np.testing.assert_allclose(log_prob, np.log(joint.sum(axis=1)), atol=1e-3)
    joint /= joint.sum(axis=1, keepdims=True)
    # The gradient is the posterior mean of the score, so its error is a share of the score's size.
    score = np.nan_to_num(SUCCESSES[:, None] - TRIALS[:, None] * rate)
    size = np.sqrt(np.sum(joint * score**2, axis=1))
    assert np.all(np.abs(gradient - np.sum(joint * score, axis=1)) <= 1e-3 * size)
    cell = (4 * special.expit(special.logit(rate[0]) - shift[0])).astype(int)
    np.testing.assert_allclose(by_cell[0], np.bincount(cell, joint[0]), atol=1e-3)


def test_a_shift_multiplies_rates():
    counts, exposure, shift = np.array([0, 4, 3e6]), np.array([1, 9, 1e7]), np.array([-1, 0.7, 0.2])
    measure = population(UNIFORM)

    @jax.jit
    def evaluate(key):
        units = SummedOut(measure, ptjax.PoissonData(counts, exposure), shift)
        return units.log_prob(counts), units.sample(key, (2000,))

    log_prob, draws = jax.device_get(evaluate(jax.random.key(0)))
    scale, edges = exposure * np.exp(shift), np.linspace(0, 1, 5)
    cells = np.diff(special.gammainc(counts[:, None] + 1, scale[:, None] * edges))
    masses = np.asarray(measure.masses)
    np.testing.assert_allclose(log_prob, np.log(4 * cells @ masses / scale), atol=1e-3)
    gaps = draws.mean(axis=0) - scale * (masses @ (edges[1:] - 1 / 8))
    assert np.all(np.abs(gaps) < 4 * stats.sem(draws))


@pytest.mark.slow
def test_a_fit_with_a_shift_mixes_each_draws_posterior(tmp_path):
    rng, frequencies = np.random.default_rng(0), np.array([1, 1, 0, 1, 1])
    masses = np.tile(rng.dirichlet([2] * 4, 2), (64, 1))
    shifts = np.tile(np.array([[0.1], [0.6]]) * MODERATOR, (64, 1))
    data = ptjax.BinomialData(SUCCESSES, TRIALS, frequencies=frequencies)
    fit = to_fit(masses[None], UNIFORM, data, shifts[None])
    fit.save(tmp_path / "fit")
    table = ptjax.load(tmp_path / "fit").summary()

    rate, joint = np.swapaxes([on_the_logit_scale(masses[i], shifts[i]) for i in (0, 1)], 0, 1)
    evidence = joint.sum(axis=2, keepdims=True)
    # The draws already reflect a fitted row. A row of frequency 0 reweights them.
    joint /= np.where(frequencies[:, None] > 0, evidence, 1)
    joint /= joint.sum(axis=(0, 2), keepdims=True)
    mean = np.sum(joint * rate, axis=(0, 2))
    sd = np.sqrt(np.sum(joint * (rate - mean[:, None]) ** 2, axis=(0, 2)))
    np.testing.assert_allclose(table[["mean", "sd"]].T, [mean, sd], rtol=1e-3)
    below = np.sum(joint * (rate < table["upper"].to_numpy()[:, None]), axis=(0, 2))
    # The oracle's steps hold up to 0.016 of the narrowest row's mass at its 95% point.
    np.testing.assert_allclose(below, 0.95, atol=0.008)
    assert abs(fit.sample_units(0).mean() - mean[0]) < 4 * sd[0] / np.sqrt(128)
    with pytest.raises(ptjax.InputError, match="frequency of 0"):
        fit.predict(data)
