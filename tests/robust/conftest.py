import pytest

from benchmarks.robust_bounds import ALPHA, EDGES, comb


@pytest.fixture(scope="session")
def example():
    """Lavine's Example 1."""
    return comb(EDGES, ALPHA)


@pytest.fixture(scope="session")
def open_ended():
    """Example 1 with no upper limit."""
    return comb([*EDGES[:-1], float("inf")], ALPHA)
