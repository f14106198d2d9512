"""Time to write and read a large table."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ptjax
from benchmarks.measure import report, timed, warm_time
from ptjax.cli.tables import write_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    size = 1_000_000 if parser.parse_args().quick else 10_000_000
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"lift": rng.normal(size=size), "n": rng.integers(1, 5000, size)})
    frame["label"] = "unit " + frame["n"].astype(str)

    with tempfile.TemporaryDirectory() as folder:
        plain, european, parquet = (Path(folder, name) for name in ("a.csv", "b.csv", "c.parquet"))
        for name, path in (("CSV", plain), ("Parquet", parquet)):
            seconds, _ = timed(lambda path=path: write_table(frame, path))
            report(f"write {size:,} rows, {name}", f"{seconds:.2f} s")
        european.write_bytes(plain.read_bytes().translate(bytes.maketrans(b",.", b";,")))
        peers = {
            "CSV": (plain, pd.read_csv),
            "decimal commas": (european, lambda path: pd.read_csv(path, sep=";", decimal=",")),
            "Parquet": (parquet, pd.read_parquet),
        }
        for name, (path, peer) in peers.items():
            seconds, theirs = (warm_time(partial(read, path)) for read in (ptjax.read_table, peer))
            pd.testing.assert_frame_equal(ptjax.read_table(path), frame, check_exact=True)
            figure = f"{seconds:.2f} s, {seconds / theirs:.1f} times pandas"
            target = None if name == "Parquet" else "at most 2"
            report(f"read {size:,} rows, {name}", figure, target, seconds <= 2 * theirs)


if __name__ == "__main__":
    main()
