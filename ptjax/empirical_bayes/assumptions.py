"""From the model that the arguments of `shrink` state, to the family and the population to fit."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ptjax.checks import InputError
from ptjax.empirical_bayes import tables
from ptjax.empirical_bayes.inference import Run
from ptjax.empirical_bayes.problems import Learned
from ptjax.empirical_bayes.tables import Choice
from ptjax.empirical_bayes.variances import learn_variances
from ptjax.likelihoods.bounded import within
from ptjax.likelihoods.data import UnitData
from ptjax.likelihoods.empirical_null import with_empirical_null
from ptjax.likelihoods.normal import EstimatedErrors
from ptjax.likelihoods.selection import SignificanceFilter
from ptjax.populations.precision import PrecisionTerms
from ptjax.populations.predictors import Predictors
from ptjax.populations.settings import Settings
from ptjax.sampling.diagnostics import Diagnostics

if TYPE_CHECKING:
    from ptjax.populations.covariates import Covariates
    from ptjax.tree import PolyaTree


@dataclass(frozen=True)
class Assumptions:
    """The model: the arguments of `shrink` with these names, and the default prior's constants."""

    prior: "PolyaTree | None" = None
    covariates: str | None = None
    by_precision: bool | None = None
    null: float | None = None
    empirical_null: bool = False
    support: Any = None
    selection: SignificanceFilter | None = None
    settings: Settings = field(default_factory=Settings)

    def __post_init__(self) -> None:
        if self.by_precision not in (None, True, False):
            raise InputError(
                f"by_precision is {self.by_precision!r}: it must be True, False or None"
            )
        if not isinstance(self.selection, SignificanceFilter | None):
            raise InputError(f"selection is {self.selection!r}: give a ptjax.SignificanceFilter")
        if self.selection and self.empirical_null:
            raise InputError("selection distorts the z-values, so it cannot go with empirical_null")


def read_covariates(data: Any, table: Any, assumed: Assumptions) -> "Covariates | None":
    if assumed.covariates is None:
        if table is not None:
            raise InputError(
                "table holds the values of covariates: give covariates too, or leave it out"
            )
        return None
    from ptjax.populations.covariates import Covariates

    weights, most = data.frequencies * data.informative, assumed.settings.most_unpooled_levels
    found = Covariates.read(assumed.covariates, table, weights, most)
    # Error rates rest on the trends of the null's share and of the variances, so those may bend.
    bends = assumed.null is not None or isinstance(getattr(data, "family", None), EstimatedErrors)
    return found.with_curves(weights) if bends else found


def prepare_data(
    data: UnitData, predictors: Predictors, assumed: Assumptions, run: Run
) -> tuple[UnitData, Diagnostics | None]:
    """The data under the family to fit, and the diagnostics of any fit that made that family."""
    diagnostics = None
    if assumed.selection is not None:
        assumed.selection.require_passed(within(data, assumed.support))
    if assumed.empirical_null:
        data = with_empirical_null(data, tables.read_null(data.family, assumed.null))
    if isinstance(data.family, EstimatedErrors):
        data, diagnostics = learn_variances(data, predictors, assumed.settings, run)
    return within(data, assumed.support), diagnostics


def precision_terms(
    data: UnitData, shared: Predictors, assumed: Assumptions
) -> PrecisionTerms | None:
    """By default there are none beside covariates whose curves already trace the precision.

    The two would be nearly collinear, and the little that is left may come from the estimates.
    """
    has_precision, wanted = data.family.precision_name is not None, assumed.by_precision
    if wanted and not has_precision:
        raise InputError("CustomData has no stated precision: give it as one of the covariates")
    if not (wanted or (wanted is None and has_precision and assumed.prior is None)):
        return None
    rows = tables.informative_rows(data)
    own, covariates = rows.columns[: len(data.columns)], rows.columns[len(data.columns) :]
    terms = PrecisionTerms.of(data.family, rows._replace(columns=own))
    if wanted or not terms.size or getattr(shared.covariates, "curves", None) is None:
        return terms
    root = np.sqrt(rows.weights)
    design = np.column_stack([root, *(root * x for x in covariates[: shared.num_terms])])
    precision = root * terms.at(terms.log_precision(data.family, own))[:, 0]
    left = precision - design @ np.linalg.lstsq(design, precision)[0]
    return (
        terms if left @ left > assumed.settings.least_untraced * (precision @ precision) else None
    )


def population_for(
    data: UnitData, predictors: Predictors, assumed: Assumptions
) -> Choice | Learned:
    atom = tables.read_null(data.family, assumed.null)
    learned = Learned(predictors, atom, assumed.settings, None, assumed.selection)
    if assumed.prior is None:
        return learned
    choice = tables.choose_tree(data.family, assumed.prior, assumed.null)
    if not (predictors.num_terms or predictors.membership.size or assumed.selection):
        return choice
    from ptjax.populations.stated import smoothed

    tables.require_hmc(choice.prior)
    return learned._replace(stated=smoothed(*choice, data.family.support))
