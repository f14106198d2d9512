"""Stores a `ShrinkFit` as plain data, and reads it back."""

import os
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes import families
from ptjax.empirical_bayes.cells import Cells
from ptjax.empirical_bayes.data import UnitData
from ptjax.empirical_bayes.fit import ShrinkFit
from ptjax.empirical_bayes.priors import FixedTree, LearnedTree, Prior, WithAtom
from ptjax.results import storage
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.tree.layout import Balanced, Layout, Unbalanced

_FAMILIES: dict[str, Callable[..., families.Family]] = {
    "Normal": families.Normal,
    "StudentT": families.StudentT,
    "Binomial": families.Binomial,
    "Poisson": families.Poisson,
    "TruncatedPoisson": families.TruncatedPoisson,
}
_CELL_ARRAYS = ("breaks", "owner", "log_scale", "share")


def save_fit(fit: ShrinkFit, path: str | os.PathLike[str]) -> None:
    family, cells = fit.data.family, fit.cells
    tree: Any = getattr(fit.prior.layout, "rest", fit.prior.layout)
    header: dict[str, Any] = {
        "family": {"name": "Custom"},
        "support": family.support.name,
        "num_columns": len(fit.data.columns),
        "null": None if cells.null is None else float(cells.null),
        "base": None,
        "layout": asdict(tree),
        "hyperparameters": list(fit.hyperparameters),
        "diagnostics": asdict(fit.diagnostics),
        "compression_error": fit.compression_error,
        "in_sample": fit.in_sample,
    }
    if _FAMILIES.get(type(family).__name__) is type(family):
        header["family"] = {"name": type(family).__name__, **vars(family)}
    if cells.base is not None:
        from ptjax.tree.base_records import describe

        header["base"] = describe(cells.base)
    arrays = {"masses": fit.masses, "frequencies": fit.data.frequencies, **fit.hyperparameters}
    arrays |= {f"column_{index}": column for index, column in enumerate(fit.data.columns)}
    arrays |= {name: np.asarray(getattr(cells, name)) for name in _CELL_ARRAYS}
    arrays |= {name: x for name, x in vars(fit.prior).items() if name != "layout"}
    arrays["hyper"] = fit.hyper
    storage.save(path, "shrink", header, arrays)


def restore(header: dict[str, Any], arrays: dict[str, NDArray], **code: Any) -> ShrinkFit:
    """Called by `ptjax.load`, which passes on `log_likelihood=` and `base=`."""
    settings = dict(header["family"])
    name = settings.pop("name")
    if name == "Custom":
        family: families.Family = families.Custom(
            code.pop("log_likelihood", None), families.Support[header["support"]]
        )
    else:
        family = _FAMILIES[name](**settings)
    base = None
    if header["base"] is not None:
        from ptjax.tree.base_records import rebuild

        base = rebuild(header["base"], code)
    if code:
        raise InputError(f"this fit does not need {', '.join(code)}: leave it out")

    columns = tuple(arrays[f"column_{index}"] for index in range(header["num_columns"]))
    null = None if header["null"] is None else np.asarray(header["null"])
    cell_arrays: list[Any] = [
        *(arrays[name] for name in _CELL_ARRAYS),
        base,
        null,
        arrays["masses"].shape[-1],
    ]
    return ShrinkFit(
        UnitData(family, columns, arrays["frequencies"]),
        Cells(*cell_arrays),
        arrays["masses"],
        {name: arrays[name] for name in header["hyperparameters"]},
        Diagnostics(**header["diagnostics"]),
        header["compression_error"],
        _restore_prior(header, arrays),
        arrays["hyper"],
        header["in_sample"],
    )


def _restore_prior(header: dict[str, Any], arrays: dict[str, Any]) -> Prior:
    shape = header["layout"]
    layout: Layout = Balanced(**shape) if "depth" in shape else Unbalanced(tuple(shape["paths"]))
    layout = layout if header["null"] is None else WithAtom(layout)
    if "alphas" in arrays:
        return FixedTree(layout, arrays["alphas"])
    return LearnedTree(layout, *(arrays[field.name] for field in fields(LearnedTree)[1:]))
