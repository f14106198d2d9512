"""Models that a sampler would get wrong, and bad arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS

import ptjax
from ptjax.numpyro import (
    BlockedGibbs,
    GridMixture,
    SummedOut,
    conjugate_step,
    evidence_factor,
    polya_tree,
    sample_effects,
    shifted,
    to_fit,
)

TREE = ptjax.PolyaTree(dist.Normal(0.0, 1.0), depth=2)
UNIT_TREE = ptjax.PolyaTree(dist.Uniform(0.0, 1.0), depth=2)
Y = np.array([0.1, 0.5, 0.7], np.float32)
LOTS = ptjax.BinomialData([0, 1, 5], 5)


def start(kernel):
    def run(key):
        mcmc = MCMC(kernel, num_warmup=1, num_samples=1, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()

    with jax.numpy_rank_promotion("allow"):
        return jax.eval_shape(run, jax.random.key(0))


def latent():
    return numpyro.sample("a", dist.LogNormal())


def moving_tree():
    return ptjax.PolyaTree(dist.Normal(0.0, latent()), depth=2)


JUMPY = {
    "residuals": lambda: numpyro.sample("y", polya_tree("P", TREE), obs=Y - latent()),
    "shifted": lambda: numpyro.sample("y", shifted(polya_tree("P", TREE), latent()), obs=Y),
    "latent effects": lambda: numpyro.sample("effect", polya_tree("P", TREE).expand((3,))),
    "latent base": lambda: numpyro.sample("y", polya_tree("P", moving_tree()), obs=Y),
    "evidence of residuals": lambda: evidence_factor("y", TREE, Y - latent()),
    "evidence on a latent base": lambda: evidence_factor("y", moving_tree(), Y),
}


@pytest.mark.parametrize("name", JUMPY)
def test_nuts_refuses_a_density_that_jumps(name):
    with pytest.raises(ptjax.InputError, match=r"jumps.*smooth=True"):
        start(NUTS(JUMPY[name]))


@pytest.mark.parametrize("smooth", [False, True])
def test_a_site_inside_a_scan_is_refused(smooth):
    def model():
        errors = polya_tree("P", TREE, smooth=smooth)
        scan(lambda _, y: (None, numpyro.sample("y", errors, obs=y)), None, jnp.asarray(Y))

    with pytest.raises(ptjax.InputError, match="outside the scan"):
        start(NUTS(model))


def test_a_latent_concentration_alone_makes_no_jump():
    def log_density(c):
        tree = ptjax.PolyaTree(dist.Normal(0.0, 1.0), 2, c)
        return handlers.substitute(polya_tree, {"P": jnp.ones(3)})("P", tree).log_prob(Y).sum()

    assert jax.eval_shape(jax.grad(jax.jit(log_density)), 1.0).shape == ()


@pytest.mark.parametrize(
    "observe",
    [
        lambda: numpyro.sample("y", polya_tree("P", TREE, smooth=True), obs=Y),
        lambda: numpyro.sample("y", dist.Normal(polya_tree("P", TREE).icdf(0.5)), obs=Y),
        lambda: numpyro.sample("y", (p := polya_tree("P", TREE)), obs=Y - p.icdf(0.5)),
    ],
)
def test_gibbs_refuses_splits_that_are_not_conjugate(observe):
    with pytest.raises(ptjax.InputError, match="not conjugate, because site 'y'"):
        start(BlockedGibbs(observe))


def test_gibbs_refuses_other_latent_sites():
    with pytest.raises(ptjax.InputError, match=r"latent sites are \['P', 'a'\]"):
        start(BlockedGibbs(JUMPY["residuals"]))


def in_plate():
    with numpyro.plate("points", 3):
        evidence_factor("y", TREE, Y)


def cut_at(*points):
    return ptjax.PolyaTree(dist.Uniform(0.0, 1.0), cut_points=points)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: polya_tree("P", dist.Normal()), "tree is a Normal"),
        (lambda: polya_tree("P", TREE, concentration=0), "concentration is 0"),
        (lambda: polya_tree("P", TREE, concentration=np.ones(2)), "one number"),
        (lambda: polya_tree("P", TREE.with_alpha(np.zeros((3, 2)))), "alphas are both 0"),
        (lambda: GridMixture(polya_tree("P", TREE), abs), "likelihood returned"),
        (lambda: GridMixture(polya_tree("P", TREE), dist.Normal, 0), "points_per_cell is 0"),
        (lambda: polya_tree("P", TREE, num_points=np.nan), "num_points is nan"),
        (lambda: polya_tree("P", cut_at(0.1, 0.2, 0.7), fix_median=True), "0.2 of the base"),
        (lambda: polya_tree("P", cut_at(0.1, 0.5, 0.7), symmetric=True), "cut points that mirror"),
        (lambda: polya_tree("P", TREE.with_alpha(np.tri(3, 2) + 1), symmetric=True), "alphas that"),
        (lambda: polya_tree("P", cut_at(0.5, 0.5, 0.7), smooth=True), "empty cell"),
        (lambda: polya_tree("P", TREE, fix_median=True), "2 free splits"),
        (lambda: sample_effects("effect", dist.Normal()), "drawn from a Normal"),
        (lambda: SummedOut(polya_tree("P", UNIT_TREE, smooth=True), LOTS), "without smooth"),
        (lambda: SummedOut(polya_tree("P", TREE), LOTS, shift=1.0), "choose a base within"),
        (lambda: SummedOut(polya_tree("P", TREE), ptjax.NormalData(Y, [1, 0, 1]), 1.0), "exact"),
        (lambda: polya_tree("P", TREE, residuals=Y), "smooth=True"),
        (lambda: to_fit(np.ones((1, 9, 4)), UNIT_TREE, LOTS, np.ones((9, 3))), "shift has shape"),
        (lambda: SummedOut(polya_tree("P", UNIT_TREE), Y), "wrap it in"),
        (lambda: SummedOut(polya_tree("P", TREE), LOTS), "choose a base within"),
        (lambda: conjugate_step(in_plate, "P")(None, {"Q": 0}, {}), r"needs \['P'\]"),
        (lambda: to_fit(np.ones((9, 4)), UNIT_TREE, LOTS), "group_by_chain"),
        (in_plate, "inside a plate"),
    ],
)
def test_bad_arguments_say_what_to_change(call, message):
    with pytest.raises(ptjax.InputError, match=message):
        handlers.substitute(call, {"P": np.zeros(3, np.float32)})()


def test_a_scope_may_rename_an_evidence_factor():
    with handlers.trace() as sites, handlers.scope(prefix="first"):
        value = evidence_factor("y", TREE, Y)
    assert sites["first/y"]["fn"].log_factor == value
