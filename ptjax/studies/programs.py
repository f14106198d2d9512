"""The compiled programs of a job. Each maps over a batch of replicates spread across all devices.

Simulating and fitting are separate programs, so that all methods share a scenario's simulation and
all scenarios of one shape share a method's fit. The data between them stay on the device.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from ptjax.checks import InputError
from ptjax.numerics.padding import bucket
from ptjax.numerics.programs import CPU_OPTIONS
from ptjax.numerics.streams import subkey
from ptjax.sampling.threads import on_cpu
from ptjax.studies.methods.base import Driven, Estimates, Fit, Method, device_for, on_host
from ptjax.studies.plan import Job
from ptjax.studies.scenarios import Simulate
from ptjax.studies.scores import STATUSES, Scorer

if TYPE_CHECKING:
    import pandas as pd

_AXIS = "replicates"
# A CPU simulates fastest on a batch that stays in its cache, and takes a larger one in pieces.
_CPU_UNITS, _CPU_BATCH = 2048, 16


class Program:
    """Runs `job` with `method`, on `batch_size` replicates a call. Use it under `jax.enable_x64`.

    Attributes:
        stages: The traced simulation and, unless the method runs on the host, the fit.
    """

    def __init__(self, job: Job, method: Method | Fit | on_host, per_device: int) -> None:
        self.job, self.method = job, job.fit(method)
        self._sharding = NamedSharding(Mesh(jax.devices(), _AXIS), PartitionSpec(_AXIS))
        self.per_device, self.batch_size = per_device, per_device * jax.device_count()
        at_once = min(per_device, _in_cache(job)) if on_cpu() else per_device
        self._key_words = np.asarray(jax.random.key_data(job.case.key))
        mesh = self._sharding.mesh
        simulate = _batched(_simulate, (job.case.scenario.simulate,), mesh, at_once)
        self.stages = [simulate.trace(*self._inputs(np.zeros(1)))]
        if not isinstance(self.method, on_host):
            simulated = jax.tree.map(self._abstract, self.stages[0].out_info[0])
            # One fit's draws fill a CPU's cache, and its units fill the vector lanes.
            together = None if on_cpu() else per_device
            fit = _batched(_fit_and_score, (self.method, job.scorer), mesh, together)
            self.stages.append(fit.trace(*simulated))

    @cached_property
    def _compiled(self) -> list[Any]:
        return [stage.lower().compile() for stage in self.stages]

    @property
    def bytes_needed(self) -> int:
        """The memory that one call takes on each device, as the compiler reports it."""
        return max(
            each.temp_size_in_bytes + each.argument_size_in_bytes + each.output_size_in_bytes
            for each in (compiled.memory_analysis() for compiled in self._compiled)
        )

    @property
    def calls_lapack(self) -> bool:
        return any("@lapack_" in stage.lower().as_text() for stage in self.stages)

    def __call__(self, indices: NDArray) -> "pd.DataFrame":
        """The rows of those replicates that fall to this process."""
        import pandas as pd

        simulated, hashes = self._compiled[0](*self._inputs(indices))
        positions = _own(self._spread(np.arange(self.batch_size)))
        count = np.sum(positions < len(indices))
        if isinstance(self.method, on_host):
            own = jax.tree.map(_own, simulated)
            columns = dict(pd.DataFrame([self._on_host(self.method, own, i) for i in range(count)]))
        else:
            columns = jax.tree.map(lambda x: _own(x)[:count], self._compiled[1](*simulated))
        labels = {
            "replicate": indices[positions[:count]],
            "data_hash": _own(hashes)[:count].astype(np.int64),
            "status": pd.array(STATUSES, str).take(np.asarray(columns.get("status", ()), int)),
        }
        return pd.DataFrame(columns | labels)

    def _inputs(self, indices: NDArray) -> tuple[Array, Array]:
        """A short batch is padded with its last replicate."""
        padded = np.pad(indices.astype(np.uint32), (0, self.batch_size - len(indices)), "edge")
        return self._spread(np.tile(self._key_words, (self.batch_size, 1))), self._spread(padded)

    def _abstract(self, array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            array.shape, array.dtype, sharding=self._sharding, weak_type=array.weak_type
        )

    def _spread(self, whole: NDArray) -> Array:
        return jax.make_array_from_callback(whole.shape, self._sharding, lambda part: whole[part])

    def _on_host(self, method: on_host, simulated: Any, index: int) -> dict[str, Any]:
        key_words, truth, data = jax.tree.map(lambda x: x[index], simulated)
        try:
            with device_for(method):
                estimates = method.function(int(key_words[0]), data)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            return {"status": STATUSES.index("failed"), "message": message}
        return jax.tree.map(
            lambda x: x.item(), _score(self.job.scorer, truth, _as_arrays(estimates))
        )


def sized_program(
    job: Job, method: Method | Fit | on_host, threads: int, budget: float, batch_size: int | None
) -> Program:
    """The program whose batch suits the device, or less if `threads` calls pass `budget` bytes."""
    size = batch_size or _in_cache(job)
    size = min(size, -(-job.replicates // (threads * jax.device_count())))
    # jaxlib's batched LAPACK calls wait on the thread pool from inside it, so that two at once can
    # deadlock. A batch of one does not wait. A driver takes one replicate at a time anyway.
    if isinstance(job.fit(method), Driven) or (on_cpu() and Program(job, method, 1).calls_lapack):
        size = 1
    program = Program(job, method, size)
    while size > 1 and threads * program.bytes_needed > budget:
        size = max(1, int(size * budget / (threads * program.bytes_needed)))
        program = Program(job, method, size)
    if program.bytes_needed > budget:
        raise InputError(
            f"one replicate of {job.case.label} needs {program.bytes_needed / 2**20:,.3g} MB for "
            f"{job.variant.label}, and the memory budget is {budget / 2**20:,.3g} MB: raise it"
        )
    return program


def _in_cache(job: Job) -> int:
    return int(np.clip(_CPU_UNITS // bucket(job.size, 1), 1, _CPU_BATCH))


@lru_cache(maxsize=256)
def _batched(function: Callable, static: tuple, mesh: Mesh, at_once: int | None) -> Any:
    """`function(*static, ...)`, mapped over its other arguments, `at_once` rows or else one."""

    def mapped(*arguments: Any) -> Any:
        return jax.lax.map(lambda own: function(*static, *own), arguments, batch_size=at_once)

    # Under a plain sharded jit, each turn of a mapped while loop would wait for every device.
    spec = PartitionSpec(_AXIS)
    sharded = jax.shard_map(mapped, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.jit(sharded, compiler_options=CPU_OPTIONS if on_cpu() else None)


def simulate_one(simulate: Simulate, key: Array, index: Array | int) -> tuple[Array, Array, Any]:
    """A replicate's key for fitting, its true values and its data."""
    own = subkey(key, index)
    truth, data = simulate(subkey(own, 0))
    return subkey(own, 1), jnp.asarray(truth, float), data


def _simulate(simulate: Simulate, key_words: Array, index: Array) -> tuple[tuple, Array]:
    key, truth, data = simulate_one(simulate, _as_key(key_words), index)
    return (jax.random.key_data(key), truth, data), hash_data((truth, data))


def _fit_and_score(
    fit: Fit, scorer: Scorer, key_words: Array, truth: Array, data: Any
) -> Estimates:
    return scorer(truth, fit(_as_key(key_words), data))


@jax.jit(static_argnums=0)
def _score(scorer: Scorer, truth: Array, estimates: Any) -> Estimates:
    return scorer(truth, estimates)


def _as_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _as_arrays(estimates: Any) -> Any:
    """A host method may return a dict of lists or Series, or a fit's summary table."""
    if not hasattr(estimates, "items"):
        return estimates
    return {name: np.asarray(value, float) for name, value in estimates.items()}


def _own(array: Array) -> NDArray:
    """The part of a batch that is on this process's devices."""
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([shard.data for shard in shards])


def hash_data(simulated: Any) -> Array:
    """A checksum at float32's precision, which the last bits of a float64 function do not reach."""
    values = jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in jax.tree.leaves(simulated)])
    bits = lax.bitcast_convert_type(values, jnp.uint32)
    odd = 2 * jnp.arange(bits.size, dtype=jnp.uint32) + 1
    return jnp.sum((bits ^ (bits >> 15)) * odd * jnp.uint32(0x9E3779B1), dtype=jnp.uint32)
