"""Reads a `shrink` fit in format 1, whose default prior was not saved whole."""

from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ptjax.likelihoods.base import FAMILIES
from ptjax.likelihoods.support import Support
from ptjax.populations.cells import Cells, FixedTree
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.tree.beta import shares
from ptjax.tree.layout import Balanced, Layout, Unbalanced, WithAtom, signed

_ALPHA_FLOOR, _LEAST_ALPHA, _NULL_ALPHA = 4.0, 0.125, (10.0, 1.0)
_BASE_DF, _WIDE_SCALE, _STRAY_SHARE = 8, 1.2, 0.005


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LearnedTree:
    """That prior's alphas, which `loo` needs: a tree on fixed cells, centred on two Student t's.

    The hyperparameters are log c, the location, the log of the scale's free part, and the wide
    share's logit less `wide_logit`. Lengths are in the data's spreads.
    """

    layout: Layout
    midpoints: Float[Array, " cells"]
    widths: Float[Array, " cells"]
    remoteness: Float[Array, " splits"]
    fade: Float[Array, ""]
    least_scale: Float[Array, ""]
    leeway: Float[Array, ""]
    wide_logit: Float[Array, ""]

    def alpha(self, hyper: Float[Array, " hyper"]) -> Float[Array, "splits 2"]:
        log_concentration, location, log_scale, wide_shift = hyper
        variances = (
            jnp.exp(2 * log_scale) + self.least_scale**2 + jnp.array([[0], [_WIDE_SCALE**2]])
        )
        precision = 1 / (variances + self.widths[None] ** 2 / 4)
        root = lax.rsqrt(1 + (self.midpoints[None] - location) ** 2 * precision / _BASE_DF)
        parts = self.widths[None] * jnp.sqrt(precision) * root ** (_BASE_DF + 1)
        weights = jax.nn.sigmoid(signed(-self.wide_logit - wide_shift)) / jnp.sum(parts, axis=1)
        masses = (1 - _STRAY_SHARE) * weights @ parts + _STRAY_SHARE / self.widths.size
        tree, c = Balanced(masses.size.bit_length() - 1), jnp.exp(log_concentration)
        firm = (_ALPHA_FLOOR + 2 * c * tree.levels[:, None] ** 2) * shares(
            tree.branch_totals(masses)
        )
        kept = 1 - self.remoteness[:, None] * self.fade**2 / (self.fade**2 + c**2)
        alpha = kept * (firm + _LEAST_ALPHA) + _LEAST_ALPHA
        return alpha if self.layout == tree else jnp.vstack([jnp.array(_NULL_ALPHA), alpha])


def read_fields(header: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """The fields as format 2 has them."""
    settings = dict(header["family"])
    name = settings.pop("name")
    if name == "Custom":
        settings = {"function": None, "support": getattr(Support, header["support"])}
    columns = tuple(arrays[f"column_{index}"] for index in range(header["num_columns"]))
    null: Any = None if header["null"] is None else np.asarray(header["null"])
    segments = (arrays[name] for name in ("breaks", "owner", "log_scale", "share"))
    shape = header["layout"]
    layout: Layout = Balanced(**shape) if "depth" in shape else Unbalanced(tuple(shape["paths"]))
    layout = layout if null is None else WithAtom(layout)
    kind: Any = FixedTree if "alphas" in arrays else LearnedTree
    return {
        "data": (FAMILIES[name](**settings), columns, arrays["frequencies"], None, ()),
        "cells": Cells(*segments, None, null, layout.num_cells),  # type: ignore[call-arg]
        "masses": arrays["masses"],
        "hyperparameters": {name: arrays[name] for name in header["hyperparameters"]},
        "diagnostics": Diagnostics(**header["diagnostics"]),
        "compression_error": header["compression_error"],
        "prior": kind(layout, *(arrays[field.name] for field in fields(kind)[1:])),
        "hyper": arrays["hyper"],
        "in_sample": header["in_sample"],
    }
