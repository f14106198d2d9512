"""Times every job through each way of calling it, and prints a Markdown table.

Cold is a new process with an empty compilation cache, imports included. Warm is a second call on
new data in that process or, for a command, a second process with the cache filled. Growth is the
warm time at ten times the large size, over that at the large size.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.measure import timed
from benchmarks.survey_jobs import JOBS, ROOT

AGAINST_PEERS = (
    "gibbs_speed",
    "shrink_against_nuts",
    "shrink_speed",
    "robust_bounds",
    "density_speed",
    "regression_speed",
    "numpyro_speed",
    "study_speed",
    "linear_bayes",
)


def measure_here(name, size):
    """The first and second times, the peak memory in MB, and the second call's compilations."""
    compiled = []

    def run(seed):
        call = JOBS[name][0](np.random.default_rng([size, seed]), size)
        if callable(call):
            return timed(call)[0]
        words = [sys.executable, "-m", "ptjax", *call]
        return timed(lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL))[0]

    first = run(0)
    if jax := sys.modules.get("jax"):
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, *_, **__: compiled.append(event.endswith("backend_compile_duration"))
        )
    second = run(1)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return first, second, max(each.ru_maxrss for each in usages) / 1024, sum(compiled)


def measure(name):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "PTJAX_CACHE_DIR": folder,
            "MPLBACKEND": "agg",
            "PYTHONPATH": str(ROOT),
        }
        for size in JOBS[name][1]:
            words = [sys.executable, "-m", __spec__.name, name, "--here", str(size)]
            done = subprocess.run(
                words, cwd=folder, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(done.stderr)
            if "converged:" in done.stderr and "NOT" in done.stderr:
                print(f"{name} did not converge at {size:,}", file=sys.stderr)
            yield json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="only the jobs whose names hold one of these")
    parser.add_argument("--peers", action="store_true", help="then run each benchmark with a peer")
    parser.add_argument("--here", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return print(json.dumps(measure_here(arguments.jobs[0], arguments.here)))
    print("| Job | Sizes | Cold, s | Warm, s | Growth | Peak memory, MB | Compiled again |")
    print("|---" * 7 + "|")
    for name, (_, sizes) in JOBS.items():
        if any(part in name for part in arguments.jobs or [""]):
            first, warm, memory, compiled = zip(*measure(name), strict=True)
            cells = [
                name,
                "; ".join(f"{size:,}" for size in sizes),
                f"{first[0]:.1f}",
                "; ".join(f"{seconds:.2f}" for seconds in warm),
                f"{warm[2] / warm[1]:.1f}",
                "; ".join(f"{megabytes:.0f}" for megabytes in memory),
                # A command compiles in a process of its own, out of the listener's sight.
                "not counted" if name.endswith("command") else str(sum(compiled)),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    for name in AGAINST_PEERS if arguments.peers else ():
        print(f"\n{name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
