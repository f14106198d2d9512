import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ptjax
from benchmarks.density_cases import MARRON_WAND
from benchmarks.density_recording import RECORDINGS, SHARES, recorded
from ptjax.inexact import recorded_intervals
from ptjax.recording.reading import read_values


def read(x, rounding=None):
    values, counts = np.unique(np.asarray(x, float), return_counts=True)
    return read_values(values, counts.astype(float), rounding)


def differences(rng, level, dtype=float):
    before = rng.normal(level, 10, 1000)
    after = before + rng.normal(0, 0.53, 1000)
    return (after.round(1).astype(dtype) - before.round(1).astype(dtype)).astype(float)


@pytest.mark.parametrize("rounding", [None, 0.1])
@pytest.mark.parametrize(("level", "dtype"), [(70, float), (1e9, float), (170, np.float32)])
def test_a_difference_is_read_as_its_rounded_value(level, dtype, rounding):
    x = differences(np.random.default_rng(0), level, dtype)
    lower, upper, on_atom = recorded_intervals(x, rounding)
    np.testing.assert_allclose([lower + 0.05, upper - 0.05], [x.round(1)] * 2, atol=1e-4)
    assert not on_atom.any()


def test_float_noise_changes_no_result():
    rng = np.random.default_rng(0)
    x, y = differences(rng, 70), differences(rng, 20)
    assert ptjax.fit_density(x).pdf(0) == pytest.approx(0.75, abs=0.06)
    assert ptjax.goodness_of_fit(x).log_bayes_factor == pytest.approx(-12, abs=3)
    clean = ptjax.two_sample(x.round(1), y.round(1), rounding=0).log_bayes_factor
    assert clean < -5
    for pair in ((x, y), (x.round(1), y.round(1).astype(np.float32))):
        assert ptjax.two_sample(*pair).log_bayes_factor == pytest.approx(clean)


@pytest.mark.parametrize("count", [10, 50])
def test_a_few_heights_with_a_decimal_make_no_comb(count):
    x = recorded(np.random.default_rng(1), 1000, 1 - count / 1000, 7, 1, 0.1)
    assert ptjax.goodness_of_fit(x).log_bayes_factor == pytest.approx(-13, abs=3)
    grid = np.linspace(160, 180, 201)
    np.testing.assert_allclose(ptjax.fit_density(x).pdf(grid), stats.norm.pdf(grid, 170, 7), 0.2)


@pytest.mark.parametrize("scale", [np.positive, np.log])
def test_precision_is_no_difference_and_hides_none(scale):
    x, y = np.random.default_rng(2).normal(9, 1, (2, 1000))
    coarse, fine, shifted = scale([x.round(1), y.round(2), (y + 0.4).round(2)])
    assert ptjax.two_sample(coarse, fine).log_bayes_factor < -5
    assert ptjax.two_sample(coarse, shifted).log_bayes_factor > 5


def test_a_few_coarse_values_leave_no_gaps_in_the_common_scale():
    rng = np.random.default_rng(10)
    x = recorded(rng, 30_000, 0.001, 7, 2.54, 1)
    assert ptjax.two_sample(x, rng.normal(170, 7, x.size)).log_bayes_factor < -5


@pytest.mark.parametrize(("sd", "coarse", "fine"), RECORDINGS.values(), ids=RECORDINGS)
def test_the_coarse_share_is_found_from_none_to_all(sd, coarse, fine):
    rng = np.random.default_rng(3)
    for share in SHARES:
        found = read(recorded(rng, 10_000, share, sd, coarse, fine))
        widths = [np.median(each.stops - each.starts) for each in found.layers]
        counts = [each.counts.sum() for each in found.layers]
        found_share = np.isclose(widths, coarse, 0.01) @ counts / 10_000
        # Its standard error is about 0.005, and a heap within 6 of those may be left alone.
        assert found_share == pytest.approx(share, abs=0.02) or found_share < share <= 0.03
        assert found.atoms.sum() < 10


@pytest.mark.parametrize("decimals", [0, 1])
def test_inches_rounded_again_as_centimetres_are_heaps(decimals):
    x = recorded(np.random.default_rng(9), 5000, 0.5, 7, 2.54, 1e-9).round(decimals)
    found = read(x)
    assert found.layers[-1].counts.sum() / x.size == pytest.approx(0.5, abs=0.05)
    assert found.atoms.sum() < 0.005 * x.size


def test_the_share_of_zeros_is_found_from_none_to_all():
    rng = np.random.default_rng(4)
    for count in [*range(12), 50, 280, 570, 990, 998, 999, 1000]:
        found = read(np.r_[np.zeros(count), rng.normal(size=1000 - count)])
        assert found.atoms.sum() == pytest.approx(count, abs=6 if count < 8 else 0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.poisson(0.1, n),
        lambda rng, n: rng.poisson(1, n),
        lambda rng, n: rng.geometric(0.3, n),
        lambda rng, n: rng.choice(5, n, p=[0.05, 0.1, 0.7, 0.1, 0.05]),
        lambda rng, n: rng.choice(7, n, p=[0.2, 0.05, 0.05, 0.35, 0.05, 0.05, 0.25]),
        lambda rng, n: MARRON_WAND[3].sample(rng, n).round(1),
        lambda rng, n: MARRON_WAND[9].sample(rng, n).round(1),
        lambda rng, n: rng.normal(rng.integers(0, 4, n), 1e-5),
    ],
)
def test_counts_scores_and_sharp_peaks_are_neither_heaps_nor_atoms(draw):
    rng = np.random.default_rng(5)
    for size in (100, 1000, 30_000):
        x = draw(rng, size)
        found = read(x)
        assert not found.atoms.any()
        assert len(found.layers) <= 1
        assert found.values.size >= 0.99 * np.unique(x).size


@st.composite
def columns(draw):
    """Skewed values at up to three precisions, on any axis, with some zeros."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.sampled_from([1, 2, 5, 30, 300, 3000]))
    unit = rng.choice(draw(st.lists(st.sampled_from([1e-9, 0.1, 1, 2.54]), min_size=1)), size)
    x = unit * np.round(rng.gamma(draw(st.sampled_from([0.5, 20])), size=size) / unit)
    x *= rng.random(size) > draw(st.floats(0, 1))
    return draw(st.sampled_from([np.positive, np.negative, np.log1p]))(x)


@given(columns())
def test_any_reading_keeps_every_count_around_its_value(x):
    found = read(x)
    total = found.exact + found.atoms
    for rows, starts, stops, counts, _ in found.layers:
        total[rows] += counts
        assert (starts < found.values[rows]).all() and (found.values[rows] < stops).all()
        assert (starts[1:] >= stops[:-1]).all() and (counts > 0).all()
    np.testing.assert_allclose(total, found.counts)
    assert found.counts.sum() == x.size
    assert min(found.exact.min(), found.atoms.min()) >= 0
    np.testing.assert_array_equal(recorded_intervals(x, 0), [x, x, 0 * x])


@pytest.mark.parametrize(("count", "support"), [(280, None), (570, (0, None))])
def test_an_atom_is_in_every_curve_and_survives_saving(count, support, tmp_path):
    x = np.r_[np.zeros(count), np.random.default_rng(6).gamma(3, size=1000 - count)]
    ptjax.fit_density(x[::2], support=support).update(x[1::2]).save(tmp_path / "fit.npz")
    fit, share = ptjax.load(tmp_path / "fit.npz"), count / 1000
    assert fit.cdf(0) - fit.cdf(-1e-12) == pytest.approx(share, abs=0.001)
    assert fit.cdf([-1, 0, 1]) + fit.survival([-1, 0, 1]) == pytest.approx(1)
    levels = np.array([fit.cdf(0) + 1e-6, 0.9])
    np.testing.assert_allclose(fit.cdf(fit.quantile(levels)), levels)
    np.testing.assert_array_equal(fit.quantile([0.02, share - 0.01, 1]), [0, 0, np.inf])
    assert fit.mean() == pytest.approx(x.mean(), abs=stats.sem(x))
    draws = fit.draws(200)
    assert draws.cdf(0).std() == pytest.approx(np.sqrt(share * (1 - share) / 1000), rel=0.2)
    np.testing.assert_allclose(draws.cdf(draws.quantile(0.9)).diagonal(), 0.9)
    assert f"Atoms: {share:g} at 0" in repr(fit)


def test_atoms_on_both_bounds_of_rounded_values_are_plotted():
    x = np.random.default_rng(7).normal(0.5, 0.4, 2000).clip(0, 1)
    fit = ptjax.fit_density(x.round(2), support=(0, 1))
    np.testing.assert_allclose(fit.atom_masses, [np.mean(x == 0), np.mean(x == 1)], atol=0.005)
    assert (fit.cdf(1), fit.survival(1), fit.quantile(0.95)) == pytest.approx((1, 0, 1))
    (ax,) = fit.plot().axes
    assert [text.xy[0] for text in ax.texts] == [0, 1]
    plt.close(ax.figure)


def test_an_atom_outlives_the_compression_of_a_large_fit():
    x = np.r_[np.zeros(20_000), np.random.default_rng(8).normal(size=80_000)]
    fit = ptjax.fit_density(x).update([0, 0, 1.5])
    assert fit.data.values.size == 1
    assert fit.atom_masses == pytest.approx([20_002.5 / 100_004])


def test_one_distinct_value_with_a_stated_rounding_fills_its_interval():
    fit = ptjax.fit_density([3.0] * 50, rounding=1)
    assert fit.cdf(3.5) - fit.cdf(2.5) > 0.9 and fit.cdf(3.0) == pytest.approx(0.5, abs=0.05)
