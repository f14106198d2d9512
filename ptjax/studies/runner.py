"""`run_study`: checks a config, runs what its folder lacks, and returns the results."""

import os
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np
from numpy.typing import NDArray

from ptjax.checks import ConvergenceWarning, InputError, require_count
from ptjax.sampling.threads import num_workers, on_cpu
from ptjax.studies.config import MAX_ROWS, choose, naming
from ptjax.studies.folder import Folder
from ptjax.studies.hosts import Stop, exchange, on_leader
from ptjax.studies.methods.base import Driven, Fit, Method, device_for, on_host
from ptjax.studies.plan import Job, Source, make_plan, read_cases, read_source
from ptjax.studies.programs import Program, simulate_one, sized_program
from ptjax.studies.progress import Tracker
from ptjax.studies.results import Study, load_study
from ptjax.studies.scenarios import Simulate
from ptjax.studies.scores import Metric

if TYPE_CHECKING:
    import pandas as pd

_DEFAULT_MEMORY_MB = 2048
_FIRST_BATCH, _LARGEST_BATCH, _TIMED_BATCHES, _LEAST_GROWTH = 64, 8192, 2, 4
# A CPU gains nothing from a longer call, once that hides the cost of making it.
_CPU_SECONDS_PER_CALL = 0.1
_SECONDS_WORTH_COMPILING = 5


def run_study(
    config: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    scenarios: Mapping[str, Simulate] | None = None,
    methods: Mapping[str, Fit | on_host] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    memory_mb: float | None = None,
    batch_size: int | None = None,
    save_every: float = 10.0,
    progress: bool | None = None,
) -> Study | None:
    """Fit every method to every replicate of every scenario, on all of JAX's devices.

    Your own functions join those that the config names. They run with 64-bit types on, and a table
    of the same name in the config gives them keyword arguments.

    Args:
        config: A TOML file, or the same as a dict.
        out: A folder for the results. A study that was stopped there is resumed.
        scenarios: Functions from a key to a pair: an array of true values, and the data.
        methods: Functions from a key and the data to a dict with "mean", "lower" and "upper", each
            shaped like the true values. Wrap one that JAX cannot trace in `on_host`.
        metrics: Functions from the true values and a method's dict to a number.
        memory_mb: What the batches in progress may take on each device. The default is half of
            what JAX may use, or 2,048 where it does not say.
        batch_size: The most replicates that one device or thread takes at once.
        save_every: The seconds between writes, and so about the most that a crash loses.
        progress: Whether to report progress. By default a terminal or notebook shows a bar.

    Returns:
        The `Study`. Under `jax.distributed` every process makes this call, and all but process 0
        get None.

    Warns:
        ConvergenceWarning: If any replicate failed or did not converge.

    >>> import ptjax
    >>> scenario = {"data": "normal", "population": "Normal(0, 1)", "size": 50}
    >>> config = {"replicates": 200, "scenarios": {"easy": scenario}, "methods": {"raw": {}}}
    >>> print(ptjax.run_study(config).summary()["coverage"].round(1).item())
    0.9
    """
    resources = _Resources.of(memory_mb, batch_size)
    if not save_every >= 0:
        raise InputError(f"save_every is {save_every}: it must be 0 or more seconds")
    is_leader = jax.process_index() == 0
    with ExitStack() as stack:
        with jax.enable_x64(True):
            plan = make_plan(config, scenarios or {}, methods or {}, metrics or {})
        first, *others = exchange(plan.identity)
        if any(other != first for other in others):
            raise InputError("the processes have different configs: give them all the same one")
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        folder, stop = stack.enter_context(Folder(path, save_every)), stack.enter_context(Stop())
        on_leader(folder.open, plan.identity, [_describe(job) for job in plan.jobs])
        gaps = on_leader(lambda: [folder.missing(*_names(job)) for job in plan.jobs])
        counts = [sum(stop - start for start, stop in ranges) for ranges in gaps]
        try:
            with (
                jax.enable_x64(True),
                Tracker(plan.jobs, counts, is_leader and progress) as tracker,
            ):
                for job, ranges in zip(plan.jobs, gaps, strict=True):
                    if ranges:
                        indices = np.concatenate([np.arange(*each) for each in ranges])
                        _run_job(job, indices, resources, folder, tracker, stop)
        finally:
            folder.save()
        on_leader(folder.finish)
        if not is_leader:
            return None
        study = load_study(path)
    if study.trouble:
        warnings.warn(study.trouble, ConvergenceWarning, stacklevel=2)
    return study


def simulate_replicate(
    config: Source, scenario: str, index: int, *, scenarios: Mapping[str, Simulate] | None = None
) -> tuple[NDArray, Any]:
    """The true values and the data behind one row of a study, as NumPy arrays.

    >>> import ptjax
    >>> lots = {"data": "binomial", "population": "Atom(1)", "size": 3, "trials": 5}
    >>> ptjax.simulate_replicate({"replicates": 9, "scenarios": {"lots": lots}}, "lots", 0)[1]
    {'successes': array([5., 5., 5.]), 'trials': array([5., 5., 5.])}
    """
    require_count("index", index, 0, MAX_ROWS - 1)
    settings, place = read_source(config)
    with jax.enable_x64(True):
        with naming(place):
            cases = read_cases(settings, scenarios or {})
        case = choose("scenario", scenario, {case.label: case for case in cases})
        simulate = jax.jit(simulate_one, static_argnums=0)
        return jax.device_get(simulate(case.scenario.simulate, case.key, index)[1:])


@dataclass(frozen=True)
class _Resources:
    bytes_per_device: float
    batch_size: int | None

    @classmethod
    def of(cls, memory_mb: float | None, batch_size: int | None) -> "_Resources":
        if batch_size is not None:
            require_count("batch_size", batch_size, 1, MAX_ROWS)
        if memory_mb is None:
            # A CPU reports nothing, and nor does a GPU under some allocators.
            limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
            memory_mb = limit / 2**21 if limit else _DEFAULT_MEMORY_MB
        if not memory_mb > 0:
            raise InputError(f"the memory budget is {memory_mb} MB: it must be positive")
        # Every process must choose the same batch.
        return cls(min(exchange(memory_mb)) * 2**20, batch_size)

    def program(
        self, job: Job, method: Method | Fit | on_host, most: int | None
    ) -> tuple[Program, int]:
        """A program for up to `most` replicates a device, and how many calls may run at once."""
        threads = _num_threads(job.fit(method))
        program = sized_program(job, method, threads, self.bytes_per_device, most)
        return program, min(threads, int(self.bytes_per_device // program.bytes_needed))


def _num_threads(fit: Fit | on_host) -> int:
    """XLA keeps a loop of small operations on one core, so threads fill the cores left over."""
    if jax.process_count() > 1 or (isinstance(fit, on_host) and not isinstance(fit, Driven)):
        return 1
    with device_for(fit):
        return max(1, num_workers() // jax.device_count())


def _run_job(
    job: Job, indices: NDArray, resources: _Resources, folder: Folder, tracker: Tracker, stop: Stop
) -> None:
    """Batched replicates that do not converge are set aside, and then run together for longer."""
    method: Method | Fit | on_host | None = job.variant.method
    while method is not None and len(indices):
        # A driver has already run for as long as it would for a user.
        is_batched = isinstance(method, Method) and not isinstance(job.fit(method), on_host)
        longer, set_aside = cast(Method, method).longer() if is_batched else None, list[int]()
        batches = _growing_batches(job, method, indices, resources, folder.save_every, stop)
        with closing(batches):
            for rows, seconds, stopping in batches:
                again = (rows["status"] == "not converged") & (longer is not None)
                set_aside += rows["replicate"][again].tolist()
                on_leader(folder.add, *_names(job), rows[~again])
                tracker.advance(job, int((~again).sum()), seconds)
                if stopping:
                    stop.now()
        method, indices = longer, np.array(set_aside)


def _growing_batches(
    job: Job,
    method: Method | Fit | on_host,
    indices: NDArray,
    resources: _Resources,
    save_every: float,
    stop: Stop,
) -> Generator[tuple["pd.DataFrame", float, bool]]:
    """Each batch's rows from all the processes, its seconds, and whether any was asked to stop."""
    import pandas as pd

    size = resources.batch_size or (None if on_cpu() else _FIRST_BATCH)
    if on_cpu() and method is not job.variant.method:
        size = 1  # Reruns are few and long, and a CPU pays in full for a batch's padding.
    while True:
        program, threads = resources.program(job, method, size)
        may_grow = resources.batch_size is None and size in (None, program.per_device)
        last, spent = time.monotonic(), 0.0
        for count, own_rows in enumerate(_run_batches(program, indices, threads), 1):
            shared = exchange((own_rows, time.monotonic() - last, stop.is_asked))
            by_process, seconds, stopping = zip(*shared, strict=True)
            last, spent = time.monotonic(), spent + max(seconds)
            rows = pd.concat(x for x in map(pd.DataFrame, by_process) if len(x))
            yield rows, max(seconds), any(stopping)
            if may_grow and count == _TIMED_BATCHES * threads:
                rest = indices[count * program.batch_size :]
                left = len(rest) / program.batch_size / threads
                growth = batch_growth(spent / _TIMED_BATCHES, left, save_every)
                size = min(program.per_device * growth, _LARGEST_BATCH)
                if size >= _LEAST_GROWTH * program.per_device:
                    indices = rest
                    break
        else:
            return


def batch_growth(per_call: float, calls_left: float, save_every: float) -> int:
    """How many batches to join into one, given the seconds that a call takes.

    Rows are saved only between calls, so a call must still end before a save is due.
    """
    if per_call * calls_left < _SECONDS_WORTH_COMPILING:
        return 1
    longest = min(save_every, _CPU_SECONDS_PER_CALL) if on_cpu() else save_every
    return max(1, int(min(longest / per_call, calls_left)))


def _run_batches(program: Program, indices: NDArray, threads: int) -> Iterator["pd.DataFrame"]:
    """Each batch's rows in order. Only a few batches are ever ahead, so memory stays level."""
    size = program.batch_size
    batches = (indices[start : start + size] for start in range(0, len(indices), size))
    if threads == 1:
        yield from map(program, batches)
        return

    def call(batch: NDArray) -> "pd.DataFrame":
        with jax.enable_x64(True):
            return program(batch)

    pool, running = ThreadPoolExecutor(threads), deque[Future]()
    try:
        for batch in batches:
            running.append(pool.submit(call, batch))
            if len(running) >= 2 * threads:
                yield running.popleft().result()
        yield from (each.result() for each in running)
    finally:
        pool.shutdown(cancel_futures=True)


def _names(job: Job) -> tuple[str, str]:
    return job.case.label, job.variant.label


def _describe(job: Job) -> dict[str, Any]:
    scenario, method = _names(job)
    settings = job.case.point | job.variant.point
    return {
        "scenario": scenario,
        "method": method,
        "settings": settings,
        "replicates": job.replicates,
        "reference": job.reference,
    }
