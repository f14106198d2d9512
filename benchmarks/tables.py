"""Time to write and read a large table."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import report, timed
from ptjax.cli.tables import read_table, write_table


def read(path):
    table = read_table(path, columns=["lift", "n"])
    table.numbers("lift"), table.numbers("n")
    return table.frame


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    size = 200_000 if parser.parse_args().quick else 10_000_000
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"lift": rng.normal(size=size), "n": rng.integers(1, 5000, size)})
    frame["label"] = "unit " + frame["n"].astype(str)

    with tempfile.TemporaryDirectory() as folder:
        plain, european, parquet = (Path(folder, name) for name in ("a.csv", "b.csv", "c.parquet"))
        for name, path in (("CSV", plain), ("Parquet", parquet)):
            seconds, _ = timed(lambda path=path: write_table(frame, path))
            report(f"write {size:,} rows, {name}", f"{seconds:.2f} s")
        european.write_bytes(plain.read_bytes().translate(bytes.maketrans(b",.", b";,")))
        for name, path in (("CSV", plain), ("decimal commas", european), ("Parquet", parquet)):
            seconds, result = timed(lambda path=path: read(path))
            pd.testing.assert_frame_equal(result, frame, check_exact=True)
            report(f"read {size:,} rows, {name}", f"{seconds:.2f} s")


if __name__ == "__main__":
    main()
