"""Turn Ctrl-C and SIGTERM into a request to stop, which the loop honours between two steps."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dqn_cli.errors import Interrupted

ECHO_SECONDS = 0.05  # a launcher such as make may pass on a signal that we also got directly


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Yield a function that raises `Interrupted` once a signal has come. A second one acts at once."""
    received: list[tuple[int, float]] = []

    def handle(number: int, frame: Any) -> None:
        if not received:
            received.append((number, time.monotonic()))
        elif time.monotonic() - received[0][1] > ECHO_SECONDS:
            raise Interrupted(number, at_once=True)

    def check() -> None:
        if received:
            raise Interrupted(received[0][0])

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
