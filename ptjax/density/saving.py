"""Writes and reads a density fit as plain arrays."""

import os
from dataclasses import asdict, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.density.cells import BaseCells, Cells, GridCells
from ptjax.density.fit import DensityFit
from ptjax.density.model import Model
from ptjax.density.observations import Observations
from ptjax.density.posterior import Exact, Posterior
from ptjax.density.priors import States
from ptjax.results import storage
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.tree.base_records import describe, rebuild

_DATA = ("values", "cumulative", "knots", "knot_cumulative", "lower", "upper")
_POSTERIOR = ("base_masses", "counts", "masses", "root_states", "chains")
_FIT = ("log_base_density", "num_samples", "seed")


def save_fit(fit: DensityFit, path: str | os.PathLike[str]) -> None:
    arrays = {
        "edges": fit.cells.edges,
        **fit.model.states._asdict(),
        **{name: getattr(fit.data, name) for name in _DATA},
        **{name: getattr(fit.posterior, name) for name in _POSTERIOR},
    }
    header = {
        "prior": fit.model.name,
        "shift": fit.model.shift,
        "rounding": fit.data.rounding,
        "depth_is_default": fit.model.depth_is_default,
        "log_evidence": fit.posterior.log_evidence,
        "log_evidence_se": fit.log_evidence_se,
        "diagnostics": asdict(fit.diagnostics),
        "base": describe(fit.cells.base) if isinstance(fit.cells, BaseCells) else None,
        **{name: getattr(fit, name) for name in _FIT},
    }
    header = jax.tree.map(lambda leaf: np.asarray(leaf).item(), header)
    storage.save(path, "density", header, {k: v for k, v in arrays.items() if v is not None})


def restore(header: dict[str, Any], arrays: dict[str, NDArray], **code: Any) -> DensityFit:
    """Rebuild a fit. A base other than NumPyro's plain ones must be passed again as ``base=``."""
    edges, base_masses, saved = arrays["edges"], arrays["base_masses"], header["base"]
    needed = {"base"} if saved and saved["parameters"] is None else set()
    if code.keys() - needed:
        raise InputError(f"this fit needs no {min(code.keys() - needed)}: leave it out")
    if needed - code.keys():
        raise InputError(f"this fit's base was a {saved['name']}: pass it again, as base=")
    states = States(*(arrays[name] for name in States._fields))
    model = Model(header["prior"], states, header["shift"], header["depth_is_default"])
    cells: Cells
    if saved is None:
        cells = GridCells.under(edges, base_masses)
    else:
        cells = BaseCells(edges, rebuild(saved, code))
        model = replace(model, cells=cells, base_masses=base_masses)
    data = Observations((edges[0], edges[-1]), header["rounding"], *(arrays[k] for k in _DATA))
    results: dict[str, Any] = {name: arrays.get(name) for name in _POSTERIOR}
    results |= {name: header[name] for name in ("log_evidence", "log_evidence_se")}
    kind = Diagnostics if "chains" in arrays else Exact
    posterior = Posterior(cells, diagnostics=kind(**header["diagnostics"]), **results)
    return DensityFit(cells, posterior.masses, model, data, posterior, *(header[k] for k in _FIT))
