"""One battery for every family, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ptjax

X, ERRORS = np.array([-2.0, 0.3, 5.0]), np.array([1.0, 0.05, 3.0])
Y, N = np.array([0.0, 3.0, 900.0]), np.array([20.0, 4.0, 1000.0])


def truncated(y, mean):
    counts = np.arange(1, 10).reshape(-1, 1, 1)
    log_kept = special.logsumexp(counts * np.log(mean) - special.gammaln(counts + 1), axis=0)
    return np.exp(y * np.log(mean) - special.gammaln(y + 1) - log_kept)


# The data, and SciPy's likelihood at values (points, 1) on the link scale.
FAMILIES = {
    "normal": (ptjax.NormalData(X, ERRORS), lambda x: stats.norm.pdf(X, x, ERRORS)),
    "student": (
        ptjax.StudentTData(X, ERRORS, [3, 8, 100]),
        lambda x: stats.t.pdf(X, [3, 8, 100], x, ERRORS),
    ),
    "ratio": (
        ptjax.NormalData.from_p_values(np.exp(X), 2 * stats.norm.sf(abs(X) / ERRORS), log=True),
        lambda x: stats.lognorm.pdf(np.exp(X), ERRORS, scale=np.exp(x)),
    ),
    "binomial": (ptjax.BinomialData(Y, N), lambda x: stats.binom.pmf(Y, N, special.expit(x))),
    "poisson": (ptjax.PoissonData(Y, N), lambda x: stats.poisson.pmf(Y, N * np.exp(x))),
    "negative binomial": (
        ptjax.NegativeBinomialData(Y, N, [2, 0.01, 0.3]),
        lambda x: stats.nbinom.pmf(
            Y, size := 1 / np.array([2, 0.01, 0.3]), size / (size + N * np.exp(x))
        ),
    ),
    "truncated": (
        ptjax.PoissonData([1, 4, 9], N, truncation=(1, 9)),
        lambda x: truncated(np.array([1, 4, 9]), N * np.exp(x)),
    ),
    "custom": (
        ptjax.CustomData(lambda t, x: -jnp.logaddexp(x - t, t - x), [X], estimates=X, std_errors=2),
        lambda x: np.exp(-np.logaddexp(X - x, x - X)),
    ),
}
average = jax.jit(lambda curves, mean, variance: curves.average(mean, variance))


@pytest.mark.parametrize("name", FAMILIES)
@given(st.floats(-2.5, 2.5), st.floats(-5, 0))
def test_a_curves_average_is_the_integral(name, distance, log_sd):
    (data, likelihood), sd, unit = FAMILIES[name], np.exp(log_sd), 0.5
    centre, width = data.family.approximate(data.columns)
    mean = distance * np.hypot(sd, width)
    z = np.linspace(-9, 9, 4001)[:, None]
    exact = np.trapezoid(likelihood(centre + mean + sd * z) * stats.norm.pdf(z), z, axis=0)
    with jax.enable_x64(True):
        curves, log_unit = data.family.curves(data.columns, unit)
        found = np.array(average(curves, mean / unit, np.full(3, sd / unit) ** 2)) * np.exp(
            log_unit
        )
    np.testing.assert_allclose(found, exact, rtol=0.05 if sd > 0.3 else 0.003)


@pytest.mark.slow_except("normal", "student", "binomial")
@pytest.mark.parametrize(
    ("data", "theta", "exact"),
    [
        (ptjax.NormalData(0, 2), 1.0, stats.norm(1, 2).cdf),
        (ptjax.NegativeBinomialData(0, 4, 0.5), 1.5, stats.nbinom(2, 0.25).cdf),
        (ptjax.StudentTData(0, 2, 3), 1.0, stats.t(3, 1, 2).cdf),
        (ptjax.BinomialData(0, 12), 0.3, stats.binom(12, 0.3).cdf),
        (ptjax.PoissonData(0, 2), 1.5, stats.poisson(3).cdf),
        (
            ptjax.PoissonData(2, 2, truncation=(2, 5)),
            1.5,
            lambda y: (
                np.diff(stats.poisson(3).cdf([1 + 0 * y, y]), axis=0)[0]
                / np.diff(stats.poisson(3).cdf([1, 5]))
            ),
        ),
    ],
    ids=["normal", "negative binomial", "student", "binomial", "poisson", "truncated"],
)
def test_outcomes_are_drawn_from_the_likelihood(x64, data, theta, exact):
    rows = tuple(np.repeat(x, 4000) for x in data.columns)
    drawn = np.asarray(jax.jit(data.family.sample)(jax.random.key(0), np.full(4000, theta), rows))
    points = np.unique(drawn)
    # Kolmogorov's bound at 0.1%, which is conservative for counts.
    assert np.abs(stats.ecdf(drawn).cdf.evaluate(points) - exact(points)).max() < 1.95 / 4000**0.5


@pytest.mark.slow
def test_walds_zeros_are_refused_unless_they_are_said_to_be_exact():
    y = np.array([0, 0, 0, 0.1, 0.2, 0.4])
    errors = np.sqrt(y * (1 - y) / 10)
    for estimates in (y, 1 - y):
        with pytest.raises(ptjax.InputError, match=r"row 0.*3 units.*BinomialData.*exact=True"):
            ptjax.NormalData(estimates, errors)
    with pytest.raises(ptjax.InputError, match="2 units"):
        ptjax.StudentTData(y[2:], errors[2:], 9, frequencies=[2, 1, 1, 1])
    assert len(ptjax.NormalData(y[2:], errors[2:])) == 4
    with pytest.warns(ptjax.ConvergenceWarning):
        table = ptjax.shrink(ptjax.NormalData(y, errors, exact=True), num_samples=50).summary()
    assert (table[:3] == 0).all(axis=None) and (table["sd"][3:] > 0).all()


def test_pandas_inputs_in_different_orders_are_refused():
    frame = pd.DataFrame({"a": X, "b": ERRORS}, index=[*"pqr"])
    with pytest.raises(ptjax.InputError, match=r"std_errors .* another order"):
        ptjax.NormalData(frame["a"], frame["b"].sort_values())
    for errors in (abs(frame)[::-1], abs(frame)[["b", "a"]], abs(frame).iloc[0][::-1]):
        with pytest.raises(ptjax.InputError, match=r"std_errors .* another order"):
            ptjax.MultivariateNormalData(frame, errors)
    assert len(ptjax.MultivariateNormalData(frame, abs(frame).add_suffix("_se"))) == 3
