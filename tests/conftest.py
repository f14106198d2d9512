import gc
import inspect
import os
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache

from ptjax.numerics import programs

# Compiling and tracing take most of the time, and each worker has only one core to use.
# `test_user_flags.py` runs the tests that are most exposed to the compiler again without these.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(200_000)

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_itemcollected(item):
    if (mark := item.get_closest_marker("slow_except")) and item.callspec.id not in mark.args:
        item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """The workers of one run share what they compile."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["PTJAX_CACHE_DIR"] = str(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    compilation_cache.reset_cache()


@pytest.fixture(scope="session", autouse=True)
def kernels_lower_for_cuda():
    """Each kernel that a test compiles must lower for a GPU too, with no call to the host."""
    lowered, compile_for_here = set(), programs._compile

    def checked(jitted, arguments, structure):
        name = jitted.__wrapped__, *filter(inspect.isfunction, arguments)
        if name not in lowered:
            lowered.add(name)
            text = jitted.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
            assert "@lapack_" not in text and "callback" not in text, name
        return compile_for_here(jitted, arguments, structure)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "_compile", checked)
        yield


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
