"""Stores the parts of a `MultivariateFit` as plain data, and reads them back."""

import os
from typing import Any

from numpy.typing import NDArray

from ptjax.empirical_bayes.saving import known_classes, trusting
from ptjax.likelihoods.multivariate import MultivariateNormalData
from ptjax.populations.joint.draws import JointDraws
from ptjax.populations.joint.kernels import Group
from ptjax.populations.joint.margins import Margins
from ptjax.populations.joint.patterns import Patterns
from ptjax.populations.predictors import Predictors
from ptjax.results import records, storage

_CLASSES = JointDraws, Margins, Group, Patterns


def save_fields(fields: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """The outcomes share their covariates, which are written once."""
    own, data = fields["predictors"], fields["data"]
    table = vars(data) | {
        "index": records.index_record(data.index),
        "outcomes": [*map(records.plain, data.outcomes)],
    }
    kept = fields | {"data": table, "predictors": [own[0].covariates, *(x.precision for x in own)]}
    arrays: dict[str, Any] = {}
    storage.save(path, "outcomes", {"fields": records.encode(kept, arrays)}, arrays)


def read_fields(header: dict[str, Any], arrays: dict[str, NDArray], code: dict[str, Any]) -> dict:
    """`code` may have `covariates`."""
    classes = known_classes() | {each.__name__: each for each in _CLASSES}
    fields = records.decode(header["fields"], arrays, classes)
    data, table = MultivariateNormalData.__new__(MultivariateNormalData), fields["data"]
    vars(data).update(table, index=records.index_from(table["index"]))
    covariates, *precisions = fields["predictors"]
    if covariates is not None and "covariates" in code:
        covariates = trusting(covariates, code.pop("covariates"))
    storage.refuse_unused(code)
    predictors = [Predictors(each, covariates) for each in precisions]
    return fields | {"data": data, "predictors": predictors}
