"""The formulas and examples of Goldstein (1975), from stated moments."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ptjax
from benchmarks.papers import normal_family, printed_quartic
from tests.linear_bayes import oracles

positive = st.fractions(Fraction(1, 10), 10, max_denominator=20)


def quartic(*parameters):
    rule = ptjax.bayes_polynomial(ptjax.StatedMoments(normal_family(*parameters)), degree=4)
    return list(rule.monomial_coefficients().values()), rule.risk


def atoms_prior(points, measures):
    """Exact mixed moments of a prior that picks one row of weights on `points` at random."""

    def moment(*orders):
        return sum(
            math.prod(
                Fraction(np.dot(row, np.array(points, object) ** j), sum(row)) for j in orders
            )
            for row in measures
        ) / Fraction(len(measures))

    return moment


@pytest.mark.parametrize("degree", [1, 2, 5, 10])
def test_normal_prior_gives_the_linear_rule_at_every_degree(degree):
    rule = ptjax.bayes_polynomial(ptjax.StatedMoments(normal_family(3, 2, 0)), degree=degree)
    x = np.linspace(-6, 6, 7)
    assert_allclose(rule(x), 2 * x / 5, atol=1e-12)  # (3.16)
    assert rule.risk == pytest.approx(6 / 5, abs=1e-12)


@given(positive, positive)
def test_equal_variances_give_a_linear_quartic(variance, k):
    coefficients, _ = quartic(variance, variance, k)
    assert_allclose(coefficients, [0, float(1 / (2 + k)), 0, 0, 0], atol=1e-11)  # (3.17)


@given(positive, positive, positive)
def test_general_quartic(s, t, k):
    linear, cubic = printed_quartic(s, t, k)
    expected = [0, linear, 0, cubic, 0]
    assert_allclose(quartic(s, t, k)[0], expected, atol=1e-11)


@pytest.mark.parametrize(
    ("parameters", "linear", "cubic", "risk"),
    [((1, 2, 0.5), 122 / 231, -1 / 693, 0.995671), ((4, 1, 1.0), 193 / 1347, 1 / 898, 0.829993)],
)
def test_worked_quartics_from_floats(parameters, linear, cubic, risk):
    found = quartic(*parameters)
    assert_allclose(found[0], [0, linear, 0, cubic, 0], atol=1e-13)
    assert found[1] == pytest.approx(risk, abs=5e-7)


@given(st.floats(-1e6, 1e6), st.floats(0.01, 100), st.floats(0.01, 100), st.integers(1, 500))
def test_degree_one_is_buhlmanns_formula(mean, between, within, n):
    prior = ptjax.StatedMoments.from_variances(mean, between, within)
    rule = ptjax.bayes_polynomial(prior, degree=1, sample_size=n)
    x, credibility = mean + np.linspace(-1, 5, n), n / (n + within / between)
    assert rule(x) == pytest.approx(credibility * x.mean() + (1 - credibility) * mean, abs=1e-8)
    assert rule.risk == pytest.approx((1 - credibility) * between, rel=1e-7)


@pytest.mark.parametrize(("moment", "degree", "n"), [(1, 2, 2), (2, 4, 3), (3, 3, 5), (5, 1, 2)])
def test_symmetric_basis_gives_the_papers_full_monomial_rule(moment, degree, n):
    exact = atoms_prior(range(-2, 6), np.random.default_rng(0).integers(1, 9, (6, 8)).tolist())

    def moments(orders):
        value = exact(*orders)
        return oracles.PRECISE.divide(value.numerator, value.denominator)

    expected, risk = oracles.monomial_rule(moments, moment, degree, n)
    rule = ptjax.bayes_polynomial(ptjax.StatedMoments(exact), moment, degree, n)
    found = rule.monomial_coefficients()
    assert_allclose([found[oracles.key(j)] for j in expected], list(expected.values()), 1e-8)
    x = np.linspace(-1, 4, n)
    assert rule(x) == pytest.approx(sum(c * np.prod(x**j) for j, c in expected.items()), rel=1e-10)
    assert rule.risk == pytest.approx(risk, rel=1e-10)


@pytest.mark.parametrize("number", [Fraction, float])
@pytest.mark.parametrize(("degree", "n"), [(4, 1), (3, 6)])
def test_singular_hankel_matrix_gives_laplaces_rule_of_succession(number, degree, n):
    # x is 0.3 with a chance that is uniform on (0, 1), and otherwise 0.
    prior = ptjax.StatedMoments(lambda *j: number(Fraction(3, 10) ** sum(j) / (len(j) + 1)))
    rule = ptjax.bayes_polynomial(prior, degree=degree, sample_size=n)
    assert_allclose(rule(0.3 * np.tri(n + 1, n, -1)), 0.3 * np.arange(1, n + 2) / (n + 2))
    assert rule.risk == pytest.approx(0.09 / (6 * (n + 2)))


def test_priors_with_nothing_left_to_learn():
    point_masses = ptjax.StatedMoments(lambda *j: Fraction(1, sum(j) + 1))
    rule = ptjax.bayes_polynomial(point_masses, moment=2, degree=3, sample_size=4)
    assert rule([0.7] * 4) == pytest.approx(0.49)
    assert rule.risk == pytest.approx(0, abs=1e-14)
    for prior in (
        ptjax.StatedMoments(lambda *j: math.prod(1 / (k + 1) for k in j)),
        ptjax.StatedMoments(lambda *j: Fraction(1, 2) ** sum(j)),
    ):
        rule = ptjax.bayes_polynomial(prior, degree=2, sample_size=2)
        assert rule([0.5, 0.5]) == pytest.approx(0.5)
        assert rule.risk == pytest.approx(0, abs=1e-14)


def test_moments_far_from_zero_need_a_centre_or_exact_numbers():
    about_centre = normal_family(1, 2, Fraction(1, 2))

    def about_zero(*orders):
        return sum(
            math.prod(math.comb(j, k) * 1000 ** (j - k) for j, k in zip(orders, ks, strict=True))
            * about_centre(*ks)
            for ks in np.ndindex(*(j + 1 for j in orders))
        )

    rounded = ptjax.StatedMoments(lambda *j: float(about_centre(*j)), centre=1000)
    rules = [
        ptjax.bayes_polynomial(prior, moment=2, degree=4)
        for prior in (rounded, ptjax.StatedMoments(about_zero))
    ]
    assert rules[0](1002.0) == pytest.approx(rules[1](1002.0), rel=1e-13)
    assert rules[0].risk == pytest.approx(rules[1].risk, rel=1e-12)
    centred = ptjax.bayes_polynomial(rounded, degree=4).monomial_coefficients(centre=1000)
    assert_allclose(list(centred.values()), [1000, 122 / 231, 0, -1 / 693, 0], atol=1e-11)
    with pytest.raises(ptjax.InputError, match="too few digits"):
        ptjax.bayes_polynomial(ptjax.StatedMoments(lambda *j: float(about_zero(*j))), degree=4)


def changed(moments, changes):
    return lambda *orders: changes.get(orders, moments(*orders))


@pytest.mark.parametrize(
    ("moments", "degree", "n", "message"),
    [
        ({1: 2, 2: 3, (1, 1): 4}, 1, 1, "no distribution has the stated moments up to order 2"),
        (changed(normal_family(1, 1, 0), {(4,): 3}), 2, 1, "up to order 4"),
        ({1: 0, 2: 1, (1, 1): 1.001}, 1, 1, "negative risk"),
        ({1: 1, 2: 2, (1, 1): 0.9}, 1, 1, "negative variance"),
        (changed(normal_family(1, 1, 0), {(2, 2): Fraction(39, 10), (2, 1, 1): 2}), 2, 2, "prior"),
        (changed(lambda *j: Fraction(1, len(j) + 1), {(6,): 1}), 3, 1, "confine x to 2 values"),
        ({1: 0, 2: 1, (1, 1): 0.5}, 2, 1, r"needs the moments \(3,\), \(4,\), \(2, 1\)"),
        ({1: np.nan}, 1, 1, "moment 1 is nan"),
        ({1: "0"}, 1, 1, "one finite number"),
        ({(1, 0): Decimal(1)}, 1, 1, "names no moment"),
        ({(1, 2): 1, (2, 1): 1}, 1, 1, "stated twice"),
        ([0, 1], 1, 1, "mapping or a function"),
    ],
)
def test_bad_moments_are_refused(moments, degree, n, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.bayes_polynomial(ptjax.StatedMoments(moments), degree=degree, sample_size=n)
