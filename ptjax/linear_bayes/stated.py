"""Prior moments that the user states."""

import math
from collections.abc import Callable, Mapping
from decimal import Decimal, localcontext
from fractions import Fraction
from numbers import Integral, Rational
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.linear_bayes.hankel import EXTENDED, polynomials_from_moments, require_digits
from ptjax.linear_bayes.least_squares import (
    RESOLUTION,
    Problem,
    diagonal_scale,
    require_semidefinite,
)
from ptjax.linear_bayes.orders import Orders, Term, merged, orders_up_to
from ptjax.linear_bayes.polynomials import Polynomials
from ptjax.linear_bayes.symmetric import second_moments

# A stated float is taken to be within this many units in the last place of the truth.
ROUNDING_STEPS = 4


class StatedMoments:
    """A prior known only by some of its mixed moments E[μⱼ(F) μₖ(F) ···], Goldstein's (3.21).

    Args:
        moments: A mapping from (j, k, ...), in any order, to that moment; a lone j stands for (j,).
            Or a function that takes j, k, ... as arguments, in descending order. Integers,
            Fractions and Decimals are exact, and floats are good to their last digits.
        centre: μⱼ(F) is ∫ (x - centre)ʲ dF. A rule's target remains a moment about 0.

    >>> import ptjax
    >>> prior = ptjax.StatedMoments({1: 0, 2: 5, (1, 1): 1})  # x ~ N(μ, 4) with μ ~ N(0, 1)
    >>> print(f"{ptjax.bayes_polynomial(prior, degree=1)(10.0):.1f}")
    2.0
    """

    def __init__(self, moments: Mapping[Any, Any] | Callable[..., Any], centre: float = 0) -> None:
        self.centre = float(_exact("centre", centre)[0])
        self._function = moments if callable(moments) else None
        self._values: dict[Term, Any] = {}
        if isinstance(moments, Mapping):
            for key, value in moments.items():
                term = _read_term(key)
                if term in self._values:
                    raise InputError(f"moment {term} is stated twice: keep one")
                _exact(f"moment {key}", value)
                self._values[term] = value
        elif not callable(moments):
            raise InputError(f"moments is {moments!r}: it must be a mapping or a function")

    @classmethod
    def from_variances(cls, mean: float, between: float, within: float) -> "StatedMoments":
        """Bühlmann's three numbers, which fix the degree-1 rule for the mean at any sample size.

        Args:
            mean: E μ(F), the collective mean.
            between: Var μ(F), the variance of the hypothetical means.
            within: E σ²(F), the expected process variance.
        """
        variances = []
        for name, value in (("between", between), ("within", within)):
            variances.append(Fraction(_exact(name, value)[0]))
            if variances[-1] < 0:
                raise InputError(f"{name} is {value}: a variance must be at least 0")
        _exact("mean", mean)
        return cls({1: 0, 2: sum(variances), (1, 1): variances[0]}, mean)

    def problem(self, moment: int, degree: int, sample_size: int) -> Problem:
        """The least-squares problem for a polynomial estimate of μ_moment(F)."""
        basis, table = orders_up_to(degree, sample_size), orders_up_to(2 * degree, sample_size)
        with localcontext(EXTENDED):
            # xⁱ, less its constant term, in powers of x - centre.
            origin = Decimal(self.centre)
            target: dict[Term, Any] = {(moment,): Decimal(1)}
            if origin:
                target |= {
                    (k,): math.comb(moment, k) * origin ** (moment - k) for k in range(1, moment)
                }
            needed = [merged(term, k) for term in basis.terms + list(target) for k in target]
            known = self._read(table.terms + needed)
            mean = sum(weight * known[k][0] for k, weight in target.items())
            target[()] = -mean

            def with_target(values: Callable[[Term], NDArray], term: Term) -> Any:
                return sum(
                    np.array([weight, abs(weight)]) * values(merged(term, k))
                    for k, weight in target.items()
                )

            # Each array holds values and then bounds on their rounding, on its first axis.
            mixed = np.array([known[term] for term in table.terms]).T
            cross = np.array([with_target(known.__getitem__, term) for term in basis.terms]).T
            square = with_target(lambda term: with_target(known.__getitem__, term), ())
            plain = np.array([known[(k,) if k else ()] for k in range(2 * degree + 1)]).T
            polynomials = polynomials_from_moments(plain[0], plain[1], self.centre)
            forms = polynomials.paired_in_powers(origin, Decimal)
            mixed, cross = (
                np.array([orders.substitute(v, forms), orders.substitute(r, abs(forms))], float)
                for orders, (v, r) in ((table, mixed), (basis, cross))
            )
            offset = float(mean + origin**moment)
        matrix, resolution = _checked_matrix(
            polynomials, mixed, cross, square.astype(float), moment, degree, sample_size
        )
        return Problem(polynomials, offset, matrix[None], resolution)

    def _read(self, terms: list[Term]) -> dict[Term, NDArray]:
        """Each moment, with a bound on its rounding."""
        wanted = [term for term in dict.fromkeys(terms) if term]
        values = self._values
        if self._function is not None:
            values = {term: self._function(*term) for term in wanted}
        if missing := [term for term in wanted if term not in values]:
            more = f" and {len(missing) - 8:,} more" if len(missing) > 8 else ""
            raise InputError(
                f"this rule needs the moments {', '.join(map(str, missing[:8]))}{more}: "
                "state them, or lower the degree"
            )
        return {
            term: np.array(_exact(f"moment {term}", values[term] if term else 1))
            for term in [(), *wanted]
        }


def _checked_matrix(
    polynomials: Polynomials,
    mixed: NDArray,
    cross: NDArray,
    square: NDArray,
    moment: int,
    degree: int,
    sample_size: int,
) -> tuple[NDArray, float]:
    """The bordered matrix and its resolution, if the moments are possible and precise enough."""
    basis, table = orders_up_to(degree, sample_size), orders_up_to(2 * degree, sample_size)
    matrix, rounding = (
        second_moments(mixed[k], cross[k], square[k], products, degree, sample_size)
        for k, products in enumerate([polynomials.products, np.abs(polynomials.products)])
    )
    size = diagonal_scale(matrix)
    # The target's own variance may be 0, so it is measured against the spread of xⁱ.
    reach = abs(polynomials.centre) + polynomials.scale
    size[-1] = max(np.sqrt(abs(square[0])), polynomials.scale * reach ** (moment - 1))

    if polynomials.num_points < np.inf:
        _require_vanishing(polynomials, table, *mixed)
        _require_vanishing(polynomials, basis, *(cross / size[-1]))
    live = np.append(basis.highest < polynomials.num_points, True)
    block = np.ix_(live, live)
    relative = rounding[block] / np.outer(size[live], size[live])
    require_digits(relative.max())
    fault = f"they give μ_{moment}(F) a negative variance, or some rule for it a negative risk"
    require_semidefinite(matrix[block], rounding[block], size[live], fault)

    # A finite sample could be negatively correlated, but draws from one F cannot.
    short = np.flatnonzero(live[:-1] & (2 * basis.lengths <= sample_size))
    pairs = [[table.index[merged(basis.terms[i], basis.terms[j])] for j in short] for i in short]
    fault = "they give some polynomial in the moments of F a negative variance"
    limit, doubt = mixed[:, pairs]
    require_semidefinite(limit, doubt, np.maximum(diagonal_scale(limit), 1), fault)
    return matrix, max(RESOLUTION, np.sqrt(relative[:-1, :-1].max()))


def _require_vanishing(
    polynomials: Polynomials, orders: Orders, moments: NDArray, rounding: NDArray
) -> None:
    """A polynomial that is 0 on the support must have the integral 0 under every F."""
    forms, count = polynomials.products[0], polynomials.num_points
    allowed = orders.substitute(rounding, np.abs(forms)) + 1e-9
    if np.any((np.abs(orders.substitute(moments, forms)) > allowed)[orders.highest >= count]):
        raise InputError(
            f"no prior has the stated moments: the first {2 * count} confine x to {count} "
            "values, and the rest disagree. Check the numbers"
        )


def _read_term(key: Any) -> Term:
    orders = key if isinstance(key, tuple) else (key,)
    if not orders or not all(isinstance(order, Integral) and int(order) > 0 for order in orders):
        raise InputError(f"{key!r} names no moment: use positive orders, such as 2 or (2, 1)")
    return merged(tuple(map(int, orders)), ())


def _exact(name: str, value: Any) -> tuple[Decimal, Decimal]:
    """A number, and a bound on its rounding."""
    if isinstance(value, Rational):
        return EXTENDED.divide(int(value.numerator), int(value.denominator)), Decimal(0)
    if isinstance(value, Decimal) and value.is_finite():
        return value, Decimal(0)
    number = np.asarray(value)
    if number.shape != () or number.dtype.kind not in "iuf" or not np.isfinite(number):
        raise InputError(f"{name} is {value!r}: it must be one finite number")
    step = np.spacing(np.abs(number)) if number.dtype.kind == "f" and number else 0
    return Decimal(number.item()), Decimal(ROUNDING_STEPS * float(step))
