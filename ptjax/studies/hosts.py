"""What the processes of a `jax.distributed` run tell each other. Alone, a process just runs."""

import json
import signal
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np
from jax.experimental import multihost_utils

from ptjax.checks import InputError
from ptjax.numerics.padding import bucket


class Stop:
    """While it is entered, SIGTERM only asks for a stop, so that the rows in hand can be saved.

    `jax.distributed` would otherwise take the signal as notice of preemption, and go on.
    """

    def __init__(self) -> None:
        self.is_asked, self._before = False, None

    def __enter__(self) -> "Stop":
        if threading.current_thread() is threading.main_thread():
            self._before = signal.signal(signal.SIGTERM, self._ask) or signal.SIG_DFL  # type: ignore[assignment]
        return self

    def __exit__(self, *_: object) -> None:
        if self._before is not None:
            signal.signal(signal.SIGTERM, self._before)

    def now(self) -> NoReturn:
        """Every process calls this together, and exits as SIGTERM would have made it."""
        raise SystemExit(128 + signal.SIGTERM)

    def _ask(self, *_: object) -> None:
        self.is_asked = True


def exchange(value: Any) -> list[Any]:
    """Every process's JSON value, in order. All must call this together.

    A DataFrame may arrive as a dict of its columns.
    """
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value, default=lambda table: table.to_dict("list")).encode()
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    padded = np.frombuffer(text.ljust(bucket(int(longest), 4096)), np.uint8)
    return [json.loads(each.tobytes()) for each in multihost_utils.process_allgather(padded)]


def on_leader(action: Callable[..., Any], *arguments: Any) -> Any:
    """Only process 0 touches the disk. All get its result, and all stop if it is refused."""
    result, refusal = None, None
    if jax.process_index() == 0:
        try:
            result = action(*arguments)
        except (InputError, OSError) as error:
            refusal = error
    result, message = exchange((result, refusal and str(refusal)))[0]
    if message:
        raise refusal or InputError(f"process 0 stopped: {message}")
    return result
