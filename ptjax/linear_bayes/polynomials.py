"""Polynomials q that are orthonormal under the distribution of one observation.

Their products qⱼ qₖ are written on a family c: c₀ = 1, and cₖ is q_⌊k/2⌋ q_⌈k/2⌉ less its mean.
A *form* is a vector of coefficients on the c. The q themselves will not do: up to degree 2h they
need moments up to 4h, and under a lognormal the coefficients of q₅² reach 1e20 and cancel.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Polynomials:
    """q₀ = 1 and y qₖ = bₖ qₖ₊₁ + aₖ qₖ + bₖ₋₁ qₖ₋₁, where y = (x - centre) / scale.

    Moments up to order 2h fix the first h steps. Later steps repeat the last of those, which keeps
    the family a basis.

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

    def at(self, x: Any, degree: int) -> list[Any]:
        """q₀(x) to q_degree(x), in the library and precision of `x`."""
        y = (x - self.centre) / self.scale
        return list(self._recur(0 * y + 1, lambda q: y * q, degree))

    def paired_at(self, x: NDArray, degree: int) -> Iterator[NDArray]:
        """c₀(x) to c_degree(x)."""
        q = self.at(x, (degree + 1) // 2)
        return (q[k // 2] * q[(k + 1) // 2] - self._removed[k] for k in range(degree + 1))

    def in_powers(self, origin: Any, number: type = float) -> NDArray:
        """Row k holds qₖ's coefficients on the powers of x - origin, in the arithmetic `number`."""
        shift, scale = number(origin) - number(self.centre), number(self.scale)
        one = np.array([number(1)] + [number(0)] * self.degree)
        rows = self._recur(one, lambda q: (np.roll(q, 1) + shift * q) / scale, self.degree, number)
        return np.array(list(rows))

    def paired_in_powers(self, origin: Any, number: type = float) -> NDArray:
        """The same for cₖ."""
        q = self.in_powers(origin, number)
        rows = np.array([np.convolve(q[k // 2], q[(k + 1) // 2]) for k in range(len(q))])
        rows[:, 0] -= [number(mean) for mean in self._removed]
        return rows[:, : len(q)]

    @cached_property
    def powers(self) -> NDArray:
        """Row k holds xᵏ as a form."""
        size = self.degree + 1
        times_y = np.diag(np.append(self.a, 0)) + np.diag(self.b, -1) + np.diag(self._back[1:], 1)
        times_x, on_q = self.centre * np.eye(size) + self.scale * times_y, [np.eye(size)[0]]
        for _ in range(size // 2):
            on_q.append(times_x @ on_q[-1])
        return np.array([on_q[k // 2] @ (on_q[(k + 1) // 2] @ self.products) for k in range(size)])

    @cached_property
    def products(self) -> NDArray:
        """Entry [j, k] holds qⱼ qₖ as a form, wherever j + k is at most the degree."""
        size, a, b, back = self.degree + 1, self.a, self.b, self._back
        table = np.zeros((size, size, size))
        for total in range(size):
            for j in reversed(range(total // 2 + 1)):
                k = total - j - 1
                if k <= j:
                    form = np.eye(size)[total] + np.eye(size)[0] * self._removed[total]
                else:
                    # (y qⱼ) qₖ = qⱼ (y qₖ), solved for qⱼ qₖ₊₁.
                    form = b[j] * table[j + 1, k] + (a[j] - a[k]) * table[j, k]
                    form = (form + back[j] * table[j - 1, k] - back[k] * table[j, k - 1]) / b[k]
                table[j, k + 1] = table[k + 1, j] = form
        return table

    @cached_property
    def _back(self) -> NDArray:
        """The coefficient of qₖ₋₁ in y qₖ. It is 0 once qₖ vanishes, so that later ones do too."""
        return np.append(0, self.b) * (np.arange(self.degree + 1) < self.num_points)

    @cached_property
    def _removed(self) -> list[float]:
        """The mean that was subtracted to make each cₖ."""
        return [float(k % 2 == 0 and 0 < k < 2 * self.num_points) for k in range(self.degree + 1)]

    def _recur(self, one: Any, times_y: Any, degree: int, number: type = float) -> Iterator[Any]:
        before, current = one, one
        yield current
        for k in range(degree):
            a, b, back = number(self.a[k]), number(self.b[k]), number(self._back[k])
            before, current = current, (times_y(current) - a * current - back * before) / b
            yield current
