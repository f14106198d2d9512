"""Whether a sample comes from a parametric family (Berger and Guglielmi 2001)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import Distribution

from ptjax.checks import InputError, as_floats, require_count, require_rows
from ptjax.density import families
from ptjax.density.cells import BaseCells, in_float64
from ptjax.density.comparison import PLOTTED_LEVELS, Comparison, concentrations_around
from ptjax.density.observations import Observations, observe_exact
from ptjax.density.quadrature import integrate
from ptjax.density.recursion import node_positions
from ptjax.sampling.threads import map_chunks
from ptjax.tree import bases
from ptjax.tree.beta import shares, split_log_evidence
from ptjax.tree.layout import Balanced

MAX_DEPTH, MAX_PARAMETERS = 10, 3
_CHUNK = 23 * 2

# The standard shape, whether it applies to log x, and whether its scale is free.
FAMILIES = {
    "normal": (families.NORMAL, False, True),
    "logistic": (families.LOGISTIC, False, True),
    "cauchy": (families.CAUCHY, False, True),
    "lognormal": (families.NORMAL, True, True),
    "loglogistic": (families.LOGISTIC, True, True),
    "weibull": (families.LOG_EXPONENTIAL, True, True),
    "exponential": (families.LOG_EXPONENTIAL, True, False),
}


@dataclass(frozen=True)
class _Family:
    name: str
    start: NDArray
    masses: Callable[[NDArray, NDArray], NDArray]  # (edges, parameters by row) to cell masses.
    quantiles: Callable[[NDArray, int], NDArray]  # (parameters, cells) to equal-mass edges.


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
    the member θ does, and the data enter through their cell counts.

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
        chosen = _read_family(family, start, data)
        fitted, root = _fit(chosen, data)
        edges = chosen.quantiles(fitted, layout.num_cells)
        values = as_floats("x", x)
        inside = (values >= edges[0]) & (values <= edges[-1])
        rule = f"the {chosen.name} family lives from {edges[0]:g} to {edges[-1]:g}"
        require_rows(inside | ~np.isin(values, data.values), "x", values, rule)
        edges = _between_values(edges, data)
        counts = data.count(edges)

        def log_evidence(c: float) -> float:
            def given(parameters: NDArray) -> NDArray:
                masses = chosen.masses(edges, parameters)
                return map_chunks(partial(_log_likelihoods, layout, counts, c), masses, _CHUNK)

            return (
                integrate(given, fitted, root).log_value if fitted.size else given(fitted[None])[0]
            )

        log_bayes_factors = np.array([log_evidence(c) for c in concentrations]) - log_evidence(
            np.inf
        )
        masses = chosen.masses(edges, fitted[None])[0]
        splits = jax.device_get(_describe_splits(layout, edges, counts, concentration, masses))
        plotted = chosen.quantiles(fitted, 2 * PLOTTED_LEVELS.size)[1::2]
    divides = (splits[1] < splits[2]) & (splits[2] < splits[3])
    names = ("level", "lower", "cut", "upper", "first_below", "second_below", "log_bayes_factor")
    return Comparison(
        ("x", chosen.name),
        concentration,
        concentrations,
        log_bayes_factors,
        {name: column[divides] for name, column in zip(names, splits, strict=True)},
        (data.quantiles(PLOTTED_LEVELS), plotted),
    )


def _fit(family: _Family, data: Observations) -> tuple[NDArray, NDArray]:
    """The mean and spread of θ under the family, from counts between the data's own quantiles."""
    root = np.eye(family.start.size)
    if family.start.size == 0:
        return family.start, root
    cuts = data.quantiles(np.sin(np.linspace(0, np.pi / 2, 129)[1:-1]) ** 2)
    cuts = cuts / 2 + data.values[np.maximum(np.searchsorted(data.values, cuts) - 1, 0)] / 2
    edges = _between_values(np.r_[-np.inf, cuts, np.inf], data)
    counts = data.count(edges)

    def log_likelihood(parameters: NDArray) -> NDArray:
        return np.log(_floored(family.masses(edges, parameters))) @ counts

    return integrate(log_likelihood, family.start, root)[1:]


def _between_values(edges: NDArray, data: Observations) -> NDArray:
    """Move each inner edge that cuts a rounded value's interval to that interval's nearer end."""
    if data.intervals is None:
        return edges
    starts, stops = data.intervals
    cuts = edges[1:-1]
    index = np.maximum(np.searchsorted(starts, cuts) - 1, 0)
    start, stop = starts[index], stops[index]
    nearer = np.where(
        (cuts - start < stop - cuts) & (start > edges[0]) | (stop >= edges[-1]), start, stop
    )
    cuts = np.where((start < cuts) & (cuts < stop), nearer, cuts)
    return np.r_[edges[0], np.clip(cuts, edges[0], edges[-1]), edges[-1]]


def _floored(masses: NDArray) -> NDArray:
    """A mass that underflows is tiny, not impossible."""
    return masses.clip(min=1e-290)


@jax.jit
def _log_likelihoods(layout: Balanced, counts: Array, c: float, masses: Array) -> Array:
    """The log probability of the counts under each row of masses; c = inf is the family itself."""
    masses = _floored(masses)
    factors = _split_factors(layout, counts, jnp.where(jnp.isinf(c), 1, c), masses)
    return jnp.log(masses) @ counts + jnp.where(jnp.isinf(c), 0, factors.sum(axis=-1))


def _split_factors(layout: Balanced, counts: Array, c: Array | float, masses: Array) -> Array:
    expected = shares(layout.branch_totals(masses))
    total, branch_counts = (
        jnp.broadcast_to(each, expected.shape)
        for each in (2 * c * layout.levels[:, None] ** 2, layout.branch_totals(counts))
    )
    return split_log_evidence(total * expected, branch_counts, expected)


@jax.jit
def _describe_splits(
    layout: Balanced, edges: Array, counts: Array, c: float, masses: Array
) -> list[Array]:
    level, start = node_positions(layout)
    half = layout.num_cells >> (level + 1)
    ends = [edges[start + step * half] for step in range(3)]
    observed, expected = (layout.branch_totals(each) for each in (counts, _floored(masses)))
    below = [each[:, 0] / each.sum(axis=1) for each in (observed, expected)]
    return [level + 1, *ends, *below, _split_factors(layout, counts, c, _floored(masses))]


def _read_family(family: object, start: Sequence[float] | None, data: Observations) -> _Family:
    is_function = callable(family) and not isinstance(family, Distribution)
    if is_function != (start is not None):
        raise InputError("start goes with a family that is a function: give both or neither")
    if isinstance(family, Distribution):
        bases.require_usable(family)
        return _numpyro_family(
            type(family).__name__, jax.tree_util.Partial(_itself, in_float64(family)), np.zeros(0)
        )
    if callable(family):
        guess = as_floats("start", start).ravel()
        require_count("the number of parameters", guess.size, 1, MAX_PARAMETERS)
        bases.require_usable(family(*guess))
        return _numpyro_family(type(family(*guess)).__name__, jax.tree_util.Partial(family), guess)
    if family not in list(FAMILIES):
        raise InputError(f"family is {family!r}: it must be one of {', '.join(FAMILIES)}")
    return _named_family(str(family), data)


def _named_family(name: str, data: Observations) -> _Family:
    """Its parameters are measured from a first fit, so that they are near 0 in any units."""
    shape, in_logs, free_scale = FAMILIES[name]

    def to_axis(x: NDArray) -> NDArray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(x, 0)) if in_logs else x

    points = to_axis(data.quantiles(PLOTTED_LEVELS))
    usable = np.isfinite(points)
    if np.unique(points[usable]).size < 3:
        raise InputError(
            f"x has too few distinct values{' above 0' * in_logs} to fit the {name} family"
        )
    location, scale = shape.fit(points[usable], PLOTTED_LEVELS[usable])

    def unpack(parameters: NDArray) -> tuple[NDArray, NDArray | float]:
        spread = scale * np.exp(parameters[..., 1:].clip(-200, 200)) if free_scale else 1.0
        return location + scale * parameters[..., :1], spread

    def masses(edges: NDArray, parameters: NDArray) -> NDArray:
        centre, spread = unpack(parameters)
        return shape.masses((to_axis(edges) - centre) / spread)

    def quantiles(parameters: NDArray, num_cells: int) -> NDArray:
        centre, spread = unpack(parameters)
        inner = centre + spread * shape.quantile(np.arange(1, num_cells) / num_cells)
        edges = np.r_[-np.inf, inner, np.inf]
        return np.exp(edges) if in_logs else edges

    return _Family(name, np.zeros(1 + free_scale), masses, quantiles)


def _numpyro_family(name: str, member: jax.tree_util.Partial, start: NDArray) -> _Family:
    def masses(edges: NDArray, parameters: NDArray) -> NDArray:
        return families.masses_between(
            *map_chunks(partial(_tails, member, edges), parameters, _CHUNK)
        )

    def quantiles(parameters: NDArray, num_cells: int) -> NDArray:
        return BaseCells.at_quantiles(member(*parameters), num_cells).edges

    return _Family(name, start, masses, quantiles)


def _itself(base: Distribution) -> Distribution:
    return base


@jax.jit
def _tails(member: jax.tree_util.Partial, edges: Array, parameters: Array) -> tuple[Array, Array]:
    return jax.vmap(lambda row: bases.tails(member(*row), edges))(parameters)
