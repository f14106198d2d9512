"""Moves a frequency table's weights from a site's `log_prob` to its scale.

NumPyro's joint density multiplies by a site's scale, and `log_likelihood` does not. A distribution
cannot set that scale, so it asks the model's traces to as they record the site. Where no trace
does, `log_prob` keeps the weights, so the joint density is right either way.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers, primitives


def weigh_sites_by_scale() -> None:
    """Until they end, the running traces record a site that has `_per_unit` in that form."""
    for handler in primitives._PYRO_STACK:
        if isinstance(handler, handlers.trace) and "process_message" not in vars(handler):
            vars(handler)["process_message"] = partial(_process, handler.process_message)


def as_written(site: dict[str, Any]) -> tuple[Any, Any]:
    """The site's distribution and scale, without this change."""
    return site.get("as_written", (site["fn"], site["scale"]))


def _process(original: Callable[[Any], None], site: dict[str, Any]) -> None:
    original(site)
    if site["type"] == "sample" and (found := _per_unit(site["fn"])) is not None:
        site.setdefault("as_written", (site["fn"], site["scale"]))
        scale = 1.0 if site["scale"] is None else site["scale"]
        site["fn"], frequencies = found
        shape = jnp.broadcast_shapes(site["fn"].batch_shape, jnp.shape(scale))
        site["scale"] = jnp.broadcast_to(scale, shape) * jnp.broadcast_to(frequencies, shape)


def _per_unit(fn: Any) -> tuple[Any, Any] | None:
    if not isinstance(fn, dist.MaskedDistribution | dist.ExpandedDistribution):
        return fn._per_unit() if hasattr(fn, "_per_unit") else None
    if (found := _per_unit(fn.base_dist)) is None:
        return None
    wrapper = copy.copy(fn)
    wrapper.base_dist = found[0]
    return wrapper, found[1]
