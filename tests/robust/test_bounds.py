"""The drivers, against Lavine's Example 1 and against exact answers."""

import tracemalloc

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import ptjax
from benchmarks.robust_bounds import ALPHA, EDGES, comb

FALLING = "nonincreasing"
# The shape's probability; the mean's upper, relaxed lower and sharp lower bounds; P([0, 1)).
REFERENCE = {
    (0, 0, 0, 0): (0.8436, 1.0842, 0.8013, 0.8358, 0.6133, 0.6780),
    (3, 5, 2, 10): (0.8053, 1.1546, 0.8638, 0.8973, 0.5880, 0.6527),
}


@pytest.mark.parametrize("counts", REFERENCE)
def test_example_1(example, counts):
    tree, options = example.update_cells(np.array(counts)), {"num_samples": 200_000}
    sharp = ptjax.robust_bounds(tree, ptjax.Mean(), FALLING, **options)
    relaxed = ptjax.robust_bounds(tree, ptjax.Mean(), FALLING, method="relaxed", **options)
    below = ptjax.robust_bounds(tree, ptjax.Probability(0, 1), FALLING, **options)
    found = [
        (sharp.shape_probability, sharp.shape_probability_se),
        (sharp.upper, sharp.upper_se),
        (relaxed.lower, relaxed.lower_se),
        (sharp.lower, sharp.lower_se),
        (below.lower, below.lower_se),
        (below.upper, below.upper_se),
    ]
    for (value, error), expected in zip(found, REFERENCE[counts], strict=True):
        assert error < 1e-3
        assert value == pytest.approx(expected, abs=3.5 * np.hypot(error, 1e-4))
    assert "given the cell counts" in str(sharp)


def test_no_shape_is_exact(example):
    bounds = ptjax.robust_bounds(example, ptjax.Mean())
    np.testing.assert_allclose([bounds.lower, bounds.upper], [0.591781, 1.591781], atol=1e-6)
    assert (bounds.lower_se, bounds.upper_se, bounds.shape_probability) == (0, 0, 1)


def test_a_balanced_tree_gives_its_cells_ends():
    bounds = ptjax.robust_bounds(ptjax.PolyaTree(dist.Uniform(0, 1), 5), ptjax.Moment(2))
    squares = (np.arange(33) / 32) ** 2
    exact = squares[:-1].mean(), squares[1:].mean()
    np.testing.assert_allclose([bounds.lower, bounds.upper], exact, atol=1e-6)


@pytest.mark.parametrize("quantity", [ptjax.Probability(0, np.log(2)), lambda x: x < np.log(2)])
def test_a_set_that_ends_on_a_rounded_cut_point_is_pinned_down(example, quantity):
    bounds = ptjax.robust_bounds(example, quantity)
    np.testing.assert_allclose([bounds.lower, bounds.upper], 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("quantity", "infinite"),
    [
        (ptjax.Mean(), [False, True]),
        (np.exp, [False, True]),
        (lambda x: -np.log1p(np.log1p(x)), [True, False]),
        (np.log, [True, True]),
        (np.tanh, [False, False]),
        (lambda x: x * np.exp(-x), [False, False]),
        (ptjax.Probability(low=3), [False, False]),
    ],
)
def test_bounds_are_infinite_only_where_that_is_the_truth(open_ended, quantity, infinite):
    bounds = ptjax.robust_bounds(open_ended, quantity)
    assert [bounds.lower == -np.inf, bounds.upper == np.inf] == infinite


def test_an_infinite_bound_under_a_shape(example, open_ended):
    bounds = ptjax.robust_bounds(open_ended, ptjax.Mean(), FALLING, target_error=1e-3)
    assert (bounds.upper, bounds.upper_se) == (np.inf, 0)
    assert bounds.lower == pytest.approx(0.8358, abs=4e-3)
    # An atom at the mode reaches the pole, and the histogram is the other extreme.
    bounds = ptjax.robust_bounds(example, np.log, FALLING, num_samples=20_000)
    means = ptjax.sample_masses(example, FALLING, num_samples=20_000, seed=1).mean(axis=0)
    exact = means / np.diff(EDGES) @ np.diff(EDGES * np.log(np.maximum(EDGES, 1e-99)) - EDGES)
    assert bounds.lower == -np.inf
    assert bounds.upper == pytest.approx(exact, abs=5 * bounds.upper_se)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(example, unit):
    plain = ptjax.robust_bounds(example, ptjax.Mean(), FALLING, num_samples=1000)
    scaled = ptjax.robust_bounds(comb(EDGES * unit, ALPHA), ptjax.Mean(), FALLING, num_samples=1000)
    for name in ("lower", "upper", "lower_se"):
        assert getattr(scaled, name) / unit == pytest.approx(getattr(plain, name), rel=1e-4)


def test_cells_without_mass_are_left_out():
    tree = comb([0, 1, 2, 3], [(3, 1), (1, 0)])
    bounds = ptjax.robust_bounds(tree, ptjax.Probability(1, 3), FALLING, num_samples=20_000)
    # Y ~ Beta(3, 1) exceeds 1/2 with probability 7/8, and then has mean 45/56.
    assert bounds.shape_probability == pytest.approx(7 / 8, abs=4 * bounds.shape_probability_se)
    np.testing.assert_allclose([bounds.lower, bounds.upper], 11 / 56, atol=4 * bounds.lower_se)


def test_a_target_error_is_met_without_waste(example):
    bounds = ptjax.robust_bounds(example, ptjax.Probability(0, 1), FALLING, target_error=2e-4)
    assert 1.6e-4 < max(bounds.lower_se, bounds.upper_se) <= 2e-4


def test_the_seed_fixes_the_result_and_nothing_compiles_again(example, caplog):
    def run(seed, num_samples=5000):
        bounds = ptjax.robust_bounds(
            example, ptjax.Mean(), FALLING, num_samples=num_samples, seed=seed
        )
        return bounds.lower, bounds.num_samples

    first = run(1)
    with jax.log_compiles():
        assert run(1) == first != run(2)
        assert run(3, 777)[1] == 777
    assert "Compiling" not in caplog.text


def test_memory_does_not_grow_with_the_draws(example):
    def peak(num_samples):
        tracemalloc.start()
        options = {"method": "relaxed", "num_samples": num_samples}
        ptjax.robust_bounds(example, ptjax.Mean(), FALLING, **options)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    # One job's worth for each core, at most; keeping the draws would take 16 bytes each.
    assert peak(6_000_000) < 1.5 * ptjax.sampling.threads.num_workers() * peak(120_000)


@pytest.fixture(scope="module")
def envelope(example):
    return ptjax.cdf_envelope(example, FALLING)


def test_the_envelope_holds_example_1s_probability(envelope):
    at_one = [np.interp(1, envelope.grid, curve) for curve in (envelope.lower, envelope.upper)]
    np.testing.assert_allclose(at_one, [0.6133, 0.6780], atol=4 * envelope.upper_se.max())
    assert np.all(envelope.lower <= envelope.upper + 1e-6)
    assert np.all(np.diff([envelope.lower, envelope.upper]) > -1e-6)
    np.testing.assert_allclose(envelope.upper[[0, -1]], [0, 1], atol=1e-6)


def test_quantile_bounds_invert_the_probability_bounds(example, envelope):
    bounds = envelope.quantile(0.9)
    early, late = (
        ptjax.robust_bounds(example, ptjax.Probability(high=x), FALLING, num_samples=20_000)
        for x in bounds[:2]
    )
    np.testing.assert_allclose([early.upper, late.lower], 0.9, atol=1e-4)
    assert 0 < bounds.lower_se < bounds.upper_se < 0.01


def test_quantiles_with_no_shape_are_cut_points(open_ended):
    bounds = ptjax.cdf_envelope(open_ended).quantile([0.4, 0.5, 0.9])
    np.testing.assert_allclose(bounds.lower, EDGES[[1, 2, 3]], atol=1e-4)
    np.testing.assert_allclose(bounds.upper, [EDGES[2], EDGES[2], np.inf], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": "decreasing"}, "must be one of"),
        ({"shape": FALLING, "mode": 0}, "only 'unimodal' takes a mode"),
        ({"shape": "unimodal", "mode": 5}, "impossible.*highest at 5"),
        ({"shape": "unimodal", "mode": np.nan}, "one finite number"),
        ({"shape": "unimodal", "method": "relaxed"}, "for monotone shapes"),
        ({"method": "loose"}, "method is 'loose'"),
        ({"sampler": "rejection"}, "nothing is drawn"),
        ({"num_samples": 100, "target_error": 0.1}, "one or the other"),
        ({"num_samples": 10**11}, "must be from"),
        ({"target_error": 0}, "above 0"),
        ({"shape": FALLING, "target_error": 1e-9}, "needs about"),
        ({"shape": "nondecreasing", "sampler": "rejection"}, "sampler='importance'"),
        ({"quantity": ptjax.Mean}, r"give ptjax.Mean\(\)"),
        ({"quantity": lambda x: np.sqrt(x - 1)}, "NaN at"),
        ({"quantity": lambda x: x[:3]}, "one value for each point"),
        ({"quantity": lambda x: np.sin(1e7 * x)}, "varies too fast"),
        ({"quantity": ptjax.Moment(-1), "shape": FALLING}, "too steep to integrate"),
        ({"tree": dist.Normal()}, "must be a ptjax.PolyaTree"),
    ],
)
def test_bad_arguments(example, options, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.robust_bounds(**{"tree": example, "quantity": ptjax.Mean(), **options})


@pytest.mark.parametrize(
    ("edges", "alpha", "shape", "message"),
    [
        ([0, 1, 2, np.inf], [(1, 1), (1, 1)], "nondecreasing", "impossible.*highest at inf"),
        ([0, 1, 2, 3], [(0, 1), (1, 1)], FALLING, "impossible.*all the mass lies from 1"),
        ([0, 1, 2, 3], [(1, 1), (0, 1)], "unimodal", "impossible.*from 1 to 2"),
        ([0, 1, 2, 3], [(1, 1), (0, 0)], FALLING, "both 0"),
        ([0, 2, 1, 3], [(1, 1), (1, 1)], FALLING, "cut points in order"),
    ],
)
def test_impossible_classes(edges, alpha, shape, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.robust_bounds(comb(edges, alpha), ptjax.Mean(), shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tree: ptjax.Probability(2, 1), "must be above low"),
        (lambda tree: ptjax.cdf_envelope(tree, grid=[1, 1]), "above the point before"),
        (lambda tree: ptjax.cdf_envelope(tree).quantile(1), "between 0 and 1"),
        (lambda tree: ptjax.extreme_distributions(tree, np.exp, [1, 1, 1, 1]), "sum to 4"),
        (
            lambda tree: ptjax.extreme_distributions(tree, ptjax.Mean(), [0, 0, 0, 1], FALLING),
            "no nonincreasing density",
        ),
    ],
)
def test_other_bad_input(example, call, message):
    with pytest.raises(ptjax.InputError, match=message):
        call(example)
