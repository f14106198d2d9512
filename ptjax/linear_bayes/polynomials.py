"""Polynomials that are orthonormal under the distribution of one observation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Polynomials:
    """q₀ = 1 and y qₖ = bₖ qₖ₊₁ + aₖ qₖ + bₖ₋₁ qₖ₋₁, where y = (x - centre) / scale.

    Moments up to order 2h fix the first h steps. Later steps repeat the last of those, which needs
    no higher moment and still gives every polynomial up to q₂ₕ a mean of 0.

    Attributes:
        a, b: The recurrence, one entry for each step up to the highest degree.
        num_points: The size of the support, if so small that qₖ vanishes on it from this k on.
    """

    centre: float
    scale: float
    a: NDArray
    b: NDArray
    num_points: float = np.inf

    @classmethod
    def continuing(
        cls, centre: float, scale: float, steps: list, degree: int, num_points: float = np.inf
    ) -> "Polynomials":
        """The family up to `degree` that starts with the given steps (a, b)."""
        known = np.array(steps or [(0, 1)], float)
        a, b = known[np.minimum(np.arange(degree), len(known) - 1)].T
        return cls(float(centre), float(scale), a, b, num_points)

    @classmethod
    def of_atoms(cls, x: NDArray, weights: NDArray, num_steps: int, degree: int) -> "Polynomials":
        """Stieltjes' procedure on a quadrature rule whose weights sum to 1."""
        centre = np.vdot(weights, x)
        scale = np.vdot(weights, np.abs(x - centre))
        y = (x - centre) / scale
        before, current, b, steps = 0.0, np.sqrt(weights), 0.0, []
        for _ in range(num_steps):
            following = y * current - b * before
            a = np.vdot(following, current)
            following -= a * current
            b = float(np.linalg.norm(following))
            before, current = current, following / b
            steps.append((a, b))
        return cls.continuing(centre, scale, steps, degree)

    @property
    def degree(self) -> int:
        return len(self.a)

    def at(self, x: Any, degree: int) -> Iterator[Any]:
        """q₀(x) to q_degree(x), in the library and precision of `x`."""
        y = (x - self.centre) / self.scale
        return self._recur(0 * y + 1, lambda q: y * q, degree)

    def in_powers(self, origin: Any = 0.0, number: type = float) -> NDArray:
        """Row k holds qₖ's coefficients on the powers of x - origin, in the arithmetic `number`."""
        shift, scale = number(origin) - number(self.centre), number(self.scale)
        one = np.array([number(1)] + [number(0)] * self.degree)
        rows = self._recur(one, lambda q: (np.roll(q, 1) + shift * q) / scale, self.degree, number)
        return np.array(list(rows))

    @cached_property
    def powers(self) -> NDArray:
        """Row k holds xᵏ as a form."""
        x = self.centre * np.eye(self.degree + 1) + self.scale * self._jacobi
        rows = [np.eye(self.degree + 1)[0]]
        for _ in range(self.degree):
            rows.append(x @ rows[-1])
        return np.array(rows)

    @cached_property
    def products(self) -> NDArray:
        """Entry [j, k] holds qⱼ qₖ as a form, wherever j + k is at most the degree."""
        one = np.eye(self.degree + 1)
        table = np.array(list(self._recur(one, lambda q: q @ self._jacobi, self.degree)))
        # The recurrence is the more accurate, the fewer steps it takes.
        j, k = np.indices(one.shape)
        return table[np.minimum(j, k), np.maximum(j, k)]

    @cached_property
    def _jacobi(self) -> NDArray:
        """Multiplication by y, as a matrix on forms."""
        return np.diag(np.append(self.a, 0)) + np.diag(self.b, 1) + np.diag(self.b, -1)

    def _recur(self, one: Any, times_y: Any, degree: int, number: type = float) -> Iterator[Any]:
        carried, current = 0 * one, one
        yield current
        for a, b in zip(map(number, self.a[:degree]), map(number, self.b[:degree]), strict=True):
            carried, current = b * current, (times_y(current) - a * current - carried) / b
            yield current
