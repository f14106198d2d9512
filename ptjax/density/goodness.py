"""Whether a sample comes from a parametric family (Berger and Guglielmi 2001)."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import Distribution

from ptjax.checks import as_floats, require_count, require_rows
from ptjax.density.comparison import PLOTTED_LEVELS, Comparison, concentrations_around
from ptjax.density.hypotheses import Family, read_family
from ptjax.density.observations import Observations, observe_exact
from ptjax.density.quadrature import NODES_PER_AXIS, integrate
from ptjax.density.recursion import node_positions
from ptjax.numerics.programs import program
from ptjax.recording.intervals import between_intervals, coarsest_intervals, main_intervals
from ptjax.recording.lattices import nearest
from ptjax.recording.reading import Reading
from ptjax.sampling.threads import map_chunks
from ptjax.tree.beta import shares
from ptjax.tree.gamma_ratios import log_split_factor
from ptjax.tree.layout import Balanced

MAX_DEPTH = 10
_MOST_TERMS = 2048
_LEAST_RESOLVED_MASS = 1e-12
_LEAST_MASS = 1e-290  # A mass that underflows is tiny, not impossible.
_OUTLIER_PRIOR, _OUTLIER_SCALE = 1e-6, 50


def goodness_of_fit(
    x: ArrayLike,
    family: str | Distribution | Callable[..., Distribution] = "normal",
    *,
    start: Sequence[float] | None = None,
    weights: ArrayLike | None = None,
    rounding: float | None = None,
    concentration: float = 1.0,
    depth: int = 8,
) -> Comparison:
    """The Bayes factor for a Pólya tree centred on a family against the family itself.

    Both sides share the parameters θ, which are integrated out under a flat prior. The partition
    is fixed at the quantiles of the fitted member, each split's alphas sum to 2 c m² and divide as
    the member θ does, and inside a cell mass lies as it does under that member. A cell
    cannot show how far out a value is, so "different" gives a little prior to a far outlier too.

    Args:
        x: The sample.
        family: "normal", "logistic", "cauchy", "lognormal", "loglogistic", "weibull" or
            "exponential", whose θ is the location and the log scale of x or of log x. Or a NumPyro
            distribution, with no θ. Or a function from up to 3 unconstrained parameters to one.
        start: For a function, a rough guess at its parameters.
        weights, rounding: As for `fit_density`. No cut falls inside a rounded value's interval.
        concentration: c. The result also holds the Bayes factor at other values.
        depth: The number of levels, at most 10.

    >>> import numpy as np, ptjax
    >>> x = np.random.default_rng(0).exponential(size=200)
    >>> [ptjax.goodness_of_fit(x, each).log_bayes_factor > 0 for each in ("normal", "weibull")]
    [True, False]
    """
    require_count("depth", depth, 1, MAX_DEPTH)
    concentrations, layout = concentrations_around(concentration), Balanced(depth)
    data = observe_exact("x", x, weights, rounding)
    with jax.enable_x64(True):
        tested = read_family(family, start, data)
        _require_possible(tested, data, as_floats("x", x))
        log_likelihood = _likelihood(tested, data)
        null = integrate(log_likelihood, tested.start, np.eye(tested.start.size))
        edges = tested.quantiles(null.mean, layout.num_cells)
        cuts = between_intervals(edges[1:-1], coarsest_intervals([data.reading]))
        edges = np.r_[edges[0], cuts, edges[-1]].clip(*edges[[0, -1]])
        # What a rounded value's interval has outside the support belongs to the nearest cell.
        counts = data.count(np.where(edges > edges[0], edges, -np.inf), with_atoms=True)

        def log_joint(c: float, parameters: NDArray) -> NDArray:
            masses = tested.masses(edges, parameters)
            by_split = map_chunks(
                partial(_split_factors, layout, counts, c), masses, NODES_PER_AXIS
            )
            # Members this far off carry no weight, and their masses are mostly rounding error.
            near = (masses[:, counts > 0] > _LEAST_RESOLVED_MASS).all(axis=1)
            return np.where(near, log_likelihood(parameters) + by_split.sum(axis=1), -np.inf)

        evidences = [integrate(partial(log_joint, c), *null[1:]).log_value for c in concentrations]
        outlier = np.log(_OUTLIER_PRIOR) + _log_outlier_factor(
            tested, null.mean, data, edges[[0, -1]]
        )
        masses = tested.masses(edges, null.mean[None])[0]
        splits = jax.device_get(_describe_splits(layout, edges, counts, concentration, masses))
        plotted = tested.quantiles(null.mean, 2 * PLOTTED_LEVELS.size)[1::2]
    divides = (splits[1] < splits[2]) & (splits[2] < splits[3])
    names = ("level", "lower", "cut", "upper", "first_below", "second_below", "log_bayes_factor")
    return Comparison(
        ("x", tested.name),
        concentration,
        concentrations,
        np.logaddexp(np.array(evidences) - null.log_value + np.log1p(-_OUTLIER_PRIOR), outlier),
        {name: column[divides] for name, column in zip(names, splits, strict=True)},
        (data.quantiles(PLOTTED_LEVELS), plotted),
    )


def _likelihood(family: Family, data: Observations) -> Callable[[NDArray], NDArray]:
    """The log likelihood of θ. It only weights θ, alike on both sides of the Bayes factor.

    So a large sample can stand in as the means of short runs, which are single values at the ends.
    """
    read = data.reading
    size = read.values.size
    if size > _MOST_TERMS:
        firsts = np.unique(
            (size * np.sin(np.linspace(0, np.pi / 2, _MOST_TERMS)[:-1]) ** 2).astype(int)
        )
        weights = np.add.reduceat(read.counts, firsts)
        means = np.add.reduceat(read.counts * read.values, firsts) / weights
        return lambda parameters: family.log_density(means, parameters) @ weights
    return lambda parameters: _log_terms(family, read, parameters) @ read.counts


def _log_terms(family: Family, read: Reading, parameters: NDArray) -> NDArray:
    """The log probability of each distinct value: its density, or its interval's mass."""
    log_density = family.log_density(read.values, parameters)
    if not read.layers:
        return log_density
    masses = family.masses(np.column_stack(main_intervals(read)).ravel(), parameters)[:, ::2]
    return np.where(masses > _LEAST_MASS, np.log(masses.clip(min=_LEAST_MASS)), log_density)


def _log_outlier_factor(
    family: Family, fitted: NDArray, data: Observations, support: NDArray
) -> float:
    """The log Bayes factor for an outlier, from the chance p of as extreme a value in the sample.

    Under the family -log p is exponential. With an outlier it is inverse gamma, of shape 1.
    """
    lower, upper = main_intervals(data.reading)
    extremes = np.array([upper[0], lower[-1]])
    tails = family.masses(np.r_[support[0], extremes, support[1]], fitted[None])[0, [0, -1]]
    tails = np.where(extremes == support, 1, tails.clip(min=_LEAST_MASS))
    chances = -np.expm1(-2 * data.total * tails)
    surprise = np.max(-np.log(chances) * np.minimum(data.reading.counts[[0, -1]], 1), initial=1e-9)
    return surprise + np.log(_OUTLIER_SCALE / surprise**2) - _OUTLIER_SCALE / surprise


def _require_possible(family: Family, data: Observations, x: NDArray) -> None:
    low, high = family.quantiles(family.start, 2)[[0, -1]]
    values, terms = data.reading.values, _log_terms(family, data.reading, family.start[None])[0]
    bad = (values < low) | (values > high) | np.isin(values, (low, high)) & ~np.isfinite(terms)
    rule = f"the {family.name} family needs values between {low:g} and {high:g}"
    if bad.any():
        require_rows(~(np.isin(x, data.values) & bad[nearest(values, x)]), "x", x, rule)


@program
def _split_factors(layout: Balanced, counts: Array, c: float, masses: Array) -> Array:
    """Each split's log Bayes factor against each member, given their masses (members, cells)."""
    expected = shares(layout.branch_totals(masses.clip(min=_LEAST_MASS)))
    concentration = jnp.asarray(2 * c * layout.levels[None] ** 2)
    counts = layout.branch_totals(counts)[None]
    return log_split_factor(concentration, *((x[..., 0], x[..., 1]) for x in (expected, counts)))


@program
def _describe_splits(
    layout: Balanced, edges: Array, counts: Array, c: float, masses: Array
) -> list[Array]:
    level, start = node_positions(layout)
    ends = [edges[start + step * (layout.num_cells >> (level + 1))] for step in range(3)]
    totals = (layout.branch_totals(each) for each in (counts, masses))
    below = [each[:, 0] / each.sum(axis=1) for each in totals]
    return [level + 1, *ends, *below, _split_factors(layout, counts, c, masses[None])[0]]
