import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import ptjax
from ptjax.tree import bases

BASES = {
    "uniform": (lambda: dist.Uniform(-1.0, 3.0), stats.uniform(-1, 4)),
    "normal": (lambda: dist.Normal(2.0, 3.0), stats.norm(2, 3)),
    "beta": (lambda: dist.Beta(0.5, 3.0), stats.beta(0.5, 3)),
    "gamma": (lambda: dist.Gamma(0.7, 2.0), stats.gamma(0.7, scale=0.5)),
    "student": (lambda: dist.StudentT(3.0, 0.0, 2.0), stats.t(3, 0, 2)),
    "weibull": (lambda: dist.Weibull(2.0, 1.5), stats.weibull_min(1.5, scale=2)),
    "lognormal": (lambda: dist.LogNormal(0.0, 1.0), stats.lognorm(1)),
}
MORE_BASES = {
    "cauchy": (lambda: dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    "laplace": (lambda: dist.Laplace(1.0, 2.0), stats.laplace(1, 2)),
    "logistic": (lambda: dist.Logistic(1.0, 2.0), stats.logistic(1, 2)),
    "gumbel": (lambda: dist.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
    "exponential": (lambda: dist.Exponential(2.0), stats.expon(scale=0.5)),
    "half normal": (lambda: dist.HalfNormal(2.0), stats.halfnorm(scale=2)),
    "half cauchy": (lambda: dist.HalfCauchy(2.0), stats.halfcauchy(scale=2)),
    "pareto": (lambda: dist.Pareto(2.0, 3.0), stats.pareto(3, scale=2)),
    "inverse gamma": (lambda: dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
}


@pytest.mark.slow_except("float32-normal")
@pytest.mark.parametrize("name", BASES)
def test_a_prior_tree_predicts_its_base(name, precision):
    make, oracle = BASES[name]
    tree = ptjax.PolyaTree(make(), depth=3)
    close = (
        {"rtol": 2e-4, "atol": 2e-6} if precision == "float32" else {"rtol": 1e-9, "atol": 1e-12}
    )
    q = np.array([0.001, 0.2, 0.4999, 0.5, 0.77, 0.999])
    x = oracle.ppf(q)
    np.testing.assert_allclose(tree.edges, oracle.ppf(np.arange(9) / 8), **close)
    np.testing.assert_allclose(tree.icdf(q), x, **close)
    np.testing.assert_allclose(tree.cdf(x), q, **close)
    np.testing.assert_allclose(tree.log_prob(x), oracle.logpdf(x), **close)
    np.testing.assert_allclose(tree.predictive.variance, oracle.var(), **close)
    assert tree.alpha.dtype == tree.icdf(q).dtype == precision


@pytest.mark.slow
@pytest.mark.parametrize("name", BASES | MORE_BASES)
def test_far_upper_tails_keep_their_precision(name, x64):
    make, oracle = (BASES | MORE_BASES)[name]
    above = np.array([0.9, 1e-3, 1e-9 if name == "uniform" else 1e-20])
    found = jax.jit(bases.quantile)(make(), 1 - above, above)
    np.testing.assert_allclose(oracle.sf(found), above, rtol=1e-6)


@pytest.mark.slow
def test_moments_that_the_base_lacks_are_not_finite():
    predictive = ptjax.PolyaTree(dist.StudentT(2.0), depth=2).predictive
    assert abs(predictive.mean) < 1e-4
    assert predictive.moment(2) == np.inf


def test_quantiles_have_the_gradient_of_the_inverse():
    def edge(loc, scale):
        return ptjax.PolyaTree(dist.StudentT(4.0, loc, scale), depth=2).edges[1:4]

    by_loc, by_scale = jax.jit(jax.jacrev(edge, (0, 1)))(1.0, 2.0)
    np.testing.assert_allclose(by_loc, 1, rtol=1e-4)
    np.testing.assert_allclose(by_scale, stats.t(4).ppf([0.25, 0.5, 0.75]), atol=1e-4)


def test_the_density_at_and_beyond_the_ends_of_the_support():
    tree = ptjax.PolyaTree(dist.Exponential(2.0), depth=2)
    x = jnp.array([-1, 0, np.inf, np.nan])
    np.testing.assert_allclose(tree.log_prob(x), [-np.inf, np.log(2), -np.inf, np.nan], rtol=1e-6)
    np.testing.assert_allclose(tree.cdf(x), [0, 0, 1, np.nan])
    np.testing.assert_allclose(
        tree.icdf(jnp.array([0, 1, 1.5, np.nan])), [0, np.inf, np.nan, np.nan]
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: stats.norm(), "NumPyro distribution"),
        (lambda: dist.Poisson(1.0), "continuous and scalar"),
        (lambda: dist.Normal(jnp.zeros(2)), "continuous and scalar"),
        (lambda: dist.VonMises(0.0, 1.0), "no cdf"),
    ],
)
def test_unusable_bases_are_refused(make, message):
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.PolyaTree(make())
