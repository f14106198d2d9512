"""A study's progress and the time that it has left: a bar on a terminal, and lines in a log."""

import sys
import time
from collections import Counter
from datetime import timedelta

from ptjax.sampling.progress import Progress
from ptjax.studies.plan import Job

_SECONDS_BETWEEN_LINES = 15


class Tracker(Progress):
    """Methods differ in cost a thousandfold, so each is timed apart, per row of data."""

    def __init__(self, jobs: list[Job], missing: list[int], show: bool | None) -> None:
        super().__init__(None if show else show)
        self._logging = bool(show) and not self._show
        self._total = sum(job.replicates for job in jobs)
        self._done = self._total - sum(missing)
        self._left, self._timed = Counter[str](), Counter[str]()
        self._seconds = dict[str, float]()
        for job, count in zip(jobs, missing, strict=True):
            self._left[job.variant.label] += count * job.size
        self._logged_at = -float("inf")

    def __enter__(self) -> "Tracker":
        return self

    def advance(self, job: Job, count: int, seconds: float) -> None:
        """Record `count` finished replicates, and the time spent since the last call."""
        method = job.variant.label
        self._done += count
        self._left[method] -= count * job.size
        self._timed[method] += count * job.size
        self._seconds[method] = self._seconds.get(method, 0) + seconds
        remaining = sum(self._left[x] * self._seconds[x] / self._timed[x] for x in +self._timed)
        place = f"{self._done:,} of {self._total:,} rows ({job.case.label}; {method})"
        spent = sum(self._seconds.values())
        self.update(
            place.replace("[", r"\["), spent, spent + remaining + (self._done < self._total)
        )
        if self._logging and time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            hedge = "at least" if (+self._left).keys() - (+self._timed).keys() else "about"
            left = timedelta(seconds=round(remaining))
            print(f"{place}: {hedge} {left} left", file=sys.stderr, flush=True)
