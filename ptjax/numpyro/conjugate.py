"""An exact draw of a tree's splits given the rest of a model."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from ptjax.checks import InputError
from ptjax.empirical_bayes.tables import unit_rows
from ptjax.numerics.streams import subkey
from ptjax.numerics.variates import beta_logits, choose_cells
from ptjax.numpyro.frequencies import as_written
from ptjax.numpyro.jumps import refuse_gradient
from ptjax.numpyro.population import StepMeasure
from ptjax.numpyro.splits import StandardSplits
from ptjax.numpyro.summed_out import SummedOut
from ptjax.tree.centring import free_counts

Sites = Mapping[str, Array]

_NOT_CONJUGATE = (
    "the splits of {name!r} are not conjugate, because site {site!r} depends on them. They may "
    "be used only for points observed from the population (without smooth=True), and in "
    "SummedOut. Use NUTS for this model"
)


def conjugate_step(model: Callable, name: str, *args: Any, **kwargs: Any) -> Callable[..., Sites]:
    """A `gibbs_fn` for NumPyro's `HMCGibbs`, which redraws the splits of `polya_tree(name, ...)`.

    Units in a `SummedOut` site each draw a cell, and observed points are counted. The splits then
    come from Beta(alpha + counts). If anything else depends on them, it raises `InputError`.

    Args:
        model: The model that NUTS samples.
        name: The name given to `polya_tree`.
        args, kwargs: The model's arguments, the same as for `MCMC.run`.

    Example::

        kernel = HMCGibbs(NUTS(model), conjugate_step(model, "P", x), gibbs_sites=["P"])
    """

    def gibbs_fn(rng_key: Array, gibbs_sites: Sites, hmc_sites: Sites) -> Sites:
        if set(gibbs_sites) != {name}:
            raise InputError(f"gibbs_sites is {list(gibbs_sites)}: this step needs [{name!r}]")
        values = {**hmc_sites, **gibbs_sites}
        return {name: redraw_splits(rng_key, lambda: model(*args, **kwargs), name, values)}

    return gibbs_fn


def redraw_splits(key: Array, model: Callable[[], Any], name: str, values: Sites) -> Array:
    """New standardised splits for site `name`, given the `values` of every latent site."""

    def sample_sites(splits: Array) -> dict[str, dict]:
        # Deterministic sites are worked out again, since their old values would hide a dependence.
        given = {**values, name: splits}
        substituted = handlers.substitute(
            model, substitute_fn=lambda site: given.get(site["name"]) if _is_sample(site) else None
        )
        sites = handlers.trace(substituted).get_trace()
        return {label: site for label, site in sites.items() if _is_sample(site)}

    sites = sample_sites(values[name])
    splits = sites[name]["fn"]
    if not isinstance(splits, StandardSplits):
        raise InputError(f"site {name!r} must come from polya_tree, outside any plate")
    jax.eval_shape(
        lambda z: jax.jvp(lambda z: _check(sample_sites(z), name), (z,), (z,)), values[name]
    )

    counts = jnp.zeros_like(splits.alpha)
    for index, site in enumerate(sites.values()):
        if (found := _conjugate_parts(site, name)) is not None:
            fn, value, weights = found
            population = fn.population if isinstance(fn, SummedOut) else fn
            if isinstance(fn, SummedOut):
                by_cell = _allocate(subkey(key, index), fn, value, weights)
            else:
                by_cell = population.cells.count(value, weights)
            _, layout, how = population.origin
            counts += free_counts(layout.branch_totals(by_cell), layout, how)
    return splits.standardise(beta_logits(key, splits.alpha + counts))


def _is_sample(site: dict) -> bool:
    return site["type"] == "sample"


def _conjugate_parts(site: dict, name: str) -> tuple[Any, Any, Any] | None:
    """If the site is drawn from tree `name`: the bare distribution, its values and weights."""
    (fn, scale), value = as_written(site), site["value"]
    weights = 1.0 if scale is None else scale
    with jax.numpy_rank_promotion("allow"):
        while hasattr(fn, "base_dist"):
            if isinstance(fn, dist.MaskedDistribution):
                weights = weights * fn._mask
            elif isinstance(fn, dist.TransformedDistribution):
                value = dist.transforms.ComposeTransform(fn.transforms).inv(value)
            elif isinstance(fn, dist.Independent):
                weights = jnp.asarray(weights)[(...,) + (None,) * fn.reinterpreted_batch_ndims]
            elif not isinstance(fn, dist.ExpandedDistribution):
                return None
            fn = fn.base_dist
    population = fn.population if isinstance(fn, SummedOut) else fn
    if not (isinstance(population, StepMeasure) and population.origin.site == name):
        return None
    shape = np.broadcast_shapes(np.shape(value), site["fn"].shape(), np.shape(weights))
    if isinstance(fn, SummedOut) and (scale is not None or shape != (len(fn.data),)):
        raise InputError(
            f"site {site['name']!r} is scaled or has more than one outcome a row, so its units "
            "cannot be given cells: use the data's frequencies, or NUTS"
        )
    value, weights = (
        (np if isinstance(x, np.ndarray | float) else jnp).broadcast_to(x, shape)
        for x in (value, weights)
    )
    return fn, value, weights


def _check(sites: dict[str, dict], name: str) -> None:
    """When differentiated in the splits, raise if they reach anything but the cell masses."""
    for label, site in sites.items():
        if label != name:
            found = _conjugate_parts(site, name)
            if found is None:
                rest: tuple = (site["fn"].log_prob(site["value"]), site["scale"])
            else:
                rest = (*found[1:], getattr(found[0], "shift", None))
            refuse_gradient(_NOT_CONJUGATE.format(name=name, site=label), jnp.zeros(()), rest)


def _allocate(key: Array, units: SummedOut, value: Any, weights: Any) -> Array:
    """Draw a cell for each unit, and count them. The counts are NaN if a unit has no cell."""
    frequencies = np.where(units.data.informative, units.data.frequencies, 0).astype(int)
    rows = unit_rows(frequencies)
    table, masses = units.table(value), units.population.masses
    places = rows if table.places is None else table.places[rows]
    cells = choose_cells(key, 0, jnp.asarray(table.ratios, float).T, masses, jnp.asarray(places))
    counts = jnp.bincount(cells, jnp.asarray(weights, float)[rows], length=masses.size)
    return jnp.where(jnp.any(cells < 0) | jnp.any(jnp.isnan(table.log_unit)), jnp.nan, counts)
