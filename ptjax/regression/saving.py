"""Stores a `RegressionFit` as plain data, and reads it back without running anything in it."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.populations.dependence import Dependence
from ptjax.regression.errors import Errors, LearnedErrors, StatedErrors
from ptjax.regression.format_1 import HalvedErrors
from ptjax.regression.model import (
    MissingCode,
    Model,
    NormalPrior,
    Packing,
    linear_function,
    read_prior,
)
from ptjax.regression.piles import Piles
from ptjax.regression.rows import Responses
from ptjax.regression.spread import SpreadTerms
from ptjax.results import records, storage
from ptjax.sampling.diagnostics import Diagnostics
from ptjax.tree import PolyaTree, base_records
from ptjax.tree.layout import Balanced, Unbalanced
from ptjax.tree.partition import Partition
from ptjax.tree.student_mixture import StudentMixture

if TYPE_CHECKING:
    import pandas as pd

Header = dict[str, Any]
Arrays = dict[str, Any]
_RECORDS = (HalvedErrors, LearnedErrors, StudentMixture, SpreadTerms, Dependence, Piles)


def save_fit(fit: Any, path: str | os.PathLike[str]) -> None:
    x = fit.model.x
    header: Header = {
        "terms": fit.terms,
        "formula": fit.formula,
        "response": fit.responses.name,
        "packing": asdict(fit.model.packing),
        "x": list(x) if isinstance(x, dict) else None,
        "hyperparameters": list(fit.hyperparameters),
        "diagnostics": asdict(fit.diagnostics),
    }
    arrays = {"coefficients": fit.coefficients, "masses": fit.masses, **fit.hyperparameters}
    arrays |= _numbered("responses", fit.responses[1:4])
    learned = None if isinstance(fit.errors, StatedErrors) else fit.errors
    index = records.index_record(fit.index)
    additions = learned, fit.other_hyperparameters, fit.model.reference, fit.responses[4:], index
    header["additions"] = records.encode(additions, arrays)
    arrays |= _numbered("x", x.values() if isinstance(x, dict) else [x])
    if fit.formula is not None:
        arrays |= _numbered("prior", fit.model.prior)
        _put_table(fit.table, header, arrays)
    if isinstance(fit.errors, StatedErrors):
        _put_errors(fit.errors, header, arrays)
    storage.save(path, "regression", header, arrays)


def read_fields(header: Header, arrays: dict[str, NDArray], code: dict[str, Any]) -> tuple:
    """A fit's fields. The saved formula is only a label: the one that is run is the caller's."""
    names, shapes = header["packing"]["names"], header["packing"]["shapes"]
    packing = Packing(names and tuple(names), tuple(map(tuple, shapes)))
    columns, table, design = _take("x", arrays), None, None
    x = columns[0] if header["x"] is None else dict(zip(header["x"], columns, strict=True))
    learned, other_hyperparameters, reference, piling, index = _additions(header, arrays)
    if header["formula"] is None:
        function = code.pop("function", MissingCode("function"))
        model = Model(
            function, packing, x, _given_prior(code.pop("prior", None), packing), reference
        )
    else:
        model = Model(linear_function, packing, x, NormalPrior(*_take("prior", arrays)))
        table = _get_table(header, arrays)
        if "formula" in code:
            design = _given_design(code.pop("formula"), table, header, columns[0])
    errors = learned or _get_errors(header, arrays, code)
    storage.refuse_unused(code)
    return (
        header["terms"],
        arrays["coefficients"],
        {name: arrays[name] for name in header["hyperparameters"]},
        other_hyperparameters,
        arrays["masses"],
        Diagnostics(**header["diagnostics"]),
        Responses(header["response"], *_take("responses", arrays), *piling),
        model,
        errors,
        header["formula"],
        table,
        design,
        records.index_from(index),
    )


def _additions(header: Header, arrays: Arrays) -> tuple:
    """What format 2 added: learned errors, their draws and reference, piles and an index."""
    if header["format_version"] > 1:
        return records.decode(header["additions"], arrays, {x.__name__: x for x in _RECORDS})
    values, piled = _take("errors", arrays), np.zeros(len(arrays["responses_0"]), bool)
    learned = None if header["errors"] else HalvedErrors(StudentMixture(*values[:3]), *values[3:])
    return learned, arrays["coefficients"][..., :0], None, (piled, Piles()), None


def _numbered(prefix: str, values: Any) -> Arrays:
    return {f"{prefix}_{index}": np.asarray(value) for index, value in enumerate(values)}


def _take(prefix: str, arrays: Arrays) -> list[Any]:
    count = sum(name.startswith(f"{prefix}_") for name in arrays)
    return [arrays[f"{prefix}_{index}"] for index in range(count)]


def _given_prior(prior: Any, packing: Packing) -> Any:
    if prior is None:
        return None
    with jax.enable_x64(True):
        stated, found = read_prior(prior)
    if found != packing:
        raise InputError(f"prior is for {found.terms}, but the fit has {packing.terms}")
    return stated


def _given_design(formula: str, table: Any, header: Header, matrix: NDArray) -> Any:
    from ptjax.populations.formulas import Design

    design = Design.read(formula, table)
    same = (design.terms, design.response_name) == (header["terms"], header["response"])
    if not (same and np.allclose(design.matrix(table), matrix, rtol=1e-9, atol=1e-9)):
        raise InputError(f"formula is {formula!r}, which is not the one that made this fit")
    return design


def _put_table(table: Any, header: Header, arrays: Arrays) -> None:
    columns = records.table_columns(table)
    header["table"] = [column[:2] for column in columns]
    arrays |= _numbered("table", (column[2] for column in columns))


def _get_table(header: Header, arrays: Arrays) -> "pd.DataFrame":
    columns = zip(header["table"], _take("table", arrays), strict=True)
    return records.table_from([(name, categories, x) for (name, categories), x in columns])


def _put_errors(errors: StatedErrors, header: Header, arrays: Arrays) -> None:
    header["errors"] = record = {"median_zero": errors.median_zero, "tree": None}
    if (tree := errors.fixed) is not None:
        record["tree"] = {"base": base_records.describe(tree.base), **asdict(tree.layout)}  # type: ignore[assignment, call-overload]
        arrays |= _numbered("errors", [tree.alpha, tree.edges, tree.partition.base_masses])


def _get_errors(header: Header, arrays: Arrays, code: dict[str, Any]) -> Errors:
    record, values = header["errors"], _take("errors", arrays)
    if (tree := record["tree"]) is None:
        return StatedErrors(None, code.pop("errors", MissingCode("errors")), record["median_zero"])
    layout = Balanced(tree["depth"]) if "depth" in tree else Unbalanced(tuple(tree["paths"]))
    alpha, edges, base_masses = values
    partition = Partition(edges, base_records.rebuild(tree["base"], code), base_masses)
    return StatedErrors(PolyaTree.from_parts(alpha, partition, layout), None, record["median_zero"])
