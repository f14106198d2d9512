"""`polya_tree`: an unknown distribution as one statement of a model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from ptjax.checks import InputError
from ptjax.numpyro.jumps import refuse_gradient
from ptjax.numpyro.splits import StandardSplits, expected_information
from ptjax.tree import PolyaTree, RandomMeasure, centring, dense
from ptjax.tree.arguments import visible
from ptjax.tree.centring import Centring
from ptjax.tree.layout import Layout
from ptjax.tree.partition import Partition
from ptjax.tree.polya_tree import require_tree
from ptjax.tree.smooth import InvertedMeasure, SmoothMeasure, expected_counts

# The logit of a split that has an alpha of 0. It is finite so that it can be multiplied by 0.
_CLOSED = 1e30
# Much more, and NumPyro's starting values of ±2 would lie so far out that chains stick.
_STRETCH = 3.0
_JUMPS = (
    "this Pólya tree's density jumps at the edges of its cells, and a latent variable moves the "
    "points or the edges, so NUTS and SVI would give a wrong answer. For observed errors, pass "
    "smooth=True to polya_tree. For latent effects, use sample_effects(name, population)"
)


class Origin(NamedTuple):
    """The site that a measure came from, and how that site's splits make up the tree."""

    site: str
    layout: Layout
    centring: Centring


class StepMeasure(InvertedMeasure, RandomMeasure):
    """A `RandomMeasure` whose `log_prob` refuses a gradient that would miss its jumps."""

    pytree_aux_fields = ("origin",)

    def __init__(self, partition: Partition, log_masses: Array, origin: Origin) -> None:
        self.origin = origin
        super().__init__(partition, log_masses)

    @property
    def cells(self) -> PolyaTree:
        """A tree with the same cells, and alphas that mean nothing."""
        layout = self.origin.layout
        alpha: Any = np.ones((layout.num_splits, 2), self.log_masses.dtype)
        return PolyaTree.from_parts(alpha, self.partition, layout)

    @jax.jit
    def log_prob(self, value: ArrayLike) -> Array:
        """The log density. Differentiating it in `value` or the edges raises `InputError`."""
        return refuse_gradient(_JUMPS, super().log_prob(value), (value, self.partition.edges))


Population = StepMeasure | SmoothMeasure


def polya_tree(
    name: str,
    tree: PolyaTree,
    *,
    concentration: ArrayLike | None = None,
    smooth: bool = False,
    fix_median: bool = False,
    symmetric: bool = False,
    num_points: ArrayLike = 30,
    residuals: ArrayLike | None = None,
) -> Population:
    """Sample a distribution P from `tree`, and return it as a NumPyro distribution.

    The site `name` holds the splits, as `StandardSplits`. The deterministic site `{name}_masses`
    holds the mass of each cell. Inside a plate, each member gets a distribution of its own.

    Args:
        name: The name of the site.
        tree: The prior. It may be built in the model, from latent values.
        concentration: Multiplies the tree's alphas, so that a tree built once, outside the model,
            can have a latent concentration.
        smooth: Return a `SmoothMeasure`, whose density is continuous. It is needed wherever
            `log_prob` sees points or cells that depend on latent values, as residuals do.
        fix_median: Give P exactly the base's median, so that an intercept is identified.
        symmetric: Make P symmetric about the centre of a symmetric base.
        num_points: Roughly how many exact points from P the data are worth. It sets only the
            sampler's coordinates under a latent concentration, not the model.
        residuals: The points that a smooth P will be asked about, such as (y - mean) / scale. The
            splits then follow them as they move, so NUTS mixes several times faster. The model is
            the same: the latent site is `{name}_score`, and `name` becomes deterministic.

    >>> import numpyro, numpyro.distributions as dist, ptjax
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     population = polya_tree("P", ptjax.PolyaTree(dist.Normal(), depth=4))
    >>> population.log_masses.shape
    (16,)
    """
    require_tree(tree)
    _ = tree.base  # Raises if the tree has none.
    how = centring.choose(tree, fix_median, symmetric)
    factor = 1.0 if concentration is None else concentration
    _require_number("concentration", factor, may_be_zero=False)
    _require_number("num_points", num_points, may_be_zero=True)
    _require_proper_splits(tree)

    if residuals is not None and not smooth:
        raise InputError("residuals are for a smooth density: pass smooth=True, or leave them out")

    splits = _free_splits(tree, factor, num_points, how)
    # A handler such as `scope` may rename the site.
    with numpyro.handlers.trace() as sites:
        if residuals is None:
            logits = _logits(name, splits, numpyro.sample(name, splits))
        else:
            followers, label = _following(tree, splits, residuals, how), f"{name}_score"
            logits = _logits(label, followers, numpyro.sample(label, followers))
            # Also in the usual coordinates, so that the draws serve for other residuals, or none.
            usual = splits.standardise(logits)
            if (given := numpyro.deterministic(name, usual)) is not usual:
                logits = _logits(name, splits, given)
    log_masses = _log_masses(tree, logits, how, bool(smooth))
    numpyro.deterministic(f"{name}_masses", jnp.exp(log_masses))
    if smooth:
        return SmoothMeasure(tree.partition, log_masses)
    return StepMeasure(tree.partition, log_masses, Origin(list(sites)[-1], tree.layout, how))


def _logits(name: str, splits: StandardSplits, value: Any) -> Array:
    if jnp.shape(value)[-1:] != splits.event_shape:
        raise InputError(
            f"site {name!r} was given shape {jnp.shape(value)}: this tree has "
            f"{splits.event_shape[0]} free splits, which must be the last axis"
        )
    return jax.jit(StandardSplits.logits)(splits, jnp.asarray(value))


def _require_proper_splits(tree: PolyaTree) -> None:
    """A split whose alphas are both 0 is a coin toss, which no gradient can follow."""
    if visible(tree) and np.any(unset := np.all(np.asarray(tree.alpha) == 0, axis=1)):
        with jax.core.eval_context():
            masses = np.asarray(tree.layout.branch_totals(tree.partition.base_masses))
        if masses[unset].any():
            raise InputError(
                "the tree has a split whose alphas are both 0, as with a concentration of 0: "
                "give it positive alphas"
            )


def _require_number(name: str, value: Any, *, may_be_zero: bool) -> None:
    if jnp.shape(value) != ():
        raise InputError(f"{name} has shape {jnp.shape(value)}: it must be one number")
    if visible(value) and not (0 < float(value) < np.inf or (may_be_zero and float(value) == 0)):
        rule = "at least 0" if may_be_zero else "above 0"
        raise InputError(f"{name} is {value}: it must be finite and {rule}")


@jax.jit(static_argnums=3)
def _free_splits(
    tree: PolyaTree, factor: Array, num_points: ArrayLike, how: Centring
) -> StandardSplits:
    """A split with an alpha of 0 is not random, and gets a stand-in that nothing reads."""
    alpha = jnp.where(_is_closed(tree.alpha)[:, None], 1, factor * tree.alpha)
    masses = tree.layout.branch_totals(tree.partition.base_masses)
    information = expected_information(masses, num_points * (2 if how is Centring.MIRROR else 1))
    free = centring.free_splits(tree.layout, how)
    return StandardSplits(alpha[free], information[free])


def _following(
    tree: PolyaTree, splits: StandardSplits, points: ArrayLike, how: Centring
) -> StandardSplits:
    """The splits, measured from roughly their posterior given the points."""
    base = SmoothMeasure(tree.partition, jnp.log(tree.partition.base_masses))
    counts = expected_counts(base, jnp.asarray(points, float))
    counts = centring.free_counts(dense.branch_totals(tree.layout, counts), tree.layout, how)
    # NUTS starts with equal steps in all coordinates, and its first hundred trajectories would cost
    # more than all the rest. So z is made narrower, like a regression's coefficients.
    return StandardSplits(splits.alpha, counts=counts, stretch=_STRETCH)


def _is_closed(alpha: Float[Array, "splits 2"]) -> Array:
    return (alpha[:, 0] == 0) | (alpha[:, 1] == 0)


@jax.jit(static_argnums=(2, 3))
def _log_masses(tree: PolyaTree, free: Array, how: Centring, smooth: bool) -> Array:
    layout, logits = tree.layout, centring.all_logits(free, tree.layout, how)
    closed, to_left = (
        jnp.broadcast_to(each, logits.shape)
        for each in (_is_closed(tree.alpha), tree.alpha[:, 0] > 0)
    )
    logits = jnp.where(closed, jnp.where(to_left, _CLOSED, -_CLOSED), logits)
    log_masses = dense.log_masses(layout, logits)
    log_masses = jnp.where(log_masses < -_CLOSED / 2, -jnp.inf, log_masses)
    if how is Centring.MEDIAN and smooth:
        return centring.balance_smoothing(log_masses, tree)
    return log_masses
