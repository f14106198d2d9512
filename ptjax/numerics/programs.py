"""`jax.jit` for the programs that drivers call, so that each is traced and compiled once a machine.

JAX's own persistent cache saves compiling but not tracing, and is a global setting. Here a program
is found by its name and its arguments' types, so a later process only loads it.
"""

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial, update_wrapper
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_default_device, register_backend_cache
from jax.extend.core import find_top_trace
from jaxlib.xla_client import batched_device_put

from ptjax.numerics import program_cache
from ptjax.numerics.signatures import Unnamed, describe, read_structure, write_structure

# Loops are long runs of exponentials, which take half as long on 512-bit vectors. A processor that
# has none ignores the preference. Drivers give each core a call of its own, and the arrays are
# small, so handing one operation to a library or to other threads only costs time.
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_multi_thread_eigen": False,
}
# The settings that change what a function computes, or whether it may be traced.
_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_numpy_rank_promotion",
    "jax_numpy_dtype_promotion",
    "jax_threefry_partitionable",
    "jax_default_prng_impl",
    "jax_random_seed_offset",
)
_DEBUGGING = "jax_disable_jit", "jax_debug_nans", "jax_debug_infs"

with jax.core.eval_context():
    _EAGER = find_top_trace(())


class Program:
    """A function whose arguments at `static_argnums` are not traced.

    It is plain `jax.jit` with keywords, under a transformation, on another device or in debugging.
    """

    def __init__(self, function: Callable[..., Any], static_argnums: int | tuple[int, ...]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums
        self._jit = partial(jax.jit, function, static_argnums=self._static)
        self._nested, self._lock = self._jit(), Lock()
        self._ready: dict[Hashable, Callable[[tuple, list], Any]] = {}
        register_backend_cache(self, "ptjax program")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        is_debugging = any(getattr(jax.config, name) for name in _DEBUGGING)
        if keywords or is_debugging or find_top_trace(()) is not _EAGER:
            return self._nested(*arguments, **keywords)
        traced = [x for i, x in enumerate(arguments) if i not in self._static]
        (leaves, structure), device = jax.tree.flatten(traced), get_default_device()
        if any(isinstance(x, jax.Array) and x.sharding.device_set != {device} for x in leaves):
            return self._nested(*arguments)
        signature = (
            tuple(arguments[i] for i in self._static),
            structure,
            tuple(map(jax.typeof, leaves)),
            tuple(getattr(jax.config, name) for name in _SETTINGS),
            device,
        )
        with self._lock:
            if (run := self._ready.get(signature)) is None:
                run = self._ready[signature] = self._prepare(arguments, *signature)
        return run(arguments, leaves)

    def __getattr__(self, name: str) -> Any:
        """The rest of a jitted function's methods, such as `lower` and `trace`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._nested, name)

    def cache_clear(self) -> None:
        """Called by `jax.clear_caches`."""
        self._ready.clear()

    def _prepare(
        self,
        arguments: tuple,
        statics: tuple,
        structure: Any,
        types: tuple,
        settings: tuple,
        device: Any,
    ) -> Callable[[tuple, list], Any]:
        jitted = self._jit(keep_unused=True, compiler_options=CPU_OPTIONS)
        context = [(x.shape, x.dtype.name, x.weak_type) for x in types], [*map(str, settings)]
        try:
            path = program_cache.path(
                describe((self._function, statics, structure, context)), device
            )
            stored = program_cache.load(path, device)
            if stored is None:
                stored = _compile(jitted, arguments, structure)
                program_cache.save(path, device, *stored)
            executable, (written, generators) = stored
            results = read_structure(written, structure)
        # A user's code may be different in the next process, and there may be no cache.
        except (Unnamed, program_cache.Unavailable):
            return lambda arguments, _: jitted(*arguments)
        sharding = jax.sharding.make_single_device_sharding(device)
        is_only_device = device.platform == "cpu" and jax.device_count() == 1

        def place(x: Any, kind: Any) -> jax.Array:
            """Uncommitted, as `jax.jit` would leave it. `jax.device_put` takes 5 times as long."""
            return batched_device_put(kind, sharding, [x], [device], False)

        def to_buffer(x: Any, kind: Any) -> jax.Array:
            if not isinstance(x, jax.Array):
                return place(np.asarray(x, kind.dtype), kind)
            return jax.random.key_data(x) if _is_key(kind) else x

        def to_result(x: jax.Array, generator: str | None) -> jax.Array:
            x = x if is_only_device else place(x, jax.typeof(x))
            return x if generator is None else jax.random.wrap_key_data(x, impl=generator)

        def run(_: tuple, leaves: list) -> Any:
            found = executable.execute([*map(to_buffer, leaves, types)])
            return results.unflatten(map(to_result, found, generators))

        return run


def program(
    function: Callable[..., Any] | None = None, *, static_argnums: int | tuple[int, ...] = ()
) -> Any:
    """Decorate a function, with or without `static_argnums`."""
    if function is None:
        return partial(program, static_argnums=static_argnums)
    return Program(function, static_argnums)


def _compile(jitted: Any, arguments: tuple, structure: Any) -> tuple[Any, Any]:
    """An executable that takes the arguments' leaves alone, and its result's structure."""
    # JAX would pass large constants as further arguments, and an executable that came from its own
    # cache loses its code when it is saved again. Neither has a public switch.
    config = jax._src.config
    embedding = getattr(config, "embedded_constants_max_bytes", nullcontext)
    with embedding(2**40), config.enable_compilation_cache(False):
        compiled = jitted.lower(*arguments).compile()
    executable = compiled.runtime_executable()
    if len(executable.get_parameter_layouts()) != structure.num_leaves:
        raise Unnamed("its constants")
    kinds = jax.tree.leaves(compiled.out_info)
    generators = [str(x.dtype._impl.name) if _is_key(x) else None for x in kinds]
    return executable, [write_structure(compiled.out_tree), generators]


def _is_key(kind: Any) -> bool:
    return jax.dtypes.issubdtype(kind.dtype, jax.dtypes.prng_key)
