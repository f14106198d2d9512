import chex
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import ptjax
from ptjax.tree.beta import split_log_evidence
from ptjax.tree.layout import Balanced, Unbalanced

KEY = jax.random.key(0)
points = st.lists(st.floats(0, 1, width=32, allow_subnormal=False), min_size=5, max_size=5).map(
    np.array
)


def uniform_tree(depth=3, **options):
    return ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=depth, **options)


@given(points, points)
def test_updates_commute(x, y):
    tree = uniform_tree()
    np.testing.assert_array_equal(tree.update(x).update(y).alpha, tree.update(y).update(x).alpha)
    np.testing.assert_array_equal(tree.update(x).update(x).alpha, tree.update(x, 2).alpha)


@given(points)
def test_the_evidence_is_the_product_of_sequential_predictives(x):
    tree = ptjax.PolyaTree(dist.Normal(), cut_points=[-1, 0.2, 0.5], concentration=0.3)
    sequential = sum(tree.update(x, np.arange(5) < i).log_prob(x[i]) for i in range(5))
    np.testing.assert_allclose(tree.log_evidence(x), sequential, atol=1e-4)


@given(points)
def test_the_predictive_integrates_to_its_cdf_and_inverts(x):
    posterior = uniform_tree().update(x)
    heights = np.exp(posterior.log_prob((np.arange(16) + 0.5) / 16))
    ends = np.arange(1, 17) / 16
    np.testing.assert_allclose(posterior.cdf(ends), np.cumsum(heights) / 16, atol=1e-6)
    np.testing.assert_allclose(posterior.icdf(posterior.cdf(ends)), ends, atol=1e-5)


def test_a_cell_holds_its_left_end_and_the_last_holds_both():
    np.testing.assert_array_equal(uniform_tree(2).count([0, 0.25, 0.5, 1]), [1, 1, 1, 1])
    degenerate = uniform_tree(2, cut_points=[0.5, 0.5, 1.0])
    np.testing.assert_array_equal(degenerate.count([0.5, 1]), [0, 0, 2, 0])


def test_cut_points_keep_the_tree_centred_even_far_in_a_tail():
    tree = ptjax.PolyaTree(dist.Normal(), cut_points=[-0.3, 7.0, 8.0])
    x = np.array([-1, 0, 7.5, 9])
    np.testing.assert_allclose(tree.log_prob(x), stats.norm.logpdf(x), rtol=1e-5)
    np.testing.assert_allclose(tree.alpha.sum(axis=1), [2, 8, 8], rtol=1e-6)
    np.testing.assert_allclose(tree.alpha[0, 1], 2 * stats.norm.sf(7), rtol=1e-4)


def test_a_dirichlet_process_predicts_by_its_urn():
    tree = uniform_tree(4, concentration=2.0, schedule=ptjax.DirichletProcess())
    x, grid = np.array([0.1, 0.1, 0.7]), np.arange(1, 16) / 16
    urn = (2 * grid + (x[:, None] < grid).sum(axis=0)) / 5
    np.testing.assert_allclose(tree.update(x).cdf(grid), urn, rtol=1e-5)


def test_a_cell_observation_changes_nothing_below_the_cell():
    tree = uniform_tree(2)
    added = tree.update_cells({"0": 3, "10": 1}).alpha - tree.alpha
    np.testing.assert_array_equal(added, [[3, 1], [0, 0], [1, 0]])
    np.testing.assert_array_equal(
        tree.update_cells([0, 2, 0, 0]).alpha, tree.update([0.3, 0.4]).alpha
    )


def test_zero_alphas():
    tree = uniform_tree(2, alpha=[[0, 1], [0, 0, 0, 0]])
    masses = np.asarray(tree.sample_measures(KEY, (4000,)).masses)
    assert (masses[:, :2] == 0).all() and np.isin(masses[:, 2], [0, 1]).all()
    assert abs(masses[:, 2].mean() - 0.5) < 4 * 0.5 / np.sqrt(4000)
    assert tree.log_prob(0.2) == tree.log_evidence([0.2]) == -np.inf
    np.testing.assert_allclose(tree.log_evidence([0.6, 0.7]), np.log(0.5 * 4 * 4), atol=1e-4)
    assert tree.icdf(0.0) == 0.5 and tree.sample(KEY, (100,)).min() >= 0.5


def test_degenerate_splits_give_no_mass_to_empty_cells():
    tree = uniform_tree(2, cut_points=[0.5, 0.5, 0.75])
    masses = tree.update([0.5]).sample_measures(KEY, (50,)).masses
    assert (masses[:, 1] == 0).all()
    np.testing.assert_allclose(masses.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.slow
def test_the_variance_of_the_random_mean_is_the_known_value(precision):
    means = np.asarray(uniform_tree(8).sample_measures(KEY, (20_000,)).mean)
    squares = (means - 0.5) ** 2
    assert abs(squares.mean() - 0.0220731824) < 4 * squares.std() / np.sqrt(squares.size)


@pytest.mark.slow
def test_each_random_measure_is_a_consistent_distribution():
    measures = ptjax.PolyaTree(dist.Normal(1.0, 2.0), depth=3).sample_measures(KEY, (2,))
    grid = np.linspace(-14, 16, 60_001)
    density = np.exp(measures.log_prob(grid[:, None]))
    mean = integrate.trapezoid(density * grid[:, None], grid, axis=0)
    variance = integrate.trapezoid(density * (grid[:, None] - mean) ** 2, grid, axis=0)
    np.testing.assert_allclose(measures.mean, mean, atol=2e-3)
    np.testing.assert_allclose(measures.variance, variance, rtol=2e-3)
    uniforms = measures.cdf(measures.sample(KEY, (5000,)))
    assert stats.kstest(np.ravel(uniforms), "uniform").pvalue > 1e-3
    np.testing.assert_allclose(measures.cdf(measures.icdf(0.3)), 0.3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [(1e-6, 3.0), (0.5, 0.5), (7.9, 8.1), (1e4, 1e4)])
@pytest.mark.parametrize("counts", [(0, 0), (1, 0), (3, 40), (500_400, 499_600)])
def test_split_evidence_does_not_cancel(alpha, counts, precision):
    with mpmath.workdps(40):
        a, b = map(mpmath.mpf, alpha)
        ratio = mpmath.beta(a + counts[0], b + counts[1]) / mpmath.beta(a, b)
        exact = float(mpmath.log(ratio * 2 ** sum(counts)))
    found = jax.jit(split_log_evidence)(jnp.array(alpha), jnp.array(counts, float), 0.5)
    if alpha[0] == 1e-6 and counts[0] > 1e5:
        tolerance = 2.0 if precision == "float32" else 1e-8
    else:
        tolerance = 1e-3 if precision == "float32" else 1e-11
    assert abs(found - exact) < tolerance


@pytest.mark.slow
def test_trees_work_under_jit_vmap_and_grad(x64):
    x = jnp.array([0.1, 0.15, 0.2, 0.9])

    @jax.jit
    @chex.assert_max_traces(n=1)
    def slopes(concentrations):
        return jax.vmap(jax.grad(lambda c: uniform_tree(concentration=c).log_evidence(x)))(
            concentrations
        )

    slopes(jnp.array([1.0, 1.0]))
    for c, slope in zip((0.5, 2.0), slopes(jnp.array([0.5, 2.0])), strict=True):
        above, below = (uniform_tree(concentration=c + h).log_evidence(x) for h in (1e-5, -1e-5))
        np.testing.assert_allclose(slope, (above - below) / 2e-5, rtol=1e-6)

    batch = jax.vmap(uniform_tree().update)(jnp.array([[0.1], [0.9]]))
    np.testing.assert_allclose(jax.vmap(lambda t: t.cdf(0.5))(batch), [2 / 3, 1 / 3], rtol=1e-6)


def test_draws_are_differentiable_in_the_alphas():
    def left_mass(a):
        return uniform_tree(1, alpha=[[a, 2.0]]).sample_measures(KEY, (20_000,)).masses[:, 0].mean()

    np.testing.assert_allclose(jax.jit(jax.grad(left_mass))(1.0), 2 / 9, rtol=0.03)


def test_bad_traced_points_give_nan():
    assert np.isnan(jax.jit(uniform_tree().update)(jnp.array([2.0])).alpha).all()


def test_both_layouts_agree_on_a_balanced_tree():
    stated = Unbalanced.from_paths(f"{node:b}"[1:] for node in range(1, 32))
    values = jnp.array(np.random.default_rng(0).normal(size=(3, 32)))
    for passes in (lambda t: t.branch_totals(values), lambda t: t.masses(values[:, 1:])):
        np.testing.assert_allclose(jax.jit(passes)(stated), jax.jit(passes)(Balanced(5)), atol=1e-5)


def test_a_comb_of_64_cells():
    comb = ptjax.PolyaTree.from_splits((0, 64), {"1" * i: (i + 1, 1, 63 - i) for i in range(63)})
    assert comb.alpha.shape == (63, 2) and comb.depth == 63
    expected = np.where(np.arange(64) == 40, 2, 1) / 65
    np.testing.assert_allclose(comb.update([40.5]).predictive.masses, expected, rtol=1e-5)


def test_an_unbounded_partial_tree_needs_a_base_only_to_predict():
    splits = {"": (1.0, 2, 2)}
    tree = ptjax.PolyaTree.from_splits((0, np.inf), splits).update([5.0])
    np.testing.assert_array_equal(tree.alpha, [[2, 3]])
    with pytest.raises(ptjax.InputError, match="base="):
        tree.cdf(1.0)
    assert ptjax.PolyaTree.from_splits((0, np.inf), splits, dist.Exponential()).cdf(1.0) == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uniform_tree(40), r"2\^40 cells"),
        (lambda: uniform_tree(2.5), "whole number"),
        (lambda: uniform_tree(concentration=-1), "concentration is -1"),
        (lambda: uniform_tree(1, concentration=1, alpha=[1]), "one or the other"),
        (lambda: uniform_tree(2, alpha=[1, [1, -2, 1, 1]]), "-2 for cell '01'"),
        (lambda: uniform_tree(1, cut_points=[0.0], alpha=[1]), "cell is empty"),
        (lambda: uniform_tree(2, cut_points=[0.5, 0.2, 0.7]), "0.2 in row 1"),
        (lambda: uniform_tree(2, cut_points=[0.5]), "needs 3 points"),
        (lambda: uniform_tree().update([0.5, 1.5]), "1.5 in row 1"),
        (lambda: uniform_tree().log_evidence([np.nan]), "nan in row 0"),
        (lambda: uniform_tree().update([0.5], [-1]), "weights is -1"),
        (lambda: uniform_tree().update_cells({"0101": 1}), "no cell '0101'"),
        (lambda: uniform_tree().sample_measures(KEY, (10**9,)), "in batches"),
        (lambda: ptjax.PolyaTree.from_splits((0, 1), {"1": (0.5, 1, 1)}), "no parent"),
        (
            lambda: ptjax.PolyaTree.from_splits((0, 1), {"": (0.5, 1, 1), "1": (0.2, 1, 1)}),
            "in order",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ptjax.InputError, match=message):
        call()
