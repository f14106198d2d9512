import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ptjax
from ptjax.empirical_bayes.on_device import shrink_kernel
from ptjax.empirical_bayes.tables import choose_tree
from ptjax.numerics.indexing import segmented_sum

SEGMENTED_SUM = jax.jit(segmented_sum, static_argnums=2)


def assert_agree(found, fit):
    table = fit.summary()
    error = np.sqrt(1 / found.min_ess + 1 / fit.diagnostics.min_ess) * table["sd"].to_numpy()
    assert found.min_ess > 100 and found.max_r_hat < 1.05
    assert np.all(np.abs(found.mean - table["mean"]) < 3 * error)
    np.testing.assert_allclose(found.null_probability, table.get("lfdr", 0), atol=0.03)
    # Beside an atom, a quantile jumps.
    smooth = found.null_probability < 0.01
    for name in ("lower", "upper"):
        assert np.all((np.abs(getattr(found, name) - table[name]) < 4 * error)[smooth])


@pytest.mark.slow
def test_a_tree_with_a_null_agrees_with_shrink():
    rng, tree = np.random.default_rng(0), ptjax.PolyaTree(dist.Normal(2.0, 3.0), depth=3)
    data = ptjax.NormalData(np.repeat([0, 4], 20) + rng.normal(size=40), 1)
    choice = choose_tree(data.family, tree, 0)
    with jax.enable_x64(True):
        run = jax.jit(
            lambda key, rows: shrink_kernel(key, data.family, rows, choice, num_samples=1000)
        )
        found = jax.device_get(run(jax.random.key(0), data.columns))
    assert_agree(found, ptjax.shrink(data, tree, null=0))


@pytest.mark.slow
def test_a_fixed_tree_mapped_over_data_sets_agrees_with_shrink():
    tree = ptjax.PolyaTree(dist.Uniform(0, 1), depth=3)
    sets = [ptjax.BinomialData(x, [5, 5, 0]) for x in ([0, 1, 0], [5, 4, 0])]
    family = sets[0].family
    choice = choose_tree(family, tree)
    with jax.enable_x64(True):
        run = jax.vmap(lambda key, rows: shrink_kernel(key, family, rows, choice, num_samples=1000))
        columns = tuple(np.stack(x) for x in zip(*(data.columns for data in sets), strict=True))
        found = jax.device_get(jax.jit(run)(jax.random.split(jax.random.key(0)), columns))
    for index, data in enumerate(sets):
        assert_agree(jax.tree.map(lambda x, i=index: x[i], found), ptjax.shrink(data, tree))


def test_it_refuses_to_integrate_in_float32():
    data = ptjax.NormalData([0, 1], 1)
    with pytest.raises(ptjax.InputError, match="enable_x64"):
        shrink_kernel(jax.random.key(0), data.family, data.columns, None)


@given(st.lists(st.integers(0, 5), min_size=9, max_size=9))
def test_a_gpus_sums_by_cell_are_a_cpus(owners):
    owners, values = np.sort(owners), 10.0 ** -np.arange(9)
    found = SEGMENTED_SUM(values, owners, 6)
    np.testing.assert_allclose(found, np.bincount(owners, values, 6), rtol=1e-6)
