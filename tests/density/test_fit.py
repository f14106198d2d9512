import logging
import pickle
from itertools import permutations

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ptjax
from benchmarks.density_cases import MARRON_WAND

CLAW = MARRON_WAND[9]
X = CLAW.sample(np.random.default_rng(0), 2000)
GRID = np.linspace(-4, 4, 4001)


@pytest.fixture(scope="module")
def fit():
    return ptjax.fit_density(X)


def l1_error(fit, pdf, grid=GRID):
    return np.trapezoid(abs(fit.pdf(grid) - pdf(grid)), grid)


def test_beats_a_kernel_estimate_at_its_best_bandwidth_on_a_peaked_density():
    density = MARRON_WAND[3]
    x, grid = density.sample(np.random.default_rng(1), 2000), GRID[::4]
    kernels = (stats.gaussian_kde(x, factor) for factor in (0.04, 0.06, 0.09, 0.13))
    best = min(l1_error(kernel, density.pdf, grid) for kernel in kernels)
    assert l1_error(ptjax.fit_density(x), density.pdf, grid) < best


def test_default_is_smoother_than_one_tree(fit):
    def largest_step(fit):
        return abs(np.diff(fit.pdf(GRID))).max()

    assert largest_step(fit) < largest_step(ptjax.fit_density(X, shift=False)) / 5


def test_curves_agree_with_each_other(fit):
    fine = np.linspace(-12, 12, 200_001)
    pdf, levels = fit.pdf(fine), np.array([1e-9, 0.01, 0.3, 0.9, 1 - 1e-9])
    np.testing.assert_allclose(np.cumsum(pdf) * 24 / 200_000, fit.cdf(fine), atol=1e-4)
    np.testing.assert_allclose(fit.cdf(fit.quantile(levels)), levels, rtol=1e-9)
    np.testing.assert_allclose(fit.survival(GRID) + fit.cdf(GRID), 1)
    slope = -(np.log(fit.survival(9.001)) - np.log(fit.survival(9.0))) / 0.001
    assert fit.hazard(9.0) == pytest.approx(slope)
    assert fit.mean() == pytest.approx(np.trapezoid(fine * pdf, fine), abs=1e-4)
    assert fit.sd() ** 2 + fit.mean() ** 2 == pytest.approx(
        np.trapezoid(fine**2 * pdf, fine), abs=1e-4
    )
    np.testing.assert_array_equal(fit.cdf([-np.inf, np.nan]), [0, np.nan])
    np.testing.assert_array_equal(fit.pdf([-np.inf, np.inf, np.nan]), [0, 0, np.nan])
    np.testing.assert_array_equal(fit.quantile([0, 1]), [-np.inf, np.inf])


def test_draws_average_to_the_exact_mean_and_have_the_sampling_spread(fit):
    points = np.linspace(-1.5, 1.5, 31)
    for curve in ("pdf", "cdf"):
        draws = getattr(fit.draws(), curve)(points)
        z = (draws.mean(axis=0) - getattr(fit, curve)(points)) / stats.sem(draws)
        assert abs(z).max() < 4
    truth = CLAW.cdf(points)
    np.testing.assert_allclose(draws.std(axis=0), np.sqrt(truth * (1 - truth) / X.size), rtol=0.2)
    assert fit.summary().loc["mean", "sd"] == pytest.approx(stats.sem(X), rel=0.15)


def test_the_seed_fixes_the_draws_and_nothing_compiles_twice(fit, caplog):
    first = fit.draws(3).masses
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        assert np.array_equal(ptjax.fit_density(X).draws(3).masses, first)
        assert not np.array_equal(ptjax.fit_density(X, seed=1).draws(3).masses, first)
        ptjax.fit_density(X[:77] ** 2, support=(0, None)).draws(60)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-9), (5e4, 1e3), (1e9, 1), (0, -1e9)])
def test_units_do_not_matter(fit, shift, scale):
    moved = ptjax.fit_density(shift + scale * X)
    assert (
        np.trapezoid(abs(moved.pdf(shift + scale * GRID) * abs(scale) - fit.pdf(GRID)), GRID) < 1e-3
    )
    assert moved.log_evidence + X.size * np.log(abs(scale)) == pytest.approx(
        fit.log_evidence, abs=0.1
    )


@pytest.mark.parametrize(("unit", "stated"), [(0.1, None), (0.5, None), (1.0, None), (0.5, 0.5)])
def test_rounded_values_give_no_spikes(unit, stated):
    x = unit * np.round(np.random.default_rng(2).normal(size=50_000) / unit)
    assert l1_error(ptjax.fit_density(x, rounding=stated), stats.norm.pdf) < 0.025
    assert l1_error(ptjax.fit_density(x, rounding=0), stats.norm.pdf) > 0.5


@pytest.mark.parametrize(
    ("truth", "support", "sign"),
    [
        (stats.expon(), (0, None), 1),
        (stats.gamma(0.4), (None, 0), -1),
        (stats.beta(0.5, 2), (0, 1), 1),
        (stats.lognorm(3), (0, np.inf), 1),
    ],
)
def test_data_piled_against_a_bound(truth, support, sign):
    fit = ptjax.fit_density(sign * np.r_[0, truth.rvs(5000, random_state=3)], support=support)
    masses = sign * np.diff(fit.cdf(sign * truth.ppf(np.linspace(0, 1, 51))))
    assert masses.sum() == pytest.approx(1, abs=1e-12)
    assert abs(masses - 0.02).sum() < 0.05
    assert fit.pdf(-sign * 1e-9) == 0


@pytest.mark.parametrize("others", [[1e9], 1e5 + np.linspace(-2, 2, 1000)])
def test_far_values_do_not_blur_the_rest(others):
    x = np.r_[np.random.default_rng(4).normal(size=1000), others]
    share = 1000 / x.size
    assert l1_error(ptjax.fit_density(x), lambda x: share * stats.norm.pdf(x)) < 0.12 * share


def test_a_frequency_table_is_its_rows_written_out():
    values, counts = np.unique(X.round(1), return_counts=True)
    table = ptjax.fit_density(np.r_[values, np.nan], weights=np.r_[counts, 0])
    np.testing.assert_allclose(table.pdf(GRID), ptjax.fit_density(X.round(1)).pdf(GRID))


def test_small_batches_give_exactly_the_whole_fit(fit):
    low, high = np.split(np.sort(X), 2)
    np.testing.assert_allclose(ptjax.fit_density(high).update(low).pdf(GRID), fit.pdf(GRID))


def test_large_sorted_batches_need_bounded_space():
    x = np.sort(CLAW.sample(np.random.default_rng(5), 400_000))
    first, *rest = np.split(x, 4)
    fit = ptjax.fit_density(first)
    for batch in rest:
        fit = fit.update(batch)
    whole = ptjax.fit_density(x)
    assert fit.data.values.size + fit.data.knots.size < 20_000
    assert fit.data.total == x.size
    assert l1_error(fit, whole.pdf) < l1_error(whole, CLAW.pdf) / 10


@given(
    st.lists(
        st.floats(-1e12, 1e12).map(lambda x: round(x, 9)), min_size=2, max_size=30, unique=True
    )
)
def test_any_sample_gives_a_proper_density(x):
    fit = ptjax.fit_density(x)
    assert fit.masses.sum() == pytest.approx(1)
    assert fit.posterior.counts.sum() == pytest.approx(len(x))
    assert np.isfinite(fit.log_pdf(x)).all()
    assert np.isfinite([fit.log_evidence, fit.sd()]).all()


@st.composite
def samples(draw):
    """Values that may be skewed and tied, with whole weights, and a support that holds them."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, shape = draw(st.integers(20, 300)), draw(st.sampled_from([0.5, 2, 50]))
    x = (rng.gamma(shape, size=size) / shape**0.5).round(draw(st.sampled_from([1, 12])))
    weights = rng.integers(1, draw(st.sampled_from([2, 4])), size)
    return x, weights, draw(st.sampled_from([(-np.inf, np.inf), (0, np.inf), (0, x.max())]))


@given(samples())
def test_a_density_integrates_to_one_on_its_support(sample):
    x, weights, support = sample
    fit = ptjax.fit_density(x, weights=weights, support=support)
    # The density is flat between edges, and falls smoothly in the tails.
    edges, far = fit.cells.edges[np.isfinite(fit.cells.edges)], np.geomspace(1e-6, 1e4, 4000)
    grid = np.r_[edges[0] - far[::-1], edges, edges[-1] + far]
    masses = fit.pdf((grid[:-1] + grid[1:]) / 2) * np.diff(grid)
    assert masses.sum() == pytest.approx(1, abs=1e-6)
    assert not masses[(grid[1:] <= support[0]) | (grid[:-1] >= support[1])].any()


@settings(max_examples=10)
@given(samples(), st.integers(0, 2**32), st.floats(0.4, 0.6))
def test_row_order_and_batches_do_not_matter(sample, seed, share):
    x, weights, support = sample
    order = np.random.default_rng(seed).permutation(x.size)
    first, second = np.split(order, [int(share * x.size)])

    def fit_to(rows):
        return ptjax.fit_density(x[rows], weights=weights[rows], support=support)

    whole = fit_to(slice(None))
    batched = [fit_to(a).update(x[b], weights[b]) for a, b in permutations([first, second])]
    for other in (fit_to(order), *batched):
        np.testing.assert_array_equal(other.pdf(x), whole.pdf(x))
        assert other.log_evidence == whole.log_evidence


@given(samples(), st.floats(-9, 9), st.floats(-1e3, 1e3))
def test_results_follow_a_change_of_units(sample, log_scale, offset):
    x, weights, support = sample

    def convert(values):
        return 10**log_scale * (np.asarray(values) + offset)

    fit = ptjax.fit_density(x, weights=weights, support=support)
    moved = ptjax.fit_density(convert(x), weights=weights, support=convert(support))
    np.testing.assert_allclose(moved.cdf(convert(x)), fit.cdf(x), atol=1e-4)
    assert moved.sd() == pytest.approx(10**log_scale * fit.sd(), rel=1e-3)
    log_jacobian = weights.sum() * log_scale * np.log(10)
    assert moved.log_evidence + log_jacobian == pytest.approx(fit.log_evidence, abs=0.05)


def test_saving_keeps_the_fit(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    loaded = ptjax.load(tmp_path / "fit.npz")
    assert repr(loaded) == repr(fit)
    assert "The posterior is exact" in repr(loaded)
    assert loaded.diagnostics.converged
    assert loaded.log_evidence_se == 0
    np.testing.assert_array_equal(loaded.draws(2).pdf(GRID), fit.draws(2).pdf(GRID))
    np.testing.assert_array_equal(loaded.update([7.0]).masses, fit.update([7.0]).masses)
    with pytest.raises(ptjax.InputError, match="needs no base"):
        ptjax.load(tmp_path / "fit.npz", base=dist.Normal())


@pytest.mark.parametrize("decimals", [1, 12])
def test_a_fit_can_go_to_another_process_and_shows_digits_far_from_zero(decimals):
    fit = pickle.loads(pickle.dumps(ptjax.fit_density(1e9 + X.round(decimals))))
    shown = repr(fit).split("Quartiles: ")[1].splitlines()[0].split(", ")
    np.testing.assert_allclose(
        np.array(shown, float) - 1e9, np.quantile(X, [0.25, 0.5, 0.75]), atol=0.05
    )


def test_common_bases_are_saved_and_others_are_asked_for(tmp_path):
    class Mine(dist.Uniform):
        pass

    for base, code in ((dist.Uniform(-5, 5), {}), (Mine(-5, 5), {"base": Mine(-5, 5)})):
        fit = ptjax.fit_density(X, base=base, prior=ptjax.OptionalTree(), depth=4)
        fit.save(tmp_path / "fit.npz")
        assert ptjax.load(tmp_path / "fit.npz", **code).pdf(0.3) == fit.pdf(0.3)
    with pytest.raises(ptjax.InputError, match="was a Mine: pass it again"):
        ptjax.load(tmp_path / "fit.npz")


@pytest.mark.parametrize("curve", ["pdf", "hazard", "quantile"])
def test_plot_shows_the_curve(fit, curve):
    (ax,) = fit.plot(curve, label="$ and $").axes
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, getattr(fit, curve)(x))
    assert r"\$ and \$" in (ax.get_xlabel(), ax.get_ylabel())
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1, np.nan, 2], {}, "x is nan in row 1"),
        ([1, 2, -np.inf], {}, "x is -inf in row 2"),
        ([1, -2, 3], {"support": (0, None)}, "x is -2 in row 1.*support"),
        ([], {}, "no values"),
        ([3, 3], {}, "only the value 3"),
        (np.ones((2, 2, 2)), {}, "points, dimensions"),
        ([1, 2], {"weights": [1, -1]}, "weights is -1 in row 1"),
        ([1, 2], {"weights": [1, 1, 1]}, "weights has shape"),
        ([1, 2], {"support": (3, 0)}, "support is"),
        ([1, 1.25], {"rounding": 1}, "1 and 1.25 are closer"),
        ([1, 2], {"rounding": "0.1"}, "rounding is '0.1'"),
        ([1, 2], {"shift": "no"}, "shift is 'no'"),
        ([1, 2], {"depth": 30}, "depth is 30"),
        ([1, 2], {"prior": "adaptive"}, "prior is 'adaptive'"),
        ([1, 2], {"num_samples": 10}, "for censored data"),
        ([1, 2], {"base": dist.Uniform(0, 3), "depth": 4, "support": (0, 3)}, "base sets"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.fit_density(x, **options)
