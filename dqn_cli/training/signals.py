"""Turn Ctrl-C, SIGTERM and a hang-up into a request to stop, honoured between two steps."""

import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dqn_cli.errors import INTERRUPTIBLE, Interrupted

ECHO_SECONDS = 0.05  # a launcher such as make may pass on a signal that we also got directly


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Yield a function that raises `Interrupted` once a signal has come.

    While we wait for an environment, which may hang, the signal itself raises it. So does a
    second Ctrl-C, anywhere.
    """
    received: list[tuple[int, float]] = []

    def handle(number: int, frame: Any) -> None:
        if not received:
            received.append((number, time.monotonic()))
        elif number == signal.SIGINT and time.monotonic() - received[0][1] > ECHO_SECONDS:
            raise Interrupted(number, at_once=True)
        if any(caller.f_code in INTERRUPTIBLE for caller, _ in traceback.walk_stack(frame)):
            check()

    def check() -> None:
        if received:
            raise Interrupted(received[0][0])

    previous = {number: signal.signal(number, handle) for number in _stopping_signals()}
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None stands for one set from C


def _stopping_signals() -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])]  # not nohup
