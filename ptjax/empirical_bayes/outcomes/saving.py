"""Stores the parts of a `MultivariateFit` as plain data, and reads them back."""

import os
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.empirical_bayes.outcomes.units import JointUnits
from ptjax.empirical_bayes.saving import known_classes, trusting
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.populations.joint.draws import JointDraws
from ptjax.populations.joint.kernels import Group
from ptjax.populations.joint.margins import Margins
from ptjax.populations.joint.patterns import Patterns
from ptjax.results import records, storage

_CLASSES = JointUnits, JointDraws, Margins, Group, Patterns


def save_fields(fields: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """The outcomes share their covariates, which are written once."""
    units, data = fields["units"], fields["units"].data
    table = vars(data) | {
        "index": records.index_record(data.index),
        "outcomes": [*map(records.plain, data.outcomes)],
    }
    predictors = [units.predictors[0].covariates, *(each.precision for each in units.predictors)]
    kept = {name: x for name, x in fields.items() if not name.startswith("_")}
    kept["units"] = replace(units, data=table, predictors=predictors)
    arrays: dict[str, Any] = {}
    storage.save(path, "outcomes", {"fields": records.encode(kept, arrays)}, arrays)


def read_fields(header: dict[str, Any], arrays: dict[str, NDArray], code: dict[str, Any]) -> dict:
    """`code` may have `covariates`."""
    classes = known_classes() | {each.__name__: each for each in _CLASSES}
    fields = records.decode(header["fields"], arrays, classes)
    units, data = fields["units"], MultivariateNormalData.__new__(MultivariateNormalData)
    vars(data).update(units.data, index=records.index_from(units.data["index"]))
    covariates, *precisions = units.predictors
    if covariates is not None and "covariates" in code:
        covariates = trusting(covariates, code.pop("covariates"))
    if code:
        raise InputError(f"this fit does not need {', '.join(code)}: leave it out")
    predictors = [classes["Predictors"](each, covariates) for each in precisions]
    return fields | {"units": replace(units, data=data, predictors=predictors)}
