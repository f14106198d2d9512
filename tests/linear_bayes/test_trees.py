"""Rules and moments for Pólya trees."""

import math
from itertools import product

import jax
import matplotlib.pyplot as plt
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import poch

import ptjax
from ptjax.linear_bayes import full_bayes
from tests.linear_bayes import oracles

DEPTH = 3
SPLITS = {"": (1.0, 2, 6), "1": (2.5, 3, 5), "10": (1.5, 0.5, 1)}


def uniform_tree(**options):
    return ptjax.PolyaTree(dist.Uniform(0.0, 1.0), DEPTH, **options)


def simulate(tree, draws, n):
    """Cell masses and samples from a `uniform_tree`, by NumPy alone."""
    rng, alpha = np.random.default_rng(0), np.asarray(tree.alpha, float)
    masses = np.ones((draws, 1))
    for level in range(DEPTH):
        left = rng.beta(*alpha[2**level - 1 : 2 ** (level + 1) - 1].T, masses.shape)
        masses = np.stack([masses * left, masses * (1 - left)], axis=-1).reshape(draws, -1)
    cells = np.sum(rng.random((draws, n, 1)) > masses.cumsum(axis=1)[:, None], axis=-1)
    return masses, (cells + rng.random((draws, n))) / 2**DEPTH


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4 * draws.std() / math.sqrt(len(draws))


@pytest.fixture(scope="module")
def posterior():
    return uniform_tree().update([0.05, 0.1, 0.3, 0.95])


@pytest.fixture(scope="module")
def rule(posterior):
    return ptjax.bayes_polynomial(posterior, moment=2, degree=4, sample_size=5)


@pytest.fixture(scope="module")
def oracle_at_1000():
    levels = np.repeat(np.arange(1, DEPTH + 1), 2 ** np.arange(DEPTH))
    moments = oracles.tree_moments(
        np.c_[levels, levels] ** 2, oracles.normal_cells(1000, DEPTH, 20)
    )
    return {n: oracles.power_sum_rule(moments, 1, 10, n) for n in (1, 1000)}


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 1000])
def test_degree_ten_far_from_zero_matches_high_precision(precision, oracle_at_1000, n):
    rule = ptjax.bayes_polynomial(ptjax.PolyaTree(dist.Normal(1000.0, 1.0), DEPTH), 1, 10, n)
    expected, risk = oracle_at_1000[n]
    x = np.random.default_rng(0).normal([[999.0], [1000.0], [1000.5]], [[0.5], [1], [1]], (3, n))
    assert_allclose(rule(x), [expected(sample) for sample in x], rtol=0, atol=1e-8)
    assert rule.risk == pytest.approx(risk, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("seen", [0, 10**6])
def test_lognormal_base_matches_high_precision(x64, seen):
    tree = ptjax.PolyaTree(dist.LogNormal(), cut_points=[0.5, 1, 2])
    tree = tree.update_cells(seen * np.array([4, 1, 2, 3]))
    cells = oracles.cell_moments(
        lambda k, x: mpmath.exp(mpmath.mpf(k * k) / 2) * mpmath.ncdf(mpmath.log(x) - k),
        [0, 0.5, 1, 2, np.inf],
        14,
    )
    expected, risk = oracles.power_sum_rule(oracles.tree_moments(tree.alpha, cells), 2, 7, 20)
    rule, x = ptjax.bayes_polynomial(tree, 2, 7, 20), np.random.default_rng(0).lognormal(size=20)
    assert rule(x) == pytest.approx(expected(x), abs=1e-8)
    assert rule.risk == pytest.approx(risk, rel=1e-8)


def test_unbalanced_posterior_gives_the_papers_full_monomial_rule(precision):
    tree = ptjax.PolyaTree.from_splits((0, 4), SPLITS).update([0.5, 1.2, 3.0])
    cells = oracles.uniform_cells([0, 1, 1.5, 2.5, 4], 8)
    moments = oracles.tree_moments(tree.alpha, cells, list(SPLITS))
    expected, risk = oracles.monomial_rule(moments, 2, 4, 3)
    rule = ptjax.bayes_polynomial(tree, 2, 4, 3)
    found = rule.monomial_coefficients()
    assert_allclose([found[oracles.key(j)] for j in expected], list(expected.values()), 1e-8)
    assert rule.risk == pytest.approx(risk, rel=1e-10)


def gompertz_moment(k):
    return float(mpmath.quad(lambda x: x**k * mpmath.exp(x - mpmath.expm1(x) / 2) / 2, range(8)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "second", "sixth"),
    [
        (dist.Laplace(0.3, 1.0), 2.09, 720 + 360 * 0.3**2 + 30 * 0.3**4 + 0.3**6),
        (dist.Beta(0.25, 0.125), *(poch(0.25, [2, 6]) / poch(0.375, [2, 6]))),
        (dist.Pareto(0.25, 6.5), 0.25**2 * 6.5 / 4.5, 0.25**6 * 6.5 / 0.5),
        (dist.Gompertz(0.5, 1.0), gompertz_moment(2), gompertz_moment(6)),
    ],
    ids=["kink", "poles", "heavy tails", "no survival function"],
)
def test_awkward_bases_are_integrated_accurately(x64, base, second, sixth):
    moments = ptjax.mixed_moments(ptjax.PolyaTree(base, cut_points=[0.5]), 6)
    assert_allclose([moments[2,], moments[6,]], [second, sixth], rtol=1e-10)


def test_a_base_needs_only_the_moments_that_the_rule_uses():
    with jax.enable_x64(True):
        tree = ptjax.PolyaTree(dist.Pareto(0.25, 4.5), cut_points=[0.5])
        at_the_limit = ptjax.PolyaTree(dist.Pareto(0.25, 4.0), cut_points=[0.5])
    assert ptjax.bayes_polynomial(tree, moment=4, degree=2).risk > 0
    for each, degree in ((tree, 3), (at_the_limit, 2)):
        with pytest.raises(ptjax.InputError, match=f"moment of order {2 * degree} of the base"):
            ptjax.bayes_polynomial(each, degree=degree)


def test_dirichlet_process_rule_is_linear_and_fully_bayes():
    mass, n, lost = 3.0, 7, 4.0**-8
    tree = ptjax.PolyaTree(dist.Uniform(0, 1), 8, mass, schedule=ptjax.DirichletProcess())
    rule, x = ptjax.bayes_polynomial(tree, degree=1, sample_size=n), np.linspace(0, 0.6, n)
    # The finite tree is not random inside its cells, which hold 4⁻⁸ of the variance.
    assert rule(x) == pytest.approx((mass / 2 + x.sum()) / (mass + n), abs=lost)
    risks = rule.risk_table().loc[1, ["risk", "full_bayes_risk"]]
    assert_allclose(risks, mass / (12 * (mass + 1) * (mass + n)), rtol=2 * lost)
    between = (1 - lost) / (12 * (mass + 1))
    assert rule.risk == pytest.approx(1 / (1 / between + n / (1 / 12 - between)), rel=1e-12)


def test_zero_concentration_draws_one_cell():
    rule = ptjax.bayes_polynomial(uniform_tree(concentration=0), degree=1, sample_size=2)
    within = 1 / (12 * 4**DEPTH)
    assert rule.risk == pytest.approx(1 / (1 / (1 / 12 - within) + 2 / within))
    assert rule.risk_table()["full_bayes_risk"][0] == pytest.approx(0, abs=1e-15)


def test_mixed_moments_agree_with_simulation(posterior):
    masses, _ = simulate(posterior, 100_000, 0)
    powers = masses @ oracles.uniform_cells(np.linspace(0, 1, 9), 4).astype(float).T
    raw, central = (ptjax.mixed_moments(posterior, 4, central=each) for each in (False, True))
    centred = powers - [1, *(raw[k,] for k in range(1, 5))]
    assert len(raw) == 11
    for term in raw:
        assert_mean(powers[:, term].prod(axis=1), raw[term])
        assert_mean(centred[:, term].prod(axis=1), central[term])


def test_stating_a_trees_moments_gives_its_rule(posterior):
    stated = ptjax.StatedMoments(ptjax.mixed_moments(posterior, 4))
    rules = [ptjax.bayes_polynomial(prior, 1, 2, 50) for prior in (posterior, stated)]
    assert_allclose(rules[0].coefficients, rules[1].coefficients, atol=1e-10)


def test_prior_variance_of_the_mean_under_the_default_tree():
    rule = ptjax.bayes_polynomial(ptjax.PolyaTree(dist.Uniform(0, 1)), degree=0)
    assert rule.risk == pytest.approx(0.0220731824, abs=5e-11)
    assert rule(0.9) == pytest.approx(0.5)


def test_risk_is_the_simulated_squared_error(posterior, rule):
    masses, x = simulate(posterior, 100_000, 5)
    truth = masses @ oracles.uniform_cells(np.linspace(0, 1, 9), 2)[2].astype(float)
    assert_mean((rule(x) - truth) ** 2, rule.risk)


@given(
    st.lists(st.floats(0.0625, 64), min_size=14, max_size=14),
    st.integers(1, 3),
    st.sampled_from([1, 2, 7, 300]),
)
def test_risk_falls_with_degree_towards_the_full_bayes_risk(alpha, moment, n):
    tree = uniform_tree(alpha=np.reshape(alpha, (7, 2)))
    table = ptjax.bayes_polynomial(tree, moment, 4, n).risk_table()
    assert np.all(np.diff(table["risk"]) <= 0)
    assert table["efficiency"].between(0, 1).all()
    # Each degree's own fit, which knows nothing of the others, has the risk in the table.
    alone = [ptjax.bayes_polynomial(tree, moment, degree, n).risk for degree in range(4)]
    assert_allclose(table["risk"][:4], alone, rtol=1e-9)


def test_full_bayes_risk_matches_enumeration():
    tree = ptjax.PolyaTree.from_splits((0, 4), SPLITS)
    cells, risk = oracles.uniform_cells([0, 1, 1.5, 2.5, 4], 4), 0
    for sample in product(range(4), repeat=3):
        alpha, chance = np.array([split[1:] for split in SPLITS.values()], float), 1
        for cell in sample:
            for split, side in zip(
                *tree.layout.branches_to(tree.layout.cell_paths[cell]), strict=True
            ):
                chance *= alpha[split, side] / alpha[split].sum()
                alpha[split, side] += 1
        moments = oracles.tree_moments(alpha, cells, list(SPLITS))
        risk += chance * float(moments((2, 2)) - moments((2,)) ** 2)
    table = ptjax.bayes_polynomial(tree, 2, 1, 3).risk_table()
    assert table["full_bayes_risk"][1] == pytest.approx(risk, rel=1e-12)


@pytest.mark.parametrize("concentration", [0.01, 1e4])
def test_full_bayes_risk_by_simulation_matches_the_exact_one(monkeypatch, concentration):
    def first_row():
        tree = uniform_tree(concentration=concentration)
        return ptjax.bayes_polynomial(tree, sample_size=3000).risk_table().loc[0]

    exact = first_row()
    monkeypatch.setattr(full_bayes, "MAX_EXACT_WORK", 0)
    simulated = first_row()
    gap = abs(simulated["full_bayes_risk"] - exact["full_bayes_risk"])
    assert gap < 4 * simulated["full_bayes_se"] < 0.1 * exact["full_bayes_risk"]


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_rule_follows_the_units(scale):
    unit, scaled = (
        ptjax.bayes_polynomial(ptjax.PolyaTree(dist.Normal(3 * s, s), DEPTH), 2, 5, 2)
        for s in (1.0, scale)
    )
    x = np.array([2.0, 4.5])
    assert scaled(scale * x) == pytest.approx(scale**2 * unit(x), rel=1e-10, abs=0)
    assert scaled.risk == pytest.approx(scale**4 * unit.risk, rel=1e-10, abs=0)


def test_rule_works_under_jit_vmap_and_grad(precision, rule):
    x, step = np.random.default_rng(0).random((6, 5)), 1e-6 * np.eye(5)
    both = jax.jit(lambda rule, x: jax.vmap(jax.value_and_grad(rule))(x))
    values, gradients = both(rule, x)
    assert values.dtype == precision
    assert_allclose(values, rule(x), rtol=1e-6 if precision == "float32" else 1e-14)
    assert_allclose(gradients[0], (rule(x[0] + step) - rule(x[0] - step)) / 2e-6, atol=1e-6)


def test_plot_shows_the_table(rule):
    (ax,), table = rule.plot().axes, rule.risk_table()
    assert_allclose(np.array(ax.lines[0].get_ydata(), float), table["risk"][1:])
    assert_allclose(ax.lines[1].get_ydata(), table["full_bayes_risk"][0])
    plt.close(ax.figure)


def test_bad_arguments_are_refused(posterior, rule):
    no_base = ptjax.PolyaTree.from_splits((0, np.inf), {"": (1, 1, 1)})
    deep = ptjax.PolyaTree.from_parts(np.ones((2**16 - 1, 2)), None, type(posterior.layout)(16))
    for call, message in (
        (lambda: ptjax.bayes_polynomial(posterior, degree=13), "degree is 13"),
        (lambda: ptjax.bayes_polynomial(posterior, moment=0), "moment is 0"),
        (lambda: ptjax.bayes_polynomial(posterior, sample_size=2.5), "sample_size is 2.5"),
        (lambda: ptjax.bayes_polynomial({1: 0}), "must be a PolyaTree, StatedMoments"),
        (lambda: ptjax.bayes_polynomial(no_base), "pass base="),
        (lambda: ptjax.bayes_polynomial(deep, 1, 10, 100), "lower the depth or degree"),
        (lambda: jax.jit(ptjax.bayes_polynomial)(posterior), "outside jit"),
        (lambda: rule([0.1, 0.2]), "must hold the 5 observations"),
        (lambda: rule([0.1, 0.2, np.nan, 0.4, 0.5]), "x is nan in row 2"),
    ):
        with pytest.raises(ptjax.InputError, match=message):
            call()
