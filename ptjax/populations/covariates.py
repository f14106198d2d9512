"""A formula's covariates, as orthogonal terms and pooled factors."""

import ast
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.likelihoods.base import Columns
from ptjax.populations import formulas
from ptjax.populations.formulas import Design
from ptjax.populations.rank_terms import RankTerms

MAX_LEVELS = 1000
_RESPONSE = "ptjax_response"
# What a saved formula may call. Anything else could be any Python, so its user must give it again.
_HARMLESS = {"C", "I", "Q", "bs", "cr", "center", "scale", "poly", "abs"}
_HARMLESS |= {
    f"{np}{f}" for np in ("", "np.") for f in ("log", "log10", "log2", "log1p", "exp", "sqrt")
}
_ARITHMETIC = (
    ast.Expression,
    ast.Constant,
    ast.Name,
    ast.Load,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
)
_ARITHMETIC += (ast.operator, ast.unaryop, ast.cmpop, ast.keyword)  # type: ignore[assignment]


@dataclass(frozen=True)
class Covariates:
    """What is needed to make the same columns from any table.

    Attributes:
        frame: The columns that the formula uses, from which it finds its categories and knots.
        names, centres: Of the formula's terms, without the intercept and the pooled factors.
        basis: From the centred terms to uncorrelated ones of sd 1, (terms, terms).
        factors, factor_columns: The levels of each pooled factor by its name, and its column.
        curves: Further terms in the ranks of the numeric columns, if any.
        trusted: Whether the formula came from the user, rather than from a file.
    """

    formula: str
    frame: pd.DataFrame
    names: list[str]
    centres: NDArray
    basis: NDArray
    factors: dict[str, list[Any]]
    factor_columns: list[str]
    curves: RankTerms | None = None
    trusted: bool = True

    @classmethod
    def read(cls, formula: Any, table: Any, weights: NDArray, most_unpooled: int) -> "Covariates":
        """Evaluate `formula` on a table whose rows have these weights in the fit."""
        if not isinstance(formula, str) or "~" in formula.strip().removeprefix("~"):
            raise InputError(f"covariates is {formula!r}: it must be text like 'age + C(region)'")
        formula, table = formula.strip().removeprefix("~"), _as_table(table, len(weights))
        frame = table[[name for name in table.columns if name in formulas.names_in(formula)]]
        formulas.require_complete(frame, frame.columns)
        formulas.require_meant_categories(frame, formula)
        pooled = {
            str(term): name
            for term in _parse(formula)
            if (name := _factor_column(term, frame)) and frame[name].nunique() > most_unpooled
        }
        factors = {
            term: pd.Categorical(frame[name]).remove_unused_categories().categories.tolist()
            for term, name in pooled.items()
        }
        if (count := sum(map(len, factors.values()))) > MAX_LEVELS:
            raise InputError(
                f"{' and '.join(factors)} has {count:,} levels, and the limit is {MAX_LEVELS:,}. "
                "If it holds numbers, convert it to numbers"
            )
        design = _design(formula, factors, table)
        matrix, names = design.matrix(table)[:, 1:], design.terms[1:]
        design.require_rows_alone()
        centres = np.average(matrix, axis=0, weights=weights) if names else np.zeros(0)
        basis = _orthogonalising(matrix, centres, weights, names)
        return cls(formula, frame, names, centres, basis, factors, list(pooled.values()))

    def with_curves(self, weights: NDArray) -> "Covariates":
        numbers = self.frame.drop(columns=self.factor_columns).select_dtypes("number")
        return replace(self, curves=RankTerms.of(numbers, self._terms(self.frame), weights))

    @property
    def term_names(self) -> list[str]:
        """Of the formula's terms, and then of any curves."""
        return self.names + (self.curves.names if self.curves else [])

    @property
    def num_columns(self) -> int:
        return len(self.term_names) + len(self.factors)

    @property
    def level_names(self) -> list[str]:
        return [f"{factor}[{level}]" for factor, levels in self.factors.items() for level in levels]

    def columns(self, table: Any, num_rows: int) -> Columns:
        """The orthogonal terms of a table's rows, then each row's place among all the levels."""
        table = _as_table(table, num_rows)
        formulas.require_columns(table, self.frame.columns)
        terms = self._terms(table)
        if self.curves is not None:
            terms = np.hstack([terms, self.curves.at(table, terms)])
        places, first = [], 0
        for name, levels in zip(self.factor_columns, self.factors.values(), strict=True):
            formulas.require_complete(table, [name])
            formulas.require_known(table[name], levels)
            places.append(first + pd.Index(levels).get_indexer(table[name]).astype(float))
            first += len(levels)
        return (*terms.T, *places)

    def _terms(self, table: pd.DataFrame) -> NDArray:
        return (self._evaluated.matrix(table)[:, 1:] - self.centres) @ self.basis

    @cached_property
    def _evaluated(self) -> Design:
        if not self.trusted and not all(map(_is_harmless, _parse(self.formula))):
            raise InputError(
                "ptjax does not run a formula's own code from a file. If you trust it, use "
                f"ptjax.load(path, covariates={self.formula!r}), or --covariates with --load"
            )
        return _design(self.formula, self.factors, self.frame)


def _as_table(table: Any, num_rows: int) -> pd.DataFrame:
    if table is None:
        raise InputError(
            "covariates need their values: give table=, with a row for each row of data"
        )
    frame = formulas.as_frame(table)
    if len(frame) != num_rows:
        raise InputError(
            f"table has {len(frame):,} rows but the data have {num_rows:,}: they must match"
        )
    return frame


def _parse(formula: str) -> list[Any]:
    """The terms, without running any of them."""
    with formulas.explaining(formula, pd.DataFrame()):
        terms = formulaic.Formula(formula)
    if not isinstance(terms, formulaic.formula.SimpleFormula) or "1" not in map(str, terms):
        raise InputError(
            f"covariates is {formula!r}: it must be one sum of terms, with an intercept"
        )
    return list(terms)


def _factor_column(term: Any, frame: pd.DataFrame) -> str | None:
    """The column of a term that is one factor alone."""
    for name, column in frame.items():
        is_text = column.dtype.kind == "O"
        if str(term) in (f"C({name})", f"C(`{name}`)", *((name, f"`{name}`") if is_text else ())):
            return str(name)
    return None


def _design(formula: str, pooled: dict[str, Any], table: pd.DataFrame) -> Design:
    def written(factor: Any) -> str:
        method = factor.eval_method.value
        return {"lookup": "`{}`", "python": "{{{}}}"}.get(method, "{}").format(factor.expr)

    kept = (":".join(map(written, x.factors)) for x in _parse(formula) if str(x) not in pooled)
    return Design.read(f"{_RESPONSE} ~ {' + '.join(kept)}", table.assign(**{_RESPONSE: 0.0}))


def _is_harmless(term: Any) -> bool:
    def allowed(node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return ast.unparse(node.func) in _HARMLESS and all(
                map(allowed, node.args + node.keywords)
            )
        return isinstance(node, _ARITHMETIC) and all(map(allowed, ast.iter_child_nodes(node)))

    try:
        code = (x.expr for x in term.factors if x.eval_method.value == "python")
        return all(allowed(ast.parse(each, mode="eval")) for each in code)
    except SyntaxError:
        return False


def _orthogonalising(
    matrix: NDArray, centres: NDArray, weights: NDArray, names: list[str]
) -> NDArray:
    if len(names) >= np.count_nonzero(weights):
        raise InputError(
            f"the covariates have {len(names) + 1} terms with the intercept ({', '.join(names)}), "
            f"but only {np.count_nonzero(weights)} rows have data: use fewer terms"
        )
    root = np.sqrt(weights / weights.sum())[:, None]
    triangle: Any = np.linalg.qr((matrix - centres) * root, mode="r")
    sds, sizes = np.linalg.norm(triangle, axis=0), np.linalg.norm(matrix * root, axis=0)
    for last in np.flatnonzero(np.abs(np.diag(triangle)) <= 1e-7 * sds + 1e-13 * sizes):
        parts = np.linalg.solve(triangle[:last, :last], triangle[:last, last]) * sds[:last]
        others = [
            x for x, part in zip(names, parts, strict=False) if abs(part) > 1e-6 * sizes[last]
        ]
        raise InputError(
            f"the term {names[last]} is collinear with {' and '.join(others or ['the intercept'])} "
            "in the rows that have data: leave one of them out"
        )
    return np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
