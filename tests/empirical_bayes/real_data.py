"""The real tables of units, by name. The benchmarks use them too."""

import pandas as pd

import ptjax

BINOMIAL = [
    "rat_tumours",
    "thumbtacks",
    "surgical_nodes",
    "efron_morris",
    "lahman_career",
    "bugs_surgical",
]
POISSON = ["insurance_claims", "shakespeare", "pumps", "scotland_lip"]
NORMAL = [
    "eight_schools",
    "prostate_z",
    "woba_2022",
    "meta_writing_to_learn",
    "meta_teacher_expectancy",
]
NAMES = BINOMIAL + POISSON + NORMAL


def read_units(path):
    table = pd.read_csv(path)
    if path.stem in BINOMIAL:
        return ptjax.BinomialData(table["y"], table["n"])
    if path.stem in POISSON:
        return ptjax.PoissonData(
            table["y"],
            table.get("exposure", 1),
            frequencies=table.get("count", 1),
            truncation=(1, 100) if path.stem == "shakespeare" else None,
        )
    return ptjax.NormalData(table.get("estimate", table.get("z")), table.get("se", 1))
