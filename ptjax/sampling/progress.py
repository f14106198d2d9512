"""A progress bar on standard error, for runs that last long enough to need one."""

import sys
import time
from threading import Lock
from typing import Any

_QUIET_SECONDS = 1.0


class Progress:
    """Use as a context manager. With `show=None`, it appears on a terminal or in a notebook."""

    def __init__(self, show: bool | None = None) -> None:
        self._show = (sys.stderr.isatty() or "ipykernel" in sys.modules) if show is None else show
        self._started = time.monotonic()
        self._bar: Any = None
        self._lock = Lock()

    def update(self, description: str, completed: float, total: float) -> None:
        if not self._show or time.monotonic() - self._started < _QUIET_SECONDS:
            return
        with self._lock:
            if self._bar is None:
                import rich.console
                import rich.progress

                console = rich.console.Console(stderr=True)
                self._bar = rich.progress.Progress(console=console, redirect_stdout=False)
                self._task = self._bar.add_task(description)
                self._bar.start()
        self._bar.update(self._task, description=description, completed=completed, total=total)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
