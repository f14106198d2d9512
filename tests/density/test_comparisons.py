from functools import cache
from itertools import product

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln, logsumexp

import ptjax
from benchmarks.density_tests import ALTERNATIVES, SIZE, log_bayes_factor, statistics
from ptjax.density.observations import observe_exact
from ptjax.density.quantiles import RankedSample, quantile_difference
from tests.density.oracles import log_marginal


@cache
def conditional_factor(a, b, nu):
    """A split's log Bayes factor given its pooled counts, summed over every relabelling."""
    pooled = np.add(a, b)
    if not pooled.all():
        return np.zeros(len(nu))
    alpha = np.outer(pooled / pooled.sum(), nu)[..., None]

    def log_joint(left):
        first = np.array([left, sum(a) - left])
        return sum(betaln(*(alpha + n[:, None])) for n in (first, pooled[:, None] - first))

    every = np.arange(max(0, pooled[0] - sum(b)), min(sum(a), pooled[0]) + 1)
    chances = -sum(
        betaln(k + 1, n - k + 1)
        for k, n in zip((every, pooled[0] - every), (sum(a), sum(b)), strict=True)
    )
    log_mean = logsumexp(chances + log_joint(every), axis=1) - logsumexp(chances)
    return log_joint(np.array([a[0]]))[:, 0] - log_mean


def exact_by_shift(counts, concentrations, num_shifts):
    by_shift = np.zeros((num_shifts, len(concentrations)))
    for m in range(1, 9):
        nu = tuple(2 * concentrations * m**2)
        for shift in range(num_shifts):
            a, b = np.roll(counts, -shift, axis=1).reshape(2, 2 ** (m - 1), 2, -1).sum(-1).tolist()
            nodes = zip(map(tuple, a), map(tuple, b), strict=True)
            by_shift[shift] += sum(conditional_factor(*node, nu) for node in nodes)
    return by_shift


def simple_factors(counts):
    """The log Bayes factors of a shift and a change of scale by quadrature, then of an excess."""
    cells, second = np.repeat(np.tile(np.arange(256), 2), counts.ravel()), counts[0].sum()
    scores, share = stats.norm.ppf((stats.rankdata(cells) - 0.5) / cells.size), second / cells.size
    effect, factors = np.linspace(-3, 3, 6001), []
    for score, mode in ((scores, 0.5), (scores**2, 0.35)):
        prior = effect**2 * np.exp(-((effect / mode) ** 2))
        total, variance = (score - score.mean())[second:].sum(), second * (1 - share) * score.var()
        factors.append(logsumexp(effect * total - effect**2 * variance / 2, b=prior / prior.sum()))
    ratios = []
    for width, (row, chance) in product((32, 16), enumerate((share, 1 - share))):
        own, both = (np.convolve(n, np.ones(width), "valid") for n in (counts[row], counts.sum(0)))
        raised = stats.binom.pmf(own, both, 3 * chance / (1 + 2 * chance))
        ratios.append(np.mean((raised / stats.binom.pmf(own, both, chance))[both > 0]))
    return [*factors, np.log(np.mean(ratios))]


def pooled_counts(x, y):
    cells = ((stats.rankdata(np.r_[x, y]) - 0.5) * 256 // (x.size + y.size)).astype(int)
    return np.stack([np.bincount(each, minlength=256) for each in np.split(cells, [x.size])])


@pytest.mark.parametrize(
    ("sizes", "decimals", "shift"),
    [
        ((200, 312), 9, True),
        ((3, 5), 9, True),
        ((5000, 40), 9, False),
        ((900, 700), 1, False),
        ((30_000, 20_000), 9, False),
    ],
)
def test_two_sample_is_the_exact_conditional_test_over_the_whole_curve(sizes, decimals, shift):
    rng = np.random.default_rng(0)
    x, y = (rng.normal(0, sd, n).round(decimals) for sd, n in zip((1, 1.5), sizes, strict=True))
    result = ptjax.two_sample(x, y, concentration=1e-4, shift=shift)
    by_shift = exact_by_shift(pooled_counts(x, y), result.concentrations, 256 if shift else 1)
    exact = logsumexp(by_shift, axis=0) - np.log(len(by_shift))
    if shift:
        simple = np.exp(simple_factors(pooled_counts(x, y))) @ [0.25, 0.05, 0.2]
        exact = np.logaddexp(exact - np.log(2), np.log(simple))
    np.testing.assert_allclose(result.sensitivity()["log_bayes_factor"], exact, atol=0.02)
    assert result.log_bayes_factor == pytest.approx(exact[0], abs=0.02)
    if not shift:
        assert result.splits["log_bayes_factor"].sum() == pytest.approx(result.log_bayes_factor)


def test_the_kernel_takes_integers_in_float32_under_vmap():
    rng, concentrations = np.random.default_rng(0), np.array([0.01, 1, 100])
    counts = pooled_counts(rng.normal(size=30_000), rng.normal(size=20_000))
    values = jax.vmap(ptjax.two_sample_factors, (None, 0))(counts, concentrations)[0]
    assert values.dtype == np.float32
    exact = exact_by_shift(counts, concentrations, 1)[0]
    np.testing.assert_allclose(np.asarray(values)[:, 0], exact, atol=0.05)


def test_nearly_whole_weights_give_nearly_the_same_answer():
    x, y = np.random.default_rng(0).normal(size=(2, 128))
    whole, near = (ptjax.two_sample(x, y, x_weights=each) for each in (1, 1 + 1e-7))
    np.testing.assert_allclose(near.log_bayes_factors, whole.log_bayes_factors, atol=0.002)
    assert abs(ptjax.two_sample(x, y, x_weights=1e-9).log_bayes_factor) < 1e-4


@pytest.mark.slow
def test_more_power_than_kolmogorov_smirnov():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(2, SIZE))
    assert log_bayes_factor(x, y) == pytest.approx(ptjax.two_sample(x, y).log_bayes_factor)
    threshold = np.quantile(statistics(rng, lambda rng: rng.normal(size=SIZE), 100), 0.95, axis=0)
    for name, (draw, wanted) in ALTERNATIVES.items():
        ours, ks = (statistics(rng, draw, 30) > threshold).mean(axis=0)
        assert ours > wanted - 2 * np.sqrt(wanted * (1 - wanted) / 30)
        assert ours > ks or name.startswith("shift")


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-9, 1.0])
def test_equal_samples_favour_same_more_as_they_grow(unit):
    rng = np.random.default_rng(2)
    draws = [unit * np.round(rng.normal(size=(3, 2, n)) / unit) for n in (100, 3000, 30_000)]
    medians = [
        np.median([ptjax.two_sample(*pair).log_bayes_factor for pair in each]) for each in draws
    ]
    assert 0 > medians[0] > medians[1] > medians[2]


def test_ties_neither_hide_a_difference_nor_count_as_agreement():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=500).round(), rng.normal(0, 1.4, 500).round()
    assert ptjax.two_sample(x, y).log_bayes_factor > 5
    assert ptjax.two_sample([4] * 500, [4] * 300).log_bayes_factor == pytest.approx(0, abs=1e-9)


samples = st.lists(st.integers(-20, 20), min_size=1, max_size=40).map(np.array)


@pytest.mark.slow
@settings(max_examples=8)
@given(samples, samples)
def test_two_sample_depends_only_on_ranks_and_counts(x, y):
    values, counts = np.unique(x, return_counts=True)
    other = ptjax.two_sample(np.exp(y), np.exp(values), y_weights=counts)
    assert other.log_bayes_factor == pytest.approx(
        ptjax.two_sample(x, y).log_bayes_factor, abs=1e-9
    )


def test_the_strongest_split_finds_a_bump():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=2000), np.r_[rng.normal(size=1900), rng.normal(1, 0.02, 100)]
    result = ptjax.two_sample(x, y)
    best = result.summary().iloc[0]
    assert 0.5 < best["lower"] < 1 < best["upper"] < 1.5
    inside = y[(y >= best["lower"]) & (y < best["upper"])]
    assert best["second_below"] == pytest.approx(np.mean(inside < best["cut"]))
    assert ", very strong evidence for a difference" in repr(result)
    odds = np.exp(result.log_bayes_factor) / 99
    assert result.probability_different(0.01) == pytest.approx(odds / (1 + odds))
    figure = result.plot()
    np.testing.assert_array_equal(figure.axes[1].lines[1].get_ydata(), result.log_bayes_factors)
    plt.close(figure)


@pytest.mark.parametrize("unit", [1e-9, 0.5])
def test_quantile_differences_cover_the_truth(unit):
    rng, levels = np.random.default_rng(9), np.array([0.1, 0.5, 0.75])
    truth, covered = 1 + stats.norm.ppf(levels), []
    for _ in range(60):
        pair = unit * np.round(rng.normal([[0], [1]], [[1], [2]], (2, 150)) / unit)
        samples = [RankedSample.of(observe_exact("x", each, None, None)) for each in pair]
        ends = np.array([quantile_difference(*samples, p, [0.25, 0.75])[-2:] for p in levels])
        covered.append((ends[:, 0] < truth) & (truth < ends[:, 1]))
    assert np.mean(covered) == pytest.approx(0.5, abs=3 * 0.5 / np.sqrt(np.size(covered)))


def test_the_printed_result_has_one_verdict_and_the_size_of_a_shift():
    x, y = np.random.default_rng(10).normal(size=(2, 2000))
    result = ptjax.two_sample(x, y + 0.2)
    median = result.quantile_differences(0.5).iloc[0]
    assert median["sd"] == pytest.approx(np.sqrt(np.pi / 2000), rel=0.3)
    assert median["mean"] == pytest.approx(0.2, abs=3 * np.sqrt(np.pi / 2000))
    assert "very strong evidence for a difference" in repr(result)
    assert repr(result).count("evidence") == 1
    assert f"{median['lower']:.4g}" in repr(result)


def test_goodness_of_fit_matches_brute_force_integration():
    x = np.random.default_rng(5).gamma(3, size=60)
    result = ptjax.goodness_of_fit(x, "normal")
    edges = np.r_[-np.inf, np.sort(result.splits["cut"]), np.inf]
    mean, log_sd = np.meshgrid(
        x.mean() + x.std() * np.linspace(-3, 3, 61), np.log(x.std()) + np.linspace(-0.6, 2, 61)
    )
    member = stats.norm(mean.reshape(-1, 1), np.exp(log_sd).reshape(-1, 1))
    counts, masses = np.histogram(x, edges)[0], np.diff(member.cdf(edges)).clip(1e-17)
    null = member.logpdf(x).sum(axis=1)
    for c, value in result.sensitivity().to_numpy()[[2, 4, 8]]:
        tree = null + log_marginal(counts, masses, c) - np.log(masses) @ counts
        assert value == pytest.approx(
            logsumexp(tree) - logsumexp(null), abs=1e-4 if c >= 1 else 0.01
        )


def test_goodness_of_fit_to_one_distribution_is_the_trees_bayes_factor():
    x = np.random.default_rng(6).beta(2, 2, 300)
    exact = log_marginal(np.histogram(x, 256, (0, 1))[0], np.ones(256)) + x.size * np.log(256)
    assert ptjax.goodness_of_fit(x, dist.Uniform(0, 1)).log_bayes_factor == pytest.approx(exact)


def test_a_family_of_ones_own_agrees_with_the_named_one():
    x = np.random.default_rng(7).gamma(1.5, 300, 100)
    own = ptjax.goodness_of_fit(x, lambda log_rate: dist.Exponential(jnp.exp(log_rate)), start=[-3])
    named = ptjax.goodness_of_fit(x, "exponential")
    np.testing.assert_allclose(own.log_bayes_factors, named.log_bayes_factors, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "family", "differs"),
    [
        (lambda rng: 1e9 + rng.normal(size=5000).round(), "normal", False),
        (lambda rng: rng.exponential(size=3000).round(1), "exponential", False),
        (lambda rng: rng.exponential(size=2000), "lognormal", True),
        (lambda rng: np.r_[rng.normal(size=300), 1e6], "normal", True),
        (lambda rng: np.r_[rng.normal(size=30_000), -12], "normal", True),
    ],
)
def test_goodness_of_fit_decides_rightly(draw, family, differs):
    value = ptjax.goodness_of_fit(draw(np.random.default_rng(8)), family).log_bayes_factor
    assert value > 3 if differs else value < -3


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (lambda: ptjax.two_sample([1, 2], [3, np.nan]), "y is nan in row 1"),
        (lambda: ptjax.two_sample([1], [3], y_weights=-1), "y_weights is -1"),
        (lambda: ptjax.two_sample([], [3]), "x has no values"),
        (lambda: ptjax.two_sample([1], [3], concentration=0), "concentration is 0"),
        (lambda: ptjax.two_sample(ptjax.CensoredData([1], [2]), [3]), "x is censored"),
        (lambda: ptjax.two_sample([1], [3]).quantile_differences([0.5, 1]), "is 1 in row 1"),
        (lambda: ptjax.goodness_of_fit([1, 2, 3], "gauss"), "one of normal"),
        (lambda: ptjax.goodness_of_fit([1, 2, 3], start=[0]), "start goes with"),
        (lambda: ptjax.goodness_of_fit([2, 2, 2]), "too few distinct"),
        (lambda: ptjax.goodness_of_fit([1, 2, 0, 4, 7], "lognormal"), "x is 0 in row 2"),
    ],
)
def test_bad_input_is_named(test, message):
    with pytest.raises(ptjax.InputError, match=message):
        test()
