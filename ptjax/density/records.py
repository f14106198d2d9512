"""Writes and reads a density fit as plain arrays."""

import os
from dataclasses import asdict, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.density.model import Model
from ptjax.density.observations import Observations
from ptjax.density.posterior import Exact, Posterior
from ptjax.results import storage
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.tree.base_records import describe, rebuild
from ptjax.tree.cells import BaseCells, Cells, GridCells
from ptjax.tree.hidden_states import States

_DATA = ("values", "cumulative", "knots", "knot_cumulative", "lower", "upper")
_DATA_ATOMS = ("knot_atoms", "knot_atom_counts")
_POSTERIOR = ("base_masses", "counts", "masses", "root_states", "chains")
_POSTERIOR_ATOMS = ("atoms", "atom_counts", "atom_masses", "atom_chains")
_FIT = ("log_base_density", "num_samples", "seed")


def write_fit(
    path: str | os.PathLike[str], model: Model, data: Observations, posterior: Posterior, *rest: Any
) -> None:
    """`rest` is the fit's `log_base_density`, `num_samples` and `seed`."""
    cells = posterior.cells
    arrays = {
        "edges": cells.edges,
        **model.states._asdict(),
        **{name: getattr(data, name) for name in _DATA + _DATA_ATOMS},
        **{name: getattr(posterior, name) for name in _POSTERIOR + _POSTERIOR_ATOMS},
    }
    header = {
        "prior": model.name,
        "shift": model.shift,
        "rounding": data.rounding,
        "depth_is_default": model.depth_is_default,
        "log_evidence": posterior.log_evidence,
        "log_evidence_se": posterior.log_evidence_se,
        "diagnostics": asdict(posterior.diagnostics),
        "base": describe(cells.base) if isinstance(cells, BaseCells) else None,
        **dict(zip(_FIT, rest, strict=True)),
    }
    header = jax.tree.map(lambda leaf: np.asarray(leaf).item(), header)
    storage.save(path, "density", header, {k: v for k, v in arrays.items() if v is not None})


def read_fit(header: dict[str, Any], arrays: dict[str, NDArray], code: dict[str, Any]) -> tuple:
    """What `write_fit` was given. Format 1 has no atoms."""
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

    def present(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: arrays[name] for name in names if name in arrays}

    data = Observations((edges[0], edges[-1]), header["rounding"], **present(_DATA + _DATA_ATOMS))
    results = present(_POSTERIOR + _POSTERIOR_ATOMS)
    results |= {name: header[name] for name in ("log_evidence", "log_evidence_se")}
    kind = Diagnostics if "chains" in arrays else Exact
    posterior = Posterior(cells, diagnostics=kind(**header["diagnostics"]), **results)
    return model, data, posterior, *(header[name] for name in _FIT)
