import os
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    """Run a test under both of JAX's default precisions."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, which are not part of the project."""
    if not os.environ.get("PTJAX_DATA_DIR"):
        pytest.skip("PTJAX_DATA_DIR is not set")
    return Path(os.environ["PTJAX_DATA_DIR"])
