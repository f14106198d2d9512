"""Exact answers from the definitions, in NumPy."""

import numpy as np
from scipy.special import betaln


def log_marginal(counts, masses, concentration=1.0):
    """The log probability of a sequence of cells under a tree with these mean masses."""
    total = 0
    for m in range(1, counts.size.bit_length()):
        n, g = (v.reshape(*v.shape[:-1], 2 ** (m - 1), 2, -1).sum(-1) for v in (counts, masses))
        alpha = 2 * concentration * m**2 * g / g.sum(-1, keepdims=True)
        after, before = (betaln(*np.moveaxis(each, -1, 0)) for each in (alpha + n, alpha))
        total += (after - before).sum(-1)
    return total
