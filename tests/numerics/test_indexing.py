"""The forms that an accelerator uses, run on whatever device is present."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptjax.numerics.indexing import distinct, look_up, sum_segments

INDEX, VALUES = np.array([3, 0, 3, 1, 3]), np.float32([1, 2, 4, 8, 16])


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))


def test_segments_are_summed_in_any_order(as_on_an_accelerator):
    totals = jax.jit(lambda values: sum_segments(values, jnp.asarray(INDEX), 5))(VALUES)
    np.testing.assert_array_equal(totals, np.bincount(INDEX, VALUES, 5))


def test_a_look_up_and_its_gradient_need_no_scatter(as_on_an_accelerator):
    total = jax.jit(jax.value_and_grad(lambda table: look_up(table, INDEX) @ VALUES))
    value, gradient = total(table := np.arange(4, dtype=np.float32))
    assert value == table[INDEX] @ VALUES and "scatter" not in total.lower(table).as_text()
    np.testing.assert_array_equal(gradient, np.bincount(INDEX, VALUES))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 2)), min_size=1, max_size=8))
def test_distinct_rows_are_numpys(rows):
    columns, places = distinct(tuple(np.array(rows, float).T))
    expected = np.unique(rows, axis=0, return_inverse=True)
    np.testing.assert_array_equal(np.column_stack(columns), expected[0])
    np.testing.assert_array_equal(places, expected[1])
