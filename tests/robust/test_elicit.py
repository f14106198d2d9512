import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptjax

P, X = np.array([0.1, 0.4, 0.6, 0.95]), np.array([1.0, 2.0, 5.0, 9.0])


def cdf_moments(tree):
    """The exact mean and variance of the mass below each cut point, from E[P(A) P(B)]."""
    alpha, paths = np.asarray(tree.alpha, float), tree.layout.cell_paths

    def moment(*cells):
        seen, product = np.zeros_like(alpha), 1.0
        for cell in cells:
            for split, side in zip(*tree.layout.branches_to(cell), strict=True):
                product *= (alpha + seen)[split, side] / (alpha + seen)[split].sum()
                seen[split, side] += 1
        return product

    means = np.cumsum([moment(path) for path in paths])
    pairs = np.array([[moment(a, b) for a in paths] for b in paths])
    return means[:-1], (np.diag(pairs.cumsum(0).cumsum(1)) - means**2)[:-1]


@given(st.lists(st.floats(10, 200), min_size=4, max_size=4))
def test_each_statement_holds_exactly(sizes):
    tree = ptjax.tree_from_quantiles((0, np.inf), P, X, sample_size=sizes)
    means, variances = cdf_moments(tree)
    np.testing.assert_array_equal(tree.edges[1:-1], X)
    np.testing.assert_allclose(means, P, rtol=1e-5)
    np.testing.assert_allclose(variances, P * (1 - P) / (np.array(sizes) + 1), rtol=1e-5)


def test_standard_errors_may_be_stated():
    tree = ptjax.tree_from_quantiles((0, 10), P, X, std_errors=0.04)
    np.testing.assert_allclose(cdf_moments(tree)[1] ** 0.5, 0.04, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"values": X[::-1]}, "values is 5 in row 1.*must increase"),
        ({"values": X + 1}, "values is 10 in row 3"),
        ({"probabilities": 100 * P}, "probabilities is 10 in row 0"),
        ({"probabilities": P[:2]}, "one length"),
        ({"sample_size": None}, "say how sure"),
        ({"std_errors": 0.1}, "not both"),
        ({"sample_size": 0}, "above 0"),
        ({"sample_size": None, "std_errors": 0.25}, "row 3.*below sqrt"),
        ({"sample_size": [1e4, 0.5, 1e4, 1e4]}, "at probability 0.4.*be surer of it"),
    ],
)
def test_bad_statements(changes, message):
    stated = {"support": (0, 10), "probabilities": P, "values": X, "sample_size": 20}
    with pytest.raises(ptjax.InputError, match=message):
        ptjax.tree_from_quantiles(**stated | changes)


def test_none_is_an_open_end():
    open_ended, infinite = (
        ptjax.tree_from_quantiles((0, end), P, X, sample_size=50) for end in (None, np.inf)
    )
    np.testing.assert_array_equal(open_ended.edges, infinite.edges)
