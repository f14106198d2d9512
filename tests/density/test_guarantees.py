import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ptjax

UNIFORM = dist.Uniform(0, 1)


def share_within(k, concentration, schedule, rng):
    """How often sup |log(p / g)| < k at depth 12, by NumPy's own Beta variates."""
    log_ratio = np.zeros((300, 1))
    for alpha in concentration * schedule.alpha(np.arange(1, 13)):
        y = rng.beta(alpha, alpha, log_ratio.shape)
        log_ratio = np.hstack([log_ratio + np.log(2 * y), log_ratio + np.log(2 - 2 * y)])
    return np.mean(abs(log_ratio).max(axis=1) < k)


@pytest.mark.parametrize(("k", "eta"), [(0.05, 0.9), (0.7, 0.5), (3.0, 0.99)])
def test_theorem_1_holds_in_simulation(k, eta):
    tree, rng = ptjax.concentrated_tree(dist.Normal(), k, eta), np.random.default_rng(0)
    c = float(tree.concentration)
    np.testing.assert_allclose(np.asarray(tree.alpha)[:3, 0], c * np.array([4, 16, 16]), rtol=1e-6)
    assert share_within(k, c, tree.schedule, rng) > eta
    assert share_within(k, c / 30, tree.schedule, rng) < eta  # So it is not hopelessly loose.


@pytest.mark.parametrize(
    ("schedule", "densities", "bounded"),
    [
        (ptjax.Power(1), False, False),
        (ptjax.Power(2), True, False),
        (ptjax.Power(3.5), True, True),
        (ptjax.Geometric(1), False, False),
        (ptjax.Geometric(2), True, True),
        (ptjax.DirichletProcess(), False, False),
    ],
)
def test_schedules_say_what_they_give(schedule, densities, bounded):
    assert schedule.gives_densities is schedule.has_entropy_support is densities
    assert schedule.gives_bounded_densities is bounded
    partial_sum = (1 / schedule.alpha(np.arange(4, 10**5 if densities else 100))).sum()
    assert schedule.reciprocal_tail(3) == (
        pytest.approx(partial_sum, rel=1e-4) if densities else np.inf
    )


def test_nothing_is_known_of_a_schedule_of_ones_own():
    class Mine(ptjax.Schedule):
        def total(self, level, parent_mass):
            return level

    assert Mine().gives_densities is Mine().gives_bounded_densities is None
    with pytest.raises(ptjax.InputError, match="reciprocal_tail"):
        ptjax.truncation_bound(10, 5, schedule=Mine())


def truncated_log_prob(data, x, depth, alpha):
    """The predictive log density of a tree on [0, 1) that stops at `depth`, from its definition."""
    counts = [
        np.sum(np.floor(np.ldexp(data, m)) == np.floor(np.ldexp(x, m))) for m in range(depth + 1)
    ]
    return sum(
        np.log(2 * (alpha(m) + counts[m]) / (2 * alpha(m) + counts[m - 1]))
        for m in range(1, depth + 1)
    )


@given(
    st.lists(st.floats(0, 0.999).map(lambda x: round(x, 12)), min_size=1, max_size=12),
    st.integers(0, 70),
    st.floats(0.1, 10),
)
def test_truncation_bound_holds_against_the_infinite_tree(data, depth, c):
    points = np.array([data[0], data[0] + 1e-9, 0.37])
    exact = ptjax.InfiniteTree(UNIFORM, c).update(data).log_prob(points)
    stopped = [truncated_log_prob(np.array(data), x, depth, lambda m: c * m**2) for x in points]
    assert abs(exact - stopped).max() <= ptjax.truncation_bound(len(data), depth, c)


def test_the_bound_is_nearly_reached_at_tied_data():
    exact = ptjax.InfiniteTree(UNIFORM).update([0.3] * 5).log_prob(0.3)
    error = exact - truncated_log_prob(np.full(5, 0.3), 0.3, 50, lambda m: m**2)
    assert 0.99 < error / ptjax.truncation_bound(5, 50) < 1


@pytest.mark.parametrize("ties", [1, 7, 20_000])
def test_density_at_a_data_point_is_the_infinite_product(ties):
    # Euler's product for sinh gives ∏ (1 + k / m²) / (1 + k / (2 m²)) in closed form.
    root = mpmath.pi * mpmath.sqrt(ties)
    exact = mpmath.log(mpmath.sinh(root) / mpmath.sinh(root / mpmath.sqrt(2)) / mpmath.sqrt(2))
    value = ptjax.InfiniteTree(UNIFORM).update(np.full(ties, 0.3)).log_prob(0.3)
    assert value == pytest.approx(float(exact), rel=1e-10)


def test_density_elsewhere_is_that_of_a_deep_enough_tree():
    data, points = np.random.default_rng(1).beta(2, 5, 500), np.array([0, 0.25, 0.5, 0.731])
    deep = [truncated_log_prob(data, x, 60, lambda m: m**2) for x in points]
    np.testing.assert_allclose(
        ptjax.InfiniteTree(UNIFORM).update(data).log_prob(points), deep, atol=1e-12
    )


@pytest.mark.parametrize("schedule", [ptjax.Power(1.2), ptjax.Geometric(4)])
def test_infinite_evidence_is_the_product_of_predictives(schedule):
    x = np.array([0.3, -9.0, 9.0, 0.3, 9.1, 0.3 + 1e-12, 0.0, 0.3, -9.0])
    tree = ptjax.InfiniteTree(dist.Normal(), 0.5, schedule=schedule)
    terms = [tree.update(x[:i]).log_prob(x[i]) for i in range(x.size)]
    assert tree.log_evidence(x) == pytest.approx(sum(terms), abs=1e-9)
    assert tree.update(x[:4]).log_evidence(x[4:]) == pytest.approx(sum(terms[4:]), abs=1e-9)
    assert tree.update(-x[1:3]).log_prob(-9.1) == pytest.approx(tree.update(x[1:3]).log_prob(9.1))


def test_a_dirichlet_process_has_atoms_and_a_shrunken_base():
    tree = ptjax.InfiniteTree(dist.Normal(), 2, schedule=ptjax.DirichletProcess()).update(
        [0.1, 1, 2]
    )
    assert tree.log_prob(0.5) == pytest.approx(stats.norm.logpdf(0.5) + np.log(2 / 5))
    assert tree.log_prob(1.0) == np.inf


def test_depth_for_accuracy_is_the_least_that_serves():
    depth = ptjax.depth_for_accuracy(1000, 1.1)
    assert (
        ptjax.truncation_bound(1000, depth) <= np.log(1.1) < ptjax.truncation_bound(1000, depth - 1)
    )
    assert depth == pytest.approx(1000 / (2 * np.log(1.1)), abs=1)
    with pytest.raises(ptjax.InputError, match="no depth is enough"):
        ptjax.depth_for_accuracy(10, 1.1, schedule=ptjax.DirichletProcess())
