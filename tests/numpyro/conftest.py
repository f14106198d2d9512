import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def unoptimised_compiles():
    """These programs are large and run briefly, so optimising them costs more than it saves."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
