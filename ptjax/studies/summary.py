"""Averages over replicates, each with its Monte Carlo standard error."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ptjax.studies.battery import FIFTHS, TRAITS
from ptjax.studies.scores import LABELS


def summarise(rows: pd.DataFrame, jobs: list[dict[str, Any]]) -> pd.DataFrame:
    """A row for each job. Only failed replicates, which have no scores, miss the averages."""
    names = ["scenario", "method"]
    groups = {key: each.set_index("replicate") for key, each in rows.groupby(names, sort=False)}
    nothing = rows.iloc[:0].set_index("replicate")
    scores = [name for name in rows if name not in LABELS]
    lines = []
    for job in jobs:
        own, reference = (
            groups.get((job["scenario"], job[role]), nothing) for role in ("method", "reference")
        )
        line = {name: job[name] for name in names} | {"replicates": len(own)}
        line["failed"] = (own["status"] == "failed").sum()
        line["not_converged"] = (own["status"] == "not converged").sum()
        for name in scores:
            mean, error = _mean_and_error(own[name])
            if name.split()[0] == "mse":
                name, mean = f"r{name}", mean**0.5
                error = error / (2 * mean) if mean else error
            line |= {name: mean, f"{name}_se": error}
            if name == "rmse":
                line["rmse_ratio"], line["rmse_ratio_se"] = _ratio(own["mse"], reference["mse"])
        lines.append(line)
    table, settings = pd.DataFrame(lines), pd.DataFrame([job["settings"] for job in jobs])
    settings = settings.rename(columns={name: f"{name} setting" for name in table})
    return table.join(settings).set_index(names)


def _mean_and_error(values: pd.Series) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):  # An infinite width has no error.
        return float(values.mean()), float(values.sem())


def _ratio(own: pd.Series, reference: pd.Series) -> tuple[float, float]:
    """The ratio of RMSEs on the replicates that both have, by the delta method on their pairs."""
    pairs = pd.DataFrame({"own": own, "reference": reference}).dropna()
    means = pairs.mean()
    if not means["reference"] > 0:
        return np.nan, np.nan
    ratio, relative = (means["own"] / means["reference"]) ** 0.5, pairs / means
    return ratio, ratio / 2 * (relative["own"] - relative["reference"]).sem()


_SIZES = (30, 300, 3000)


def by_class(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each method and class of table, in order of coverage. Each table is in five."""
    rows = rows[rows["units"].notna()]
    labels = {trait: np.array(names)[rows[trait].astype(int)] for trait, names in TRAITS.items()}
    ends = [f"under {_SIZES[0]}", *(f"{size:,} or more" for size in _SIZES)]
    ends[1:-1] = [f"{low:,} to {high:,}" for low, high in pairwise(_SIZES)]
    labels["units"] = np.array(ends)[np.digitize(rows["units"], _SIZES)]
    long = pd.concat(
        rows.assign(kind=[f"{trait}: {x}" for x in each]) for trait, each in labels.items()
    )
    groups = long.assign(unconverged=long["status"] != "ok").groupby(["method", "kind"])
    table = {
        "tables": groups.size(),
        "not_converged": groups["unconverged"].sum(),
        "coverage": groups["coverage"].mean(),
        "coverage_se": groups["coverage"].sem(),
        "worst_fifth": groups[FIFTHS].mean().min(axis=1),
    }
    return pd.DataFrame(table).rename_axis(["method", "class"]).sort_values("coverage")
