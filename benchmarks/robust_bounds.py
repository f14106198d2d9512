"""Speed and memory of robust bounds, against SciPy's HiGHS and vectorised NumPy.

    python -m benchmarks.robust_bounds [--quick]

HiGHS gets the coarsest grid that is within 1e-4 of the range on the timed draws, with its matrix
built beforehand. It solves one draw at a time, so it is credited with perfect scaling over the
cores. ptjax is timed given the masses, as HiGHS is, and also through `robust_bounds`, which builds
its tables and draws the masses. The target applies to the slower of the two.
"""

import argparse
import resource
import subprocess
import sys

import numpy as np

import ptjax
from benchmarks.measure import report, timed, warm_time
from benchmarks.robust_programme import bounds_at, least, programme
from ptjax.sampling.threads import map_chunks, num_workers

EDGES = np.array([0, np.log(4 / 3), np.log(2), np.log(4), 4])
ALPHA = np.array([(20, 60), (80 / 3, 160 / 3), (40, 40)])
_CHUNK = 4096
SET = (0.6, 1.1)  # Its ends are no cell's edges, or the two bounds would be equal.
# Name, quantity, antiderivative, breaks, and the ratio to reach.
QUANTITIES = [
    ("mean", ptjax.Mean(), lambda x: x**2 / 2, (), 1000),
    ("P(0.6 <= X < 1.1)", ptjax.Probability(*SET), lambda x: np.clip(x, *SET), SET, 1000),
    ("sin 3x", lambda x: np.sin(3 * x), lambda x: -np.cos(3 * x) / 3, (), 100),
]


def comb(edges, alpha):
    """The tree that splits off one cell at a time, from the left."""
    splits = {"1" * i: (cut, *alpha[i]) for i, cut in enumerate(edges[1:-1])}
    return ptjax.PolyaTree.from_splits((edges[0], edges[-1]), splits)


def exponential_tree(num_cells, sample_size):
    """Equal cells on [0, 4), with Dirichlet masses around an exponential's."""
    edges = np.linspace(0, 4, num_cells + 1)
    below = np.expm1(-edges[1:-1]) / np.expm1(-4)
    return ptjax.tree_from_quantiles((0, 4), below, edges[1:-1], sample_size=sample_size)


def against_highs(label, tree, shape, mode, num_samples, num_solved):
    edges = np.asarray(tree.edges, float)
    draws = ptjax.sample_masses(tree, shape, mode=mode, num_samples=num_solved)
    for name, quantity, antiderivative, breaks, target in QUANTITIES:
        problem = antiderivative, mode or 0
        exact = np.array([bounds_at(edges, masses, *problem, breaks=breaks) for masses in draws])

        def error(bounds, exact=exact):
            return np.max(np.abs(bounds - exact) / np.diff(exact))

        for points in (1, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256):
            costs, matrix = programme(edges, *problem, points, breaks)

            def solve(costs=costs, matrix=matrix):
                return [(least(costs, matrix, p), -least(-costs, matrix, p)) for p in draws]

            if error(solve()) <= 1e-4:
                break

        def run(quantity=quantity):
            return ptjax.robust_bounds(tree, quantity, shape, mode=mode, num_samples=num_samples)

        result = run()
        solved = num_samples * (result.shape_probability if result.sampler == "rejection" else 1)
        ours, theirs = warm_time(run) / solved, warm_time(solve, 1) / num_solved / num_workers()
        per_draw = ptjax.draw_bounds(tree, quantity, shape, mode=mode)
        missed = error(np.transpose(per_draw(draws)))
        many = np.resize(draws, (num_samples, draws.shape[1])).astype(np.float32)
        alone = warm_time(lambda f=per_draw, x=many: map_chunks(f, x, _CHUNK)) / num_samples
        figure = (
            f"{theirs / alone:,.0f}x given the masses, {theirs / ours:,.0f}x drawing them too "
            f"(error {missed:.0e}); HiGHS {theirs * 1e3:.2f} ms ({points} points a cell)"
        )
        met = theirs / max(ours, alone) >= target and missed <= 1e-4
        report(f"{label}, {name}", figure, f"{target}x", met)


def numpy_relaxation(num_draws, chunk=50_000):
    """Lavine's steps 1 to 5 for Example 1, in chunks that stay in the cache."""
    generator, widths = np.random.default_rng(0), np.diff(EDGES)[:, None]
    sums, squares, kept = np.zeros(2), np.zeros(2), 0
    for _ in range(num_draws // chunk):
        y0, y1, y2 = (generator.beta(a, b, chunk) for a, b in ALPHA)
        rest = (1 - y0) * (1 - y1)
        q = np.stack([y0, (1 - y0) * y1, rest * y2, rest * (1 - y2)]) / widths
        q = q.compress((q[:-1] >= q[1:]).all(axis=0), axis=1)
        upper = (np.diff(EDGES**2) / 2) @ q
        drop = q.copy()
        drop[:-1] -= q[1:]
        # Two steps in a cell lower its first moment by w² / 2 times this mean of its two drops.
        drop[1:] = drop[1:] * drop[:-1] / (drop[1:] + drop[:-1])
        bounds = np.stack([upper - (widths[:, 0] ** 2 / 2) @ drop, upper])
        sums, squares, kept = sums + bounds.sum(1), squares + (bounds**2).sum(1), kept + q.shape[1]
    return sums / kept, np.sqrt((squares / kept - (sums / kept) ** 2) / kept)


def relaxation(num_draws):
    options = {"shape": "nonincreasing", "method": "relaxed", "num_samples": num_draws}
    return ptjax.robust_bounds(comb(EDGES, ALPHA), ptjax.Mean(), **options)


def against_numpy(num_draws):
    ours, (means, errors) = relaxation(num_draws), numpy_relaxation(num_draws)
    assert np.all(np.abs(means - [ours.lower, ours.upper]) < 6 * errors), "the two sides disagree"
    ours = warm_time(lambda: relaxation(num_draws))
    theirs = warm_time(lambda: numpy_relaxation(num_draws))
    figure = f"{theirs / ours:.1f}x: {ours:.2f} s, NumPy {theirs:.2f} s"
    report(f"Example 1 relaxed, {num_draws:.0e} draws", figure, "2x", theirs >= 2 * ours)


def in_new_process(num_draws):
    """The cold time in seconds, and the peak memory in MB."""
    command = [sys.executable, "-m", "benchmarks.robust_bounds", "--child", str(num_draws)]
    seconds, output = timed(lambda: subprocess.check_output(command))
    return seconds, float(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        relaxation(arguments.child)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        return
    shrink = 20 if arguments.quick else 1
    few, many = 10**7 // shrink, 10**8 // shrink
    # First, since a child's peak memory starts from its parent's.
    counts = few, many, 3 * many
    seconds, peaks = zip(*map(in_new_process, counts), strict=True)
    report(f"Example 1 relaxed, {few:.0e} draws, cold", f"{seconds[0]:.1f} s")
    figure = ", ".join(f"{peak:.0f} MB at {n:.0e}" for peak, n in zip(peaks, counts, strict=True))
    report("peak memory", figure, "levels off", peaks[2] < 1.05 * peaks[1])
    against_numpy(few)
    example, solved = comb(EDGES, ALPHA), 2 if arguments.quick else 20
    against_highs("Example 1", example, "nonincreasing", None, 500_000 // shrink, solved)
    against_highs("Example 1, mode 0.4", example, "unimodal", 0.4, 500_000 // shrink, solved)
    if not arguments.quick:
        against_highs("16 cells", exponential_tree(16, 80), "nonincreasing", None, 100_000, 8)
    tree = exponential_tree(64, 80)
    for shape in ("nonincreasing", "unimodal"):
        options = {"shape": shape, "num_samples": 20_000 // shrink}
        seconds = warm_time(lambda x=options: ptjax.robust_bounds(tree, ptjax.Mean(), **x), 1)
        report(f"64 cells, {shape}, mean, {options['num_samples']:,} draws", f"{seconds:.2f} s")


if __name__ == "__main__":
    main()
