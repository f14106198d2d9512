"""The base of a tree on boxes: a normal mixture, and its map onto the unit cube."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

_CHUNK = 2048
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class NormalMixture(NamedTuple):
    """Σₖ weightsₖ N(meansₖ, Lₖ Lₖᵀ), where `factors` holds the lower triangular Lₖ."""

    weights: NDArray
    means: NDArray
    factors: NDArray

    def mapped(self, matrix: NDArray) -> "NormalMixture":
        """The distribution of matrix @ X. QR keeps the digits that a covariance would lose."""
        upper = np.linalg.qr((matrix @ self.factors).mT, mode="r")
        signs = np.sign(np.linalg.diagonal(upper))[:, None]
        return NormalMixture(self.weights, self.means @ matrix.T, upper.mT * signs)

    def to_cube(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The Rosenblatt transform uⱼ = P(Xⱼ ≤ xⱼ | x₁, ..., xⱼ₋₁), and the log density."""
        cube, log_density = np.empty_like(points), np.empty(len(points))
        for start in range(0, len(points), _CHUNK):
            part = slice(start, start + _CHUNK)
            scores, log_terms = self._scores(points[part])
            for axis, score in enumerate(scores):
                cube[part, axis] = (normalise(log_terms[axis])[0] * ndtr(score)).sum(axis=0)
            log_density[part] = normalise(log_terms[-1])[1]
        return cube, log_density

    def complete(self, known: NDArray, uniforms: NDArray) -> tuple[NDArray, NDArray]:
        """Draw the other coordinates, given the first few.

        Args:
            known: Those coordinates, (points, known).
            uniforms: For each draw, one to choose a component and one for each other coordinate.

        Returns:
            Whole points, (points, draws, dimensions), and the marginal log density of `known`.
        """
        count = known.shape[1]
        scores, log_terms = self._scores(known)
        shares, log_density = normalise(log_terms[-1])
        component = (np.cumsum(shares, axis=0)[:-1, :, None] < uniforms[:, 0]).sum(axis=0)
        centres = self.means[..., None] + self.factors[..., :count] @ scores.swapaxes(0, 1)
        offsets = self.factors[..., count:] @ ndtri(uniforms[:, 1:].T.clip(1e-16))
        point, draw = np.indices(component.shape, sparse=True)
        return centres[component, :, point] + offsets[component, :, draw], log_density

    def _scores(self, points: NDArray) -> tuple[NDArray, list[NDArray]]:
        """For the first few coordinates, each one's z-score given those before it.

        These are (axes, components, points). With them come the components' log weighted densities
        of the first 0, 1, ... coordinates.
        """
        count = points.shape[1]
        factors = self.factors[:, :count, :count]
        scores = np.linalg.inv(factors) @ (points.T - self.means[:, :count, None])
        log_scales = np.log(np.linalg.diagonal(factors)) + _LOG_ROOT_TWO_PI
        log_terms = [np.repeat(np.log(self.weights)[:, None], len(points), axis=1)]
        for axis in range(count):
            log_terms.append(log_terms[-1] - scores[:, axis] ** 2 / 2 - log_scales[:, axis, None])
        return scores.swapaxes(0, 1), log_terms


def normalise(log_terms: NDArray) -> tuple[NDArray, NDArray]:
    """Softmax and log-sum-exp over the first axis, from one exponential."""
    largest = log_terms.max(axis=0)
    terms = log_terms - largest
    # Subnormal numbers are slow.
    np.exp(np.maximum(terms, -200, out=terms), out=terms)
    total = terms.sum(axis=0)
    terms /= total
    return terms, largest + np.log(total)
