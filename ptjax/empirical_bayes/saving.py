"""Stores the parts of a `ShrinkFit` as plain data, and reads them back."""

import os
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes import format_1
from ptjax.empirical_bayes.kernel_cells import KernelCells
from ptjax.likelihoods import KINDS
from ptjax.likelihoods.base import FAMILIES, Likelihood
from ptjax.likelihoods.bounded import Bounded
from ptjax.likelihoods.compression import Rows
from ptjax.likelihoods.custom import Custom
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.selection import SignificanceFilter
from ptjax.likelihoods.support import Support
from ptjax.populations.cells import Cells, FixedTree
from ptjax.populations.dependence import Dependence
from ptjax.populations.location_scale import Frame, LocationScale
from ptjax.populations.parts import Parts
from ptjax.populations.precision import PrecisionTerms
from ptjax.populations.predictors import Predictors
from ptjax.populations.rank_terms import RankTerms
from ptjax.populations.settings import Settings
from ptjax.populations.shapes import Smoothed
from ptjax.populations.steps import Steps
from ptjax.results import records, storage
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.tree.layout import Balanced, Unbalanced, WithAtom

_CLASSES = (
    *(Support, Rows, Diagnostics, Balanced, Unbalanced, WithAtom, Cells, FixedTree),
    *(KernelCells, LocationScale, Frame, Dependence, Parts, Smoothed, Settings),
    *(Predictors, PrecisionTerms, RankTerms, Steps, SignificanceFilter, format_1.LearnedTree),
)


def save_fields(fields: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a fit's fields, less any code: a likelihood of the user's, or a base of theirs."""
    data, cells, base = fields["data"], fields["cells"], None
    family, own = data.family, data.family.measured
    if isinstance(own, Custom) or FAMILIES.get(type(own).__name__) is not type(own):
        family = _with_function(family, None)
    if getattr(cells, "base", None) is not None:
        from ptjax.tree.base_records import describe

        cells, base = replace(cells, base=None), describe(cells.base)
    index = records.index_record(data.index)
    kept = {
        "data": (family, data.columns, data.frequencies, index, data.covariates),
        "cells": cells,
    }
    arrays: dict[str, Any] = {}
    header = {"base": base, "fields": records.encode(fields | kept, arrays)}
    storage.save(path, "shrink", header, arrays)


def read_fields(header: dict[str, Any], arrays: dict[str, NDArray], code: dict[str, Any]) -> dict:
    """A fit's fields. `code` may have `log_likelihood`, `base` and `covariates`."""
    classes = known_classes()
    if header["format_version"] == 1:
        fields = format_1.read_fields(header, arrays)
    else:
        fields = records.decode(header["fields"], arrays, classes)
    (family, columns, frequencies, index, covariates), cells = fields["data"], fields["cells"]
    if isinstance(family.measured, Custom):
        family = _with_function(family, code.pop("log_likelihood", None))
    if header["base"] is not None:
        from ptjax.tree.base_records import rebuild

        cells = replace(cells, base=rebuild(header["base"], code))
    if covariates and isinstance(cells, KernelCells) and "covariates" in code:
        trusted = trusting(cells.predictors.covariates, code.pop("covariates"))
        cells = replace(cells, predictors=replace(cells.predictors, covariates=trusted))
    storage.refuse_unused(code)
    data = UnitData(family, columns, frequencies, records.index_from(index), covariates)
    return fields | {"data": data, "cells": cells}


def known_classes() -> dict[str, Any]:
    """What a saved fit may be built from, by name."""
    for kind in KINDS.values():
        _ = kind.data_class  # Importing a family registers it.
    return {**FAMILIES, **{each.__name__: each for each in _CLASSES}, "Covariates": _covariates}


def _with_function(family: Likelihood, function: Any) -> Likelihood:
    custom = Custom(function, family.measured.support)
    return replace(family, inner=custom) if isinstance(family, Bounded) else custom


def _covariates(**fields: Any) -> Any:
    from ptjax.populations.covariates import Covariates

    return replace(Covariates(**fields), trusted=False)


def trusting(saved: Any, formula: str) -> Any:
    """Saved covariates, with the formula that the user has given again."""
    if formula.replace(" ", "").removeprefix("~") != saved.formula.replace(" ", ""):
        raise InputError(f"covariates is {formula!r}, but this fit has {saved.formula!r}")
    return replace(saved, formula=formula.strip().removeprefix("~"), trusted=True)
