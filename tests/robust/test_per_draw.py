"""Each draw's bounds, against a linear programme that shares no code with them."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptjax
from benchmarks import robust_programme as oracle
from benchmarks.robust_bounds import EDGES, comb

QUARTERS = np.full(4, 0.25)
SEEDS = st.integers(0, 2**32)


def random_tree(generator, num_cells=4):
    edges = np.append(0, np.cumsum(generator.lognormal(sigma=0.7, size=num_cells)))
    tree = comb(4 * (edges / edges[-1]), np.ones((num_cells - 1, 2)))
    return tree, np.asarray(tree.edges, float)


def assert_within_range(found, exact):
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-4 * (exact[1] - exact[0]) + 1e-6)


def test_example_1_with_fixed_masses(example):
    bounds = ptjax.draw_bounds(example, ptjax.Mean(), "nonincreasing")(QUARTERS)
    np.testing.assert_allclose(bounds, [0.839490, 1.091781], atol=3e-6)


@pytest.mark.parametrize("shape", ["nonincreasing", "nondecreasing", "unimodal"])
@settings(max_examples=10)
@given(seed=SEEDS)
def test_probabilities_match_the_programme(shape, seed):
    generator = np.random.default_rng(seed)
    tree, edges = random_tree(generator)
    inner = generator.choice([generator.uniform(*edges[1:3]), edges[1]])
    mode = {"nonincreasing": 0, "nondecreasing": 4, "unimodal": inner}[shape]
    ends = np.sort(generator.uniform(0, 4, 4))
    quantity = ptjax.Probability(ends[::2], ends[1::2])
    bounds = ptjax.draw_bounds(tree, quantity, shape, mode=mode if shape == "unimodal" else None)
    masses = oracle.random_masses(generator, edges, mode)
    exact = oracle.bounds_at(
        edges, masses, lambda x: np.clip(x, *ends[:2]) + np.clip(x, *ends[2:]), mode, 2, ends
    )
    assert_within_range(bounds(masses), exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "mode", "num_cells"),
    [("nonincreasing", 0, 9), ("nondecreasing", 4, 4), ("unimodal", 1.7, 6), ("unimodal", None, 4)],
)
def test_rough_functions_match_the_programme(shape, mode, num_cells):
    generator = np.random.default_rng(num_cells)
    tree, edges = random_tree(generator, num_cells)
    function, antiderivative, breaks = oracle.random_function(generator)
    bounds = ptjax.draw_bounds(tree, function, shape, mode=mode if shape == "unimodal" else None)
    for _ in range(1 if mode is None else 3):
        masses = oracle.random_masses(generator, edges, 2.2 if mode is None else mode)
        if mode is None:
            exact = oracle.bounds_over_modes(edges, masses, antiderivative, breaks)
        else:
            exact = oracle.bounds_at(edges, masses, antiderivative, mode, breaks=breaks)
        assert_within_range(bounds(masses), exact)


def test_no_shape_takes_each_cells_extremes(example):
    grid = np.linspace(EDGES[:-1], EDGES[1:], 100_001)
    exact = [QUARTERS @ extreme(np.sin(5 * grid), axis=0) for extreme in (np.min, np.max)]
    assert_within_range(ptjax.draw_bounds(example, lambda x: np.sin(5 * x))(QUARTERS), exact)


@pytest.mark.parametrize("end", [1e6, np.inf])
def test_a_far_end_leaves_the_lower_bound_alone(end, x64):
    """The lowest density ends before 4, so more room changes nothing."""
    tree = comb([*EDGES[:-1], end], np.ones((3, 2)))
    lower, upper = ptjax.draw_bounds(tree, ptjax.Mean(), "nonincreasing")(QUARTERS)
    assert lower == pytest.approx(0.839490, abs=2e-5)
    assert upper == pytest.approx(1.091781 + (end - 4) / 8)


def test_the_relaxation_is_two_steps_a_cell(example):
    heights = np.concatenate([[1e12], QUARTERS / np.diff(EDGES), [0]])
    before, own, after = heights[:-2], heights[1:-1], heights[2:]
    step = EDGES[:-1] + np.diff(EDGES) * (own - after) / (before - after)
    exact = np.sum((before - after) * (step**2 - EDGES[:-1] ** 2) + after * np.diff(EDGES**2)) / 2
    falling = ptjax.draw_bounds(example, ptjax.Mean(), "nonincreasing", method="relaxed")
    assert falling(QUARTERS)[0] == pytest.approx(exact, abs=1e-5)
    mirror = comb(-EDGES[::-1], np.ones((3, 2)))
    rising = ptjax.draw_bounds(mirror, ptjax.Mean(), "nondecreasing", method="relaxed")
    assert rising(QUARTERS)[1] == pytest.approx(-exact, abs=1e-5)


def test_bounds_work_under_vmap_and_are_nan_without_the_shape(example):
    bounds = ptjax.draw_bounds(example, ptjax.Probability(0, 1), "nonincreasing")
    masses = np.array([QUARTERS, [0.1, 0.4, 0.25, 0.25]], np.float32)
    lower, upper = jax.jit(lambda bounds: jax.vmap(bounds)(masses))(bounds)
    np.testing.assert_allclose([lower[0], upper[0]], bounds(QUARTERS), rtol=1e-6)
    assert np.isnan(lower[1]) and np.isnan(upper[1])


@pytest.mark.parametrize(
    ("shape", "mode"), [("nonincreasing", None), ("unimodal", 0.4), ("unimodal", None)]
)
def test_extreme_distributions_have_the_shape_the_masses_and_the_bound(example, shape, mode):
    masses = np.array([0.3, 0.25, 0.25, 0.2])
    extremes = ptjax.extreme_distributions(example, ptjax.Mean(), masses, shape, mode=mode)
    for extreme in extremes[:2]:
        edges, heights = extreme.edges, extreme.heights
        mean = extreme.atoms @ extreme.atom_masses + heights @ np.diff(edges**2) / 2
        assert mean == pytest.approx(extreme.value, abs=2e-5)
        # An atom on a cut point belongs to one side.
        below = np.cumsum(masses)
        assert np.all(extreme.cdf(EDGES[1:] - 1e-6) < below + 1e-5)
        assert np.all(extreme.cdf(EDGES[1:] + 1e-6) > below - 1e-5)
        assert np.all(
            np.diff(heights)
            * np.where(edges[1:-1] > extreme.mode, -1, 1)
            * (edges[1:-1] != extreme.mode)
            >= 0
        )
        assert set(extreme.atoms) <= {extreme.mode}
    if shape == "nonincreasing":
        np.testing.assert_allclose(extremes.upper.heights, masses / np.diff(EDGES), rtol=1e-5)
        assert extremes.lower.atom_masses.sum() > 0


def test_mass_escapes_through_an_unbounded_cell(open_ended):
    lower, upper, _ = ptjax.extreme_distributions(open_ended, ptjax.Mean(), QUARTERS)
    np.testing.assert_allclose(lower.atoms, EDGES[:-1], atol=1e-6)
    assert upper.atoms[-1] == upper.value == np.inf
    quantity = ptjax.Probability(2, 3)
    lower = ptjax.extreme_distributions(open_ended, quantity, QUARTERS, "nonincreasing").lower
    assert lower.value == pytest.approx(0, abs=1e-9)
    assert lower.cdf(3) - lower.cdf(2) == pytest.approx(0, abs=1e-9)
