"""Formulas, by formulaic: from a table to a design matrix and a response, with every row kept."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from numpy.typing import NDArray

from ptjax.checks import MAX_TERMS, InputError, as_floats, require_rows
from ptjax.tables.categories import require_no_stray_units, require_one_spelling
from ptjax.tables.frames import (
    as_frame,
    list_columns,
    require_columns,
    require_complete,
    require_known,
)

_NAME = re.compile(r"""`([^`]+)`|\bQ\(\s*["'](.+?)["']\s*\)|([^\W\d][\w.]*+)(?!\s*\()""")
_RECEIVER = re.compile(r"(?<![\w.])([^\W\d]\w*)\.\w+\s*\(")
_EVERY_COLUMN = re.compile(r"(?<![\w.])\.(?![\w.])")


def names_in(formula: str, columns: Iterable[Any] = ()) -> list[str]:
    """The words of a formula that may name columns, and all the `columns` if it has a dot."""
    words = ["".join(groups) for groups in _NAME.findall(formula)]
    words += _RECEIVER.findall(formula)
    dotted = _EVERY_COLUMN.search(_NAME.sub("x", formula))
    return list(dict.fromkeys([*words, *(columns if dotted else ())]))


@dataclass(frozen=True, eq=False)
class Design:
    """A formula, with the categories, centres and knots that it found in its table.

    Attributes:
        frame: The columns that the formula uses. A saved fit keeps them in place of the specs.
    """

    formula: str
    frame: pd.DataFrame
    left: formulaic.ModelSpec
    right: formulaic.ModelSpec

    @classmethod
    def read(cls, formula: str, table: Any, reserved: Iterable[str] = ()) -> "Design":
        """Evaluate `formula`. A dot in it leaves out the `reserved` columns."""
        if not isinstance(formula, str) or "~" not in formula:
            raise InputError(f"formula is {formula!r}: it must be text like 'y ~ x1 + x2'")
        table = as_frame(table)
        names = names_in(formula, [name for name in table.columns if name not in reserved])
        frame = table[[name for name in table.columns if name in names]]
        # Whole numbers overflow in a product, so they stay whole only where they name categories.
        whole = [x for x in frame.select_dtypes("int64") if not _in_a_category(formula, x)]
        frame = frame.astype(dict.fromkeys(whole, float))
        for name in frame.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_unused_categories()
        _require_few_categories(frame, formula)
        require_meant_categories(frame, formula)
        with explaining(formula, table):
            matrices = formulaic.model_matrix(formula, frame, context={}, na_action="ignore")
        sides = [getattr(matrices, side, None) for side in ("lhs", "rhs")]
        if not all(isinstance(side, formulaic.ModelMatrix) for side in sides):
            raise InputError(f"formula is {formula!r}: it must be one response, ~, and its terms")
        for side in sides:
            _require_no_dates(side)
        design = cls(formula, frame, *(side.model_spec for side in sides))  # type: ignore[union-attr]
        if len(design.left.column_names) != 1 or design._categories(design.left):
            raise InputError(
                f"the left side of {formula!r} is text or several columns: it must be one column "
                "of numbers"
            )
        return design

    @property
    def terms(self) -> list[str]:
        return list(self.right.column_names)

    @property
    def covariates(self) -> list[str]:
        """The columns that the right side uses."""
        return _columns_of(self.right)

    @property
    def response_name(self) -> str:
        return self.left.column_names[0]

    def matrix(self, table: Any) -> NDArray[np.float64]:
        """The design matrix of a table's rows."""
        frame = as_frame(table)
        require_columns(frame, self.covariates)
        require_complete(frame, self.covariates)
        for name, known in self._categories(self.right):
            require_known(frame[name], known)
        values = self.values(frame)
        require_finite_columns(values, self.terms)
        return values

    def values(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """`matrix` with no checks."""
        return self._evaluate(self.right, frame)

    def require_rows_alone(self) -> None:
        """A term such as I(x - x.mean()) would change with the rows that it is later given."""
        for name in self._terms_of_other_rows:
            raise InputError(
                f"the term {name} depends on the other rows, so it would change for new ones: "
                "use center() or scale(), or make it a column of the table"
            )

    @cached_property
    def _terms_of_other_rows(self) -> NDArray:
        rows = [0, len(self.frame) // 2, len(self.frame) - 1]
        alone = np.vstack([self.values(self.frame.iloc[[row]]) for row in rows])
        same = np.isclose(alone, self.values(self.frame)[rows], 1e-9, 1e-12)
        return np.array(self.terms)[~same.all(axis=0)]

    def response(self, table: Any) -> NDArray[np.float64]:
        """The left side's values, which may be missing or infinite."""
        frame = as_frame(table)
        require_columns(frame, _columns_of(self.left))
        return self._evaluate(self.left, frame)[:, 0]

    def response_column(self) -> str:
        """The one column on the left side, which must rise with it for censoring to carry over."""
        names = _columns_of(self.left)
        if len(names) == 1:
            values = self.response(self.frame.sort_values(names[0]))
            if np.all(np.diff(values[np.isfinite(values)]) >= 0):
                return names[0]
        raise InputError(
            f"the response is {self.response_name}: with censoring it must be one column, or an "
            "increasing function of one, such as its log"
        )

    def _evaluate(self, spec: formulaic.ModelSpec, frame: pd.DataFrame) -> NDArray[np.float64]:
        for name in _columns_of(spec):
            if pd.api.types.is_numeric_dtype(self.frame[name]):
                # As plain floats, so that text cannot pass for categories here.
                numbers = as_floats(name, frame[name])
                if frame[name].dtype != self.frame[name].dtype:
                    frame = frame.assign(**{name: numbers})
        with explaining(self.formula, frame):
            return as_floats(self.formula, pd.DataFrame(spec.get_model_matrix(frame, context={})))

    def _categories(self, spec: formulaic.ModelSpec) -> list[tuple[str, list[Any]]]:
        """The columns whose own values are a factor's categories, with those."""
        return [
            (name, known)
            for factor, names in spec.factor_variables.items()
            if (known := spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories"))
            for name in map(str, names)
            if name in self.frame and self.frame[name].dropna().isin(known).all()
        ]


def require_finite_columns(matrix: NDArray, names: Iterable[str]) -> None:
    for name, column in zip(names, matrix.T, strict=True):
        require_rows(np.isfinite(column), name, column, "it must be a finite number")


def _columns_of(spec: formulaic.ModelSpec) -> list[str]:
    """A call such as x.abs() is listed as "x.abs", with the role of a callable."""
    used = spec.variables_by_source.get("data", ())
    return sorted({x.partition(".")[0] if x.Role.CALLABLE in x.roles else str(x) for x in used})


def _require_few_categories(frame: pd.DataFrame, formula: str) -> None:
    """Refuse an identifier before formulaic builds a column for each of its values."""
    for name, column in frame.items():
        wrapped = is_wrapped_as_category(formula, str(name))
        categorical = wrapped or not pd.api.types.is_numeric_dtype(column)
        if categorical and column.dtype.kind != "M" and (count := column.nunique()) > MAX_TERMS:
            raise InputError(
                f"{name} has {count:,} categories, and a model can have at most {MAX_TERMS} terms. "
                "If it holds numbers, convert it to numbers"
            )


def require_meant_categories(frame: pd.DataFrame, formula: str) -> None:
    """A categorical column has been stated, but plain text may hold typing errors."""
    for name, column in frame.items():
        if column.dtype.kind == "O" and column.dtype != "category":
            require_one_spelling(column)
            if not _in_a_category(formula, name):
                require_no_stray_units(column)


def _require_no_dates(columns: Any) -> None:
    for name in pd.DataFrame(columns).select_dtypes(["datetime", "datetimetz", "timedelta"]):
        raise InputError(
            f"{name} holds dates or durations: make it a number, such as the days since the "
            f"first, or write C({name}) for a term on each date"
        )


def _in_a_category(formula: str, name: Any) -> bool:
    return bool(re.search(rf"\bC\([^)]*(?<!\w){re.escape(str(name))}(?!\w)", formula))


def is_wrapped_as_category(formula: str, name: str) -> bool:
    return bool(re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", formula))


@contextmanager
def explaining(formula: str, frame: pd.DataFrame) -> Iterator[None]:
    """Restate formulaic's errors. Values that are not finite are reported later, by their row."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except (FormulaicError, DataMismatchWarning, SyntaxError, TypeError, ValueError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        if unknown := re.search(r"NameError: (?:name )?[`'](.+?)[`']", reason):
            raise InputError(
                f"the formula uses {unknown[1]!r}, which is neither a function nor a column of the "
                f"table. {list_columns(frame)}"
            ) from None
        used = [name for name in names_in(formula) if name in frame]
        require_complete(frame, used)
        _require_no_dates(frame[used])
        raise InputError(f"cannot use the formula {formula!r}: {reason}") from None
