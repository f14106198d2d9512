"""One battery over the step and the smooth measure, and the density of the splits."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from scipy import integrate, special, stats

import ptjax
from ptjax.numpyro import SmoothMeasure, StandardSplits, polya_tree, sample_effects

CUTS = [0.2, 0.5, 0.6, 1.5, 2.0, 3.0, 5.0]
SPLITS = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)


def measure_at(splits, tree, **options):
    return handlers.substitute(polya_tree, {"P": splits})("P", tree, num_points=0, **options)


@pytest.fixture(scope="module")
def normal_tree():
    return ptjax.PolyaTree(dist.Normal(1.0, 2.0), depth=3)


@pytest.fixture(scope="module", params=["step", "smooth"])
def battery(request, normal_tree):
    """Every method of a batch of three measures, from one compiled program."""
    smooth = request.param == "smooth"
    # The smooth measure has the harder case of unequal cells and a bounded support.
    tree = ptjax.PolyaTree(dist.Exponential(0.5), cut_points=CUTS) if smooth else normal_tree
    edges = np.asarray(tree.edges, float).clip(-10, 40 if smooth else 12)
    ends = np.interp(np.arange(8 * 2000 + 1) / 2000, np.arange(9), edges)
    grid = ((ends[1:] + ends[:-1]) / 2).astype(np.float32)
    levels = np.array([0, 1e-6, 0.1, 0.37, 0.5, 0.8, 0.999, 1, -0.1, 1.1], np.float32)

    @jax.jit
    def evaluate(measure, key, grid, ends):
        quantiles, icdf_slope = jax.jvp(
            measure.icdf, (levels[:, None],), (np.ones((10, 1), np.float32),)
        )
        return {
            "density": jnp.exp(measure.log_prob(grid[:, None])),
            "cdf": measure.cdf(ends[:, None].astype(np.float32)),
            "quantiles": quantiles,
            "round trip": measure.cdf(quantiles),
            "slope times density": icdf_slope * jnp.exp(measure.log_prob(quantiles)),
            "outside": measure.log_prob(np.array([-np.inf, np.inf, -1, np.nan], "f4")[:, None]),
            "draws": measure.sample(key, (4000,)),
            "mean": measure.mean,
            "variance": measure.variance,
            "vmapped": jax.vmap(lambda log_masses: member(measure, log_masses).log_prob(0.7))(
                measure.log_masses
            ),
            "batched": measure.log_prob(0.7),
        }

    def member(measure, log_masses):
        return jax.tree.map(lambda x: log_masses if x is measure.log_masses else x, measure)

    measure = measure_at(SPLITS, tree, smooth=smooth)
    found = jax.device_get(evaluate(measure, jax.random.key(0), grid, ends))
    return found | {"measure": measure, "grid": grid, "ends": ends, "levels": levels}


def test_shapes_and_support(battery):
    measure = battery["measure"]
    assert isinstance(measure, dist.Distribution)
    assert (measure.batch_shape, measure.event_shape) == ((3,), ())
    assert battery["draws"].shape == (4000, 3)
    assert measure.expand((5, 3)).batch_shape == (5, 3)
    assert measure.support(battery["draws"]).all()
    np.testing.assert_allclose(battery["vmapped"], battery["batched"], atol=1e-6)


def test_the_density_integrates_to_the_cdf_and_the_moments(battery):
    pieces = battery["density"] * np.diff(battery["ends"])[:, None]
    np.testing.assert_allclose(pieces.sum(axis=0), 1, atol=3e-5)
    np.testing.assert_allclose(pieces.cumsum(axis=0), battery["cdf"][1:], atol=3e-5)
    mean = battery["grid"] @ pieces
    np.testing.assert_allclose(battery["mean"], mean, atol=2e-4)
    np.testing.assert_allclose(
        battery["variance"], battery["grid"] ** 2 @ pieces - mean**2, rtol=3e-4
    )


def test_quantiles_invert_the_cdf_with_the_right_slope(battery):
    wanted = np.tile(battery["levels"][:8, None], 3)
    np.testing.assert_allclose(battery["round trip"][:8], wanted, rtol=2e-5)
    np.testing.assert_allclose(battery["slope times density"][1:7], 1, rtol=2e-4)
    assert np.isnan(battery["quantiles"][8:]).all()
    assert (battery["quantiles"][7] == np.inf).all()


def test_draws_follow_the_cdf(battery):
    for draws, cdf in zip(battery["draws"].T, battery["cdf"].T, strict=True):
        assert stats.kstest(np.interp(draws, battery["ends"], cdf), "uniform").pvalue > 1e-3


def test_values_outside_the_support_have_no_density(battery):
    bounded = isinstance(battery["measure"], SmoothMeasure)
    assert (battery["outside"][: 3 if bounded else 2] == -np.inf).all()
    assert np.isnan(battery["outside"][3]).all()


def test_only_the_smooth_density_is_continuous(battery):
    jumps = np.abs(np.diff(np.log(battery["density"]), axis=0))[1999::2000]
    assert (jumps.max() < 0.02) == isinstance(battery["measure"], SmoothMeasure)


def test_the_smooth_density_and_its_gradient_match_interpolation(normal_tree):
    x, alpha = np.array([-4, -0.3, 0.9, 1.2, 2.6], np.float32), np.asarray(normal_tree.alpha)[:, 0]

    def by_hand(point):
        shares = special.expit(point[:7] * np.sqrt((2 + 1 / alpha) / alpha))
        masses = np.ones(1)
        for level in (shares[:1], shares[1:3], shares[3:]):
            masses = np.column_stack([masses * level, masses * (1 - level)]).ravel()
        base = stats.norm(1, 2)
        heights = np.interp(base.cdf(point[7:]), (np.arange(8) + 0.5) / 8, 8 * masses)
        return np.log(heights * base.pdf(point[7:])).sum()

    def ours(point):
        return measure_at(point[:7], normal_tree, smooth=True).log_prob(point[7:]).sum()

    point = np.concatenate([SPLITS[0], x])
    value, gradient = jax.jit(jax.value_and_grad(ours))(point)
    slopes = [(by_hand(point + step) - by_hand(point - step)) / 2e-6 for step in 1e-6 * np.eye(12)]
    np.testing.assert_allclose(value, by_hand(point), rtol=1e-5)
    np.testing.assert_allclose(gradient, slopes, atol=2e-5)


def test_the_median_and_symmetry_are_exact(normal_tree):
    @jax.jit
    def cdfs():
        points = jnp.array([1.0, 0.2, 1.8, -3.0, 5.0])[:, None]
        return [
            measure_at(SPLITS[:, :size], normal_tree, smooth=smooth, **{option: True}).cdf(points)
            for option, size in (("fix_median", 6), ("symmetric", 3))
            for smooth in (False, True)
        ]

    found = np.array(cdfs())
    np.testing.assert_allclose(found[:, 0], 0.5, atol=1e-6)
    mirrored = found[:, [1, 3]] + found[:, [2, 4]]
    np.testing.assert_allclose(mirrored[2:], 1, atol=1e-6)
    assert np.abs(mirrored[:2] - 1).mean() > 0.01


def test_residuals_change_the_coordinates_but_not_the_model():
    tree = ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=2)
    residuals = np.repeat(np.float32([-3, -0.3, 3]), [300, 100, 200])

    def sites(values, **options):
        model = handlers.substitute(polya_tree, values)
        return handlers.trace(model).get_trace("P", tree, smooth=True, **options)

    @jax.jit
    def evaluate(score):
        found = sites({"P_score": score}, residuals=residuals)
        usual = {"P": found["P"]["value"]}
        reused = sites(usual), sites(usual | {"P_score": score}, residuals=-residuals)
        masses = [each["P_masses"]["value"] for each in (found, *reused)]
        return found["P_score"]["fn"].log_prob(score), masses

    def logits(score):
        m = np.asarray(evaluate(score)[1][0], float)
        return np.log([m[:2].sum() / m[2:].sum(), m[0] / m[1], m[2] / m[3]])

    log_prob, masses = evaluate(SPLITS[0, :3])
    np.testing.assert_allclose(masses[1:], [masses[0]] * 2, rtol=1e-5)
    shares, slopes = (
        special.expit(logits(SPLITS[0, :3])),
        logits(SPLITS[0, :3] + 1) - logits(SPLITS[0, :3]),
    )
    density = stats.beta.pdf(shares, [1, 4, 4], [1, 4, 4]) * shares * (1 - shares) * slopes
    assert log_prob == pytest.approx(np.log(density).sum(), abs=1e-3)
    # A score of 0 is near the posterior given the cells' counts.
    np.testing.assert_allclose(logits(np.zeros(3, "f4")), np.log([2, 304 / 104, 4 / 204]), atol=0.1)


def test_an_unbalanced_tree_with_an_alpha_of_zero_leaves_that_cell_empty():
    tree = ptjax.PolyaTree.from_splits((0, 4), {"": (1, 1, 3), "1": (2, 0, 2)})

    @jax.jit
    def evaluate(splits):
        measure = measure_at(splits, tree)
        slope = jax.grad(lambda z: measure_at(z, tree).icdf(0.625))(splits)
        return measure.log_masses, measure.icdf(0.625), slope

    log_masses, quantile, slope = evaluate(np.array([0, 1.3], np.float32))
    np.testing.assert_allclose(log_masses, [np.log(0.25), -np.inf, np.log(0.75)], rtol=1e-6)
    assert quantile == pytest.approx(3)
    assert slope[0] < 0 and slope[1] == 0


@jax.jit
def split_density(point):
    """Of logit Y, with slopes in (z, log a, log b) for the density of z."""

    def log_prob(point):
        splits = StandardSplits(jnp.exp(point[None, 1:]), 3.0)
        return splits.log_prob(point[:1]), splits.logits(point[:1])[0]

    return jax.value_and_grad(log_prob, has_aux=True)(point)


@given(st.floats(-5, 5), st.floats(-5, 12), st.floats(-3, 3))
def test_the_splits_are_exactly_beta(z, log_a, log_ratio):
    def exact(z, log_a, log_b):
        a, b = mpmath.exp(log_a), mpmath.exp(log_b)
        scale = (1 / (1 / a + 1 / b + 0.5 / a**2 + 0.5 / b**2) + 3) ** -0.5
        logit = log_a - log_b + scale * z
        log_beta = mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)
        return a * logit - (a + b) * mpmath.log1p(mpmath.exp(logit)) - log_beta + mpmath.log(scale)

    point = np.array([z, log_a, log_a + log_ratio], np.float32)
    (value, _), gradient = split_density(point)
    with mpmath.workdps(40):
        at = [mpmath.mpf(float(each)) for each in point]
        slopes = [float(mpmath.diff(exact, at, order)) for order in np.eye(3, dtype=int).tolist()]
        wanted = float(exact(*at))
    # float32 holds a logit's distance from its mode to 1e-7, and that is worth √alpha.
    tolerance = 2e-5 + 2e-6 * np.exp(point[1:].max() / 2) * abs(z)
    np.testing.assert_allclose(value, wanted, atol=tolerance, rtol=1e-5)
    np.testing.assert_allclose(gradient, slopes, atol=tolerance, rtol=1e-4)


def test_draws_of_the_splits_follow_their_density():
    point = np.array([0, np.log(0.3), np.log(2)], np.float32)
    draws = StandardSplits(np.exp(point[None, 1:]), 3.0).sample(jax.random.key(0), (2000,))[:, 0]
    grid = np.linspace(-70, 20, 900, dtype=np.float32)
    density = [np.exp(split_density(np.append(z, point[1:]))[0][0]) for z in grid]
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert stats.kstest(np.interp(draws, grid, cdf), "uniform").pvalue > 1e-3


def test_a_deep_tree_in_float64_keeps_its_digits_in_both_tails(x64):
    tree = ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=9)
    splits, scores = np.random.default_rng(1).normal(size=511), np.array([-12, -0.4, 0.7, 12])

    def model():
        population = polya_tree("P", tree, num_points=0)
        return population.masses, sample_effects("effect", population.expand((4,)))

    given_values = handlers.substitute(model, {"P": splits, "effect_score": scores})
    masses, effects = jax.device_get(jax.jit(given_values)())
    alpha = np.asarray(tree.alpha)[:, 0]
    leftmost = special.expit(splits * np.sqrt((2 + 1 / alpha) / alpha))[2 ** np.arange(9) - 1]
    np.testing.assert_allclose(masses[0], leftmost.prod(), rtol=1e-12)
    inner = np.interp(
        special.ndtr(scores[1:3]), np.append(0, masses.cumsum()), np.arange(513) / 512
    )
    outer = special.ndtri(special.ndtr(-12) / (512 * masses[[0, -1]]))
    np.testing.assert_allclose(effects, [outer[0], *special.ndtri(inner), -outer[1]], rtol=1e-10)
