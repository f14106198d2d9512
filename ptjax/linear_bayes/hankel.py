"""From the power moments of one observation to its orthonormal polynomials.

This step loses many digits, so it runs in decimal arithmetic with digits to spare. What remains
is the rounding in the moments themselves, which is tracked.
"""

from decimal import Context, Decimal, localcontext

import numpy as np
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.linear_bayes.polynomials import Polynomials

EXTENDED = Context(prec=400)
# The most by which rounding may move a standardised moment before a rule is refused.
MAX_ROUNDING = 1e-5
_NEGLIGIBLE = Decimal("1e-24")


def polynomials_from_moments(moments: NDArray, rounding: NDArray, origin: float) -> Polynomials:
    """The polynomials up to degree 2h, from Decimal E (x - origin)ᵏ and their rounding, k ≤ 2h."""
    degree = len(moments) - 1
    if degree == 0:
        return Polynomials.continuing(origin, 1, [], 0)
    size = degree // 2 + 1
    entries = np.add.outer(np.arange(size), np.arange(size))
    hankel, doubt = moments[entries], rounding[entries]
    with localcontext(EXTENDED):
        current = np.array([Decimal(1)] + [Decimal(0)] * (size - 1))
        carried, steps, num_points = 0 * current, [], np.inf
        centre = Decimal(float(Decimal(origin) + moments[1]))
        scale = abs(moments[1]) or Decimal(1)
        for k in range(1, size):
            raised = np.roll(current, 1)
            a = raised @ hankel @ current
            following = raised - a * current - carried
            square = following @ hankel @ following
            noise = abs(following) @ doubt @ abs(following)
            vanishes = abs(square) <= noise + (k > 1) * _NEGLIGIBLE * scale**2
            if square < 0 and not vanishes:
                raise InputError(
                    f"no distribution has the stated moments up to order {2 * k}: they give a "
                    f"polynomial of degree {k} in x a negative variance. Check the numbers"
                )
            if k == 1 and not vanishes:
                scale = square.sqrt()
            if vanishes and k == 1 and noise > 0:
                raise too_few_digits()
            require_digits(float(noise / max(square, scale**2)))
            b = scale if vanishes else square.sqrt()
            steps.append(((a + Decimal(origin) - centre) / scale, b / scale))
            if vanishes:
                num_points = k
                break
            carried, current = b * current, following / b
    return Polynomials.continuing(float(centre), float(scale), steps, degree, num_points)


def require_digits(rounding: float) -> None:
    """Refuse moments whose standardised values are uncertain by this much."""
    if not rounding <= MAX_ROUNDING:
        raise too_few_digits()


def too_few_digits() -> InputError:
    return InputError(
        "the moments have too few digits to fix a rule of this degree: lower the degree, or state "
        "them about a centre near the mean (centre=), or as exact Fractions"
    )
