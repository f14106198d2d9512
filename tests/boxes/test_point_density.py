import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln

import ptjax
from ptjax.boxes.grid import Grid
from ptjax.boxes.mixture import NormalMixture

DEPTH = 8  # One depth, so that the recursion compiles once.


def banana(rng, n):
    x = rng.normal(size=n)
    return np.c_[x, x**2 / 2 + rng.normal(0, 0.4, n)]


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame(banana(np.random.default_rng(0), 600) * [1, 10], columns=["a", "$b"])


@pytest.fixture(scope="module")
def fit(frame):
    return ptjax.fit_density(frame, depth=DEPTH)


def test_the_recursion_on_boxes_matches_enumerating_every_trees_states():
    grid, prior = Grid(2, 3), ptjax.OptionalTree(0.3, 0.7)
    counts = np.random.default_rng(0).integers(0, 6, 8).astype(float)

    def evidence(counts, shift):
        # A 4 × 2 grid: halve the rows, the columns, and the rows again.
        leaves = np.roll(counts, -shift).reshape(2, 2, 2).transpose(0, 2, 1).ravel()
        halves = [part.reshape(2, -1).sum(1) for k in (1, 2, 4) for part in np.split(leaves, k)]
        splits = [np.exp(betaln(*(0.7 + n)) - betaln(0.7, 0.7)) * 2 ** n.sum() for n in halves]
        total = 0
        for goes_on in itertools.product((0, 1), repeat=7):
            term = 1
            for node, own in enumerate(goes_on):
                is_free = node == 0 or goes_on[(node - 1) // 2]
                term *= (0.7 * splits[node] if own else 0.3) if is_free else 1 - own
            total += term
        return total

    expected = [
        np.mean([evidence(counts + one, s) / evidence(counts, s) for s in range(8)])
        for one in np.eye(8)
    ]
    np.testing.assert_allclose(grid.mean_density(prior.states(3), counts), expected, rtol=1e-9)


@pytest.mark.parametrize("dimensions", [2, 3, 4, 5])
def test_each_node_of_the_unshifted_tree_is_a_box(dimensions):
    grid = Grid(dimensions, 11)
    corners = np.array(np.unravel_index(grid.leaves, grid.shape))
    for level in range(12):
        sides = np.ptp(corners.reshape(dimensions, 2**level, -1), axis=-1) + 1
        assert (sides.prod(axis=0) == 2 ** (11 - level)).all()
        assert sides.max() <= 2 * sides.min()


def test_the_base_maps_its_own_draws_to_a_uniform_cube():
    rng = np.random.default_rng(0)
    means, roots = rng.normal(size=(2, 3)), rng.normal(size=(2, 3, 3))
    laws = [stats.multivariate_normal(m, r @ r.T) for m, r in zip(means, roots, strict=True)]
    x = np.r_[laws[0].rvs(1000, rng), laws[1].rvs(3000, rng)]
    base = NormalMixture(np.array([0.25, 0.75]), means, roots).mapped(np.eye(3))
    cube, log_density = base.to_cube(x)
    np.testing.assert_allclose(np.exp(log_density), laws[0].pdf(x) / 4 + laws[1].pdf(x) * 0.75)
    assert stats.chisquare(np.histogramdd(cube, 4, [(0, 1)] * 3)[0].ravel()).pvalue > 0.01


def test_marginals_conditionals_and_samples_match_quadrature_of_the_joint(fit):
    a, b = np.linspace(-6, 6, 201), np.linspace(-40, 140, 301)
    joint = fit.pdf(np.stack(np.meshgrid(a, b, indexing="ij"), axis=-1))
    of_a, of_b = np.trapezoid(joint, b), np.trapezoid(joint, a, axis=0)
    assert np.trapezoid(of_a, a) == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(fit.marginal("a").pdf(a), of_a, atol=0.01 * of_a.max())
    np.testing.assert_allclose(fit.marginal([1]).pdf(b), of_b, atol=0.01 * of_b.max())
    given = fit.conditional({"$b": b[92]})
    np.testing.assert_allclose(given.pdf(a), joint[:, 92] / of_b[92], rtol=0.01)
    for drawn, line, curve in (
        (fit.sample(20_000)[:, 1], b, of_b),
        (given.sample(20_000)[:, 0], a, joint[:, 92]),
    ):
        below = (np.cumsum(curve) - curve / 2) / curve.sum()
        assert stats.kstest(np.interp(drawn, line, below), "uniform").statistic < 0.015


def test_the_fit_is_near_the_truth_and_its_band_covers_it(fit):
    x = banana(np.random.default_rng(1), 1000)
    truth = stats.norm.pdf(x[:, 0]) * stats.norm.pdf(x[:, 1], x[:, 0] ** 2 / 2, 0.4) / 10
    band = fit.band(x * [1, 10])
    assert 2 * np.maximum(1 - band["estimate"] / truth, 0).mean() < 0.2
    assert ((band["lower"] < truth) & (truth < band["upper"])).mean() > 0.8
    ratios = fit.pdf_draws(x * [1, 10]).mean(axis=0) / band["estimate"]
    assert np.median(abs(ratios - 1)) < 0.025


def test_the_summary_has_the_samples_own_values_and_errors(fit, frame):
    summary, error = fit.summary(), frame["a"].sem()
    assert summary.loc["mean of a", "mean"] == pytest.approx(frame["a"].mean(), abs=error / 2)
    assert summary.loc["mean of a", "sd"] == pytest.approx(error, rel=0.35)
    for name, value in {
        "sd of $b": frame["$b"].std(),
        "75% quantile of $b": frame["$b"].quantile(0.75),
        "correlation of a and $b": frame.corr().iloc[0, 1],
    }.items():
        assert summary.loc[name, "lower"] < value < summary.loc[name, "upper"]


def test_five_dimensions_give_a_normals_marginal_and_conditional():
    covariance = 0.5 + 0.5 * np.eye(5)
    x = np.random.default_rng(0).multivariate_normal(np.arange(5), covariance, 5000)
    fit, at = ptjax.fit_density(x, depth=DEPTH), np.array([[3, 1], [3.5, 2], [2.2, 0.5]])
    truth = stats.multivariate_normal([3, 1], covariance[:2, :2]).pdf(at)
    np.testing.assert_allclose(fit.marginal([3, 1]).pdf(at), truth, rtol=0.08)
    given = fit.conditional({4: 5}).marginal([0, 2]).conditional({2: 3})
    truth = stats.norm(2 / 3, np.sqrt(2 / 3)).pdf([0, 0.7, 1.5])
    np.testing.assert_allclose(given.pdf([0, 0.7, 1.5]), truth, rtol=0.1)
    assert "column 0 given column 4 = 5, column 2 = 3" in repr(given)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_awkward_tables_give_a_density_that_follows_their_units(seed):
    rng = np.random.default_rng(seed)
    dimensions, n = 2 + seed % 4, rng.choice([8, 40, 300])
    x = rng.standard_t(rng.choice([1, 30]), (n, dimensions)) @ rng.normal(size=(dimensions,) * 2)
    x[0] *= rng.choice([1, 1e12])
    x[: n // 3, 1] *= rng.choice([0, 1])
    scales = 2.0 ** rng.integers(-200, 200, dimensions)
    fit, scaled = (ptjax.fit_density(each, depth=DEPTH, rounding=0) for each in (x, x * scales))
    assert np.isfinite(fit.log_pdf(np.r_[x, fit.sample(50), 1e30 * x])).all()
    expected = fit.log_pdf(x) - np.log(scales).sum()
    np.testing.assert_allclose(scaled.log_pdf(x * scales), expected, atol=1e-6)


def test_a_far_outlier_leaves_the_rest_alone():
    x = np.random.default_rng(0).normal(size=(500, 2))
    fit = ptjax.fit_density(np.r_[x, [[1e15, 1e15]]], depth=DEPTH)
    assert np.median(abs(fit.log_pdf(x) - stats.norm.logpdf(x).sum(axis=1))) < 0.15


def test_a_frequency_table_of_rounded_points_is_smooth_and_equals_its_rows():
    x = np.random.default_rng(0).normal(0, 2, (2000, 2)).round()
    rows, counts = np.unique(x, axis=0, return_counts=True)
    fit, at = ptjax.fit_density(x, depth=DEPTH), np.array([[0, 0], [0.5, 0.5], [1, -0.5]])
    np.testing.assert_allclose(fit.pdf(at), stats.norm(0, 2).pdf(at).prod(axis=1), rtol=0.15)
    table = ptjax.fit_density(np.r_[rows, [[np.nan, 0]]], weights=[*counts, 0], depth=DEPTH)
    np.testing.assert_array_equal(table.pdf(at), fit.pdf(at))


def test_uneven_weights_are_not_read_as_rounding():
    x = np.random.default_rng(0).normal(size=(500, 2))
    fit = ptjax.fit_density(x, weights=np.random.default_rng(1).lognormal(size=500), depth=DEPTH)
    assert "Base: 1 normal component" in repr(fit)
    assert "Rounded" not in repr(fit)


def test_points_are_read_by_name_and_shape(fit, frame):
    expected = fit.pdf(frame.to_numpy()[:5])
    np.testing.assert_array_equal(fit.pdf(frame[["$b", "a"]][:5].assign(c="text")), expected)
    np.testing.assert_allclose(fit.marginal(["$b", "a"]).pdf(frame.to_numpy()[:5, ::-1]), expected)
    np.testing.assert_array_equal(fit.pdf([[np.nan, 0], [np.inf, 0], [1e300, 0]]), [np.nan, 0, 0])
    assert fit.pdf(np.zeros((0, 2))).shape == (0,)
    one, column = (ptjax.fit_density(x, depth=DEPTH) for x in (frame[["a"]], frame["a"]))
    assert one.pdf(0.3) == column.pdf(0.3)


def test_a_saved_conditional_loads_as_data(fit, tmp_path):
    given = fit.conditional({"a": 1})
    given.save(tmp_path / "fit.npz")
    loaded = ptjax.load(tmp_path / "fit.npz")
    assert repr(loaded) == repr(given)
    pd.testing.assert_frame_equal(loaded.band([0, 5]), given.band([0, 5]))


def test_plots_of_one_column_and_of_every_pair(fit):
    assert fit.conditional({"$b": 3}).plot().axes[0].get_title() == r"given \$b = 3"
    three = ptjax.fit_density(np.random.default_rng(0).normal(size=(50, 3)), depth=DEPTH)
    assert sum(ax.get_visible() for ax in three.plot().axes) == 6
    plt.close("all")


X = np.random.default_rng(0).normal(size=(30, 2))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros((30, 6)), {}, "6 dimensions, and the limit is 5"),
        (X.T, {}, "transpose it"),
        (np.zeros((4, 3, 2)), {}, r"must be \(points, dimensions\)"),
        ([[1, 2], [3]], {}, "must hold numbers"),
        (X[:0], {}, "no points"),
        (X[:2], {}, "needs at least 3"),
        (np.r_[X, [[0, np.nan]]], {}, r"x\[:, 1\] is nan in row 30"),
        (np.c_[X, np.ones(30)], {}, "column 2 is constant"),
        (np.c_[X, 3 - 2 * X[:, 1]], {}, "column 1 and column 2 are collinear"),
        (pd.DataFrame(X, columns=["a", "a"]), {}, "only once"),
        (X, {"weights": [1, 2]}, "30 numbers"),
        (X, {"rounding": [0, 0, 0]}, "3 units"),
        (X, {"depth": 17}, "from 2 to 16"),
        (X, {"prior": "plain"}, "for points it must be"),
        (X, {"support": (0, None)}, "support is for one column"),
        (X, {"base": object()}, "base is for one column"),
        (X, {"shift": False}, "shift is for one column"),
        (X, {"num_samples": 10}, "num_samples is for one column"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.fit_density(x, **options)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("pdf", np.zeros((4, 3)), "has 2 dimensions"),
        ("pdf", pd.DataFrame(X), "it needs"),
        ("plot", 0.5, "level sets a curve's band"),
        ("marginal", "c", "no column 'c'"),
        ("marginal", ["a", 0], "only once"),
        ("conditional", {"a": 0, "$b": 0}, "leave at least one free"),
        ("conditional", {"a": np.nan}, "one finite number"),
        ("conditional", [0], "must map columns"),
    ],
)
def test_bad_questions_are_named(fit, method, argument, message):
    with pytest.raises(ptjax.InputError, match=message):
        getattr(fit, method)(argument)
