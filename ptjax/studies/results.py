"""A study's results, as `run_study` returns them and `load_study` reads them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ptjax.checks import InputError
from ptjax.results.printing import with_error
from ptjax.studies import battery
from ptjax.studies.folder import read_manifest, read_rows, write_study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SHOWN = ("bias", "rmse", "rmse_ratio", "coverage", "width", "fdr", "power")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The results of a simulation study, whole or in progress.

    Attributes:
        rows: A row for each scenario, method and replicate, with its status and scores.
        manifest: The "config", the "jobs" that it stands for, and the versions of its "runs".
    """

    rows: "pd.DataFrame"
    manifest: dict[str, Any]

    @property
    def num_missing(self) -> int:
        """How many rows are still to be run."""
        return sum(job["replicates"] for job in self.manifest["jobs"]) - len(self.rows)

    @property
    def trouble(self) -> str:
        """A sentence on the replicates that failed or did not converge; empty if there are none."""
        failed, slow = ((self.rows["status"] == x).sum() for x in ("failed", "not converged"))
        notes = [f"{failed:,} failed, and have no scores to average"] * bool(failed)
        notes += [f"{slow:,} did not converge, and are in the averages"] * bool(slow)
        if not notes:
            return ""
        message = next((f" The first error was {x}" for x in self.rows["message"] if x), "")
        return f"Of {len(self.rows):,} fits, {'; '.join(notes)}.{message}"

    def summary(self) -> "pd.DataFrame":
        """A row for each scenario and method. Each score has its standard error in ``NAME_se``.

        `rmse` is the root of the mean squared error over all replicates. `rmse_ratio` divides it by
        the reference method's on the same replicates, and its error allows for that pairing. The
        settings that a grid varies come last.
        """
        from ptjax.studies.summary import summarise

        return summarise(self.rows, self.manifest["jobs"])

    def by_class(self) -> "pd.DataFrame":
        """For a battery: the coverage in each class of table, worst first.

        `worst_fifth` is the lowest of the coverages in the five fifths of the units by precision.
        """
        if not self._has_battery:
            raise InputError('this study has no rows from a scenario with data = "battery"')
        from ptjax.studies.summary import by_class

        return by_class(self.rows)

    @property
    def _has_battery(self) -> bool:
        return battery.FIFTHS[0] in self.rows and "units" in self.rows

    def plot(self, scores: tuple[str, ...] | None = None) -> "Figure":
        """A panel for each of the summary's `scores`, with bars of two standard errors."""
        from ptjax.studies.plots import plot_summary

        return plot_summary(self.summary(), self.manifest["config"]["level"], scores)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a finished study to a new folder, which `load_study` reads."""
        if self.num_missing:
            raise InputError(f"{self.num_missing:,} rows are still to be run: resume the study")
        write_study(Path(folder), self.manifest, self.rows)

    def __repr__(self) -> str:
        summary, level = self.summary(), self.manifest["config"]["level"]
        names = [*_SHOWN, *self.manifest["functions"]["metrics"]]
        shown = summary[["replicates", "failed", "not_converged"]].copy()
        for name in (x for x in names if x in summary and summary[x].notna().any()):
            texts = list(map(with_error, summary[name], summary[f"{name}_se"]))
            shown[name] = np.where(summary[name].isna(), "", texts)
        lines = [
            shown.rename_axis([None, None]).to_string(),
            self.by_class().round(3).to_string() if self._has_battery else "",
            f"Intervals are {100 * level:g}%. Each ± is a Monte Carlo standard error.",
            f"{self.num_missing:,} rows are still to be run." * bool(self.num_missing),
            self.trouble,
        ]
        return "\n".join(filter(None, lines))


def load_study(folder: str | os.PathLike[str]) -> Study:
    """The results in a study's folder. The study need not have finished."""
    manifest = read_manifest(Path(folder))
    return Study(read_rows(Path(folder), manifest), manifest)
