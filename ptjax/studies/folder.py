"""A study's folder. Every file appears whole or not at all, so a run may die at any moment.

study.json      the config, the jobs and the versions; written first
parts/          finished rows, while the study is incomplete
rows.parquet    every row; once it is there, the parts count for nothing
"""

import json
import platform
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ptjax.checks import InputError
from ptjax.numerics.files import replacing
from ptjax.studies.scores import LABELS, SCORES

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
MANIFEST, PARTS, ROWS, LOCK = "study.json", "parts", "rows.parquet", ".lock"
SUMMARY, PLOT = "summary.csv", "summary.png"
_SCRATCH = "." + "[0-9a-f]" * 32 + ".*"
_PACKAGES = ("ptjax", "jax", "jaxlib", "numpyro", "numpy")


class Folder(ExitStack):
    """The one writer of a study's folder. It holds the lock from `open` until it is closed."""

    def __init__(self, path: Path, save_every: float) -> None:
        super().__init__()
        self.path, self.save_every = path, save_every
        self._job, self._waiting, self._saved_at = 0, list["pd.DataFrame"](), time.monotonic()

    def open(self, identity: dict[str, Any], jobs: list[dict[str, Any]]) -> None:
        """Start the study here, or check that it is the one that was started."""
        self._lock()
        identity, run = json.loads(json.dumps(identity)), _this_run()
        manifest = {"format_version": FORMAT_VERSION, **identity, "jobs": jobs, "runs": []}
        if (self.path / MANIFEST).exists():
            manifest = read_manifest(self.path)
            for key, old, new in _differences({key: manifest[key] for key in identity}, identity):
                raise InputError(
                    f"{self.path} holds a different study: {key} was {old} and is now {new}. "
                    "Choose another folder, or delete this one"
                )
        elif taken := [x for x in (PARTS, ROWS, SUMMARY, PLOT) if (self.path / x).exists()]:
            raise InputError(f"{self.path} has a {taken[0]} but no study: choose another folder")
        for scratch in self.path.glob(_SCRATCH):
            scratch.unlink()
        self._manifest = manifest
        self._numbers = {(x["scenario"], x["method"]): i for i, x in enumerate(manifest["jobs"])}
        if not self.complete and run not in manifest["runs"]:
            for key, old, new in _differences((manifest["runs"] or [run])[0], run):
                if key.startswith("versions"):
                    warnings.warn(
                        f"{key} was {old} and is now {new}: rows may differ", stacklevel=2
                    )
            manifest["runs"].append(run)
            _write_manifest(self.path, manifest)

    @property
    def complete(self) -> bool:
        return (self.path / ROWS).exists()

    def missing(self, scenario: str, method: str) -> list[list[int]]:
        """The replicates of a job that have no row yet, as [start, stop) ranges."""
        if self.complete:
            return []
        number = self._numbers[scenario, method]
        absent = np.ones(self._manifest["jobs"][number]["replicates"], np.int8)
        for part in _parts(self.path, number):
            absent[_read_table(part)["replicate"]] = 0
        return np.flatnonzero(np.diff(absent, prepend=0, append=0)).reshape(-1, 2).tolist()

    def add(self, scenario: str, method: str, rows: "pd.DataFrame") -> None:
        if (number := self._numbers[scenario, method]) != self._job:
            self.save()
        self._job = number
        self._waiting += [rows] if len(rows) else []
        if time.monotonic() - self._saved_at >= self.save_every:
            self.save()

    def save(self) -> None:
        """Write the rows that are waiting."""
        import pandas as pd

        waiting, self._waiting, self._saved_at = self._waiting, [], time.monotonic()
        if waiting:
            (self.path / PARTS).mkdir(exist_ok=True)
            name = f"{self._job}-{waiting[0]['replicate'].iloc[0]}.parquet"
            _write_table(self.path / PARTS / name, pd.concat(waiting))

    def finish(self) -> None:
        """Gather the parts into one file."""
        self.save()
        if not self.complete:
            _write_table(self.path / ROWS, read_rows(self.path, self._manifest))
        if (self.path / PARTS).exists():
            shutil.rmtree(self.path / PARTS)

    def _lock(self) -> None:
        from filelock import FileLock, Timeout

        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file: a study needs a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            # The system drops this lock when its process dies, however that happens.
            self.enter_context(FileLock(self.path / LOCK, blocking=False))
        except Timeout:
            raise InputError(
                f"another run is writing to {self.path}: wait for it, or choose another folder"
            ) from None


def write_study(folder: Path, manifest: dict[str, Any], rows: "pd.DataFrame") -> None:
    if taken := [x for x in (MANIFEST, PARTS, ROWS) if (folder / x).exists()]:
        raise InputError(f"{folder} already has a {taken[0]}: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    _write_manifest(folder, manifest)
    _write_table(folder / ROWS, rows)


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    with replacing(folder / MANIFEST) as scratch:
        scratch.write_text(json.dumps(manifest, indent=1), "utf-8")


def _write_table(path: Path, rows: "pd.DataFrame") -> None:
    with replacing(path) as scratch:
        rows.to_parquet(scratch, index=False)


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
        found = manifest["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} holds no study, or its {MANIFEST} is damaged: {error}"
        ) from None
    if found > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer ptjax (format {found}): upgrade ptjax")
    return manifest


def read_rows(folder: Path, manifest: dict[str, Any]) -> "pd.DataFrame":
    """Every row so far, in the order of the jobs and then of the replicates."""
    import pandas as pd

    if (folder / ROWS).exists():
        return _read_table(folder / ROWS)
    frames = [
        pd.concat(map(_read_table, parts))
        .sort_values("replicate")
        .assign(scenario=job["scenario"], method=job["method"])
        for number, job in enumerate(manifest["jobs"])
        if (parts := _parts(folder, number))
    ]
    rows = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    first = [*LABELS, *SCORES]
    rows = rows.reindex(columns=[*first, *sorted(set(rows) - set(first))])
    return rows.assign(message=rows["message"].astype(str).fillna(""))


def _parts(folder: Path, job: int) -> list[Path]:
    return sorted((folder / PARTS).glob(f"{job}-*.parquet"))


def _read_table(path: Path) -> "pd.DataFrame":
    import pandas as pd

    try:
        return pd.read_parquet(path)
    except ValueError as error:
        raise InputError(f"{path} is damaged: delete it and run again ({error})") from None


def _this_run() -> dict[str, Any]:
    return {
        "versions": {"python": platform.python_version(), **{x: version(x) for x in _PACKAGES}},
        "device": jax.local_devices()[0].device_kind,
        "num_devices": jax.device_count(),
        "num_processes": jax.process_count(),
    }


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}")
    elif old != new:
        was, now = ("absent" if x is None else json.dumps(x) for x in (old, new))
        yield key.removeprefix(".").removeprefix("config."), was, now
