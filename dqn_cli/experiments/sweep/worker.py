"""The worker that trains a sweep's runs, one after another: jobs come in, and events go out.

When the pipe closes, because the sweep was stopped or was killed, it saves its run and leaves.
"""

import contextlib
import gc
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable

import filelock
import gymnasium as gym

from dqn_cli.engines import kernels
from dqn_cli.errors import InputError, RunError
from dqn_cli.experiments.sweep.jobs import Advanced, Ended, Event, Job, Warned
from dqn_cli.files import cache_folder
from dqn_cli.processes import Channel
from dqn_cli.storage.run_folder import is_run
from dqn_cli.training.loop import train
from dqn_cli.training.reports import Progress

SECONDS_TO_SAVE = 120  # after which an environment that hangs is given up


def run(job: Job, send: Callable[[Event], None]) -> None:
    """Train a job's run, or go on with it."""

    def report(progress: Progress) -> None:
        returns = (row["eval/return"] for row in reversed(progress.rows) if "eval/return" in row)
        send(Advanced(job.name, progress.steps, next(returns, None)))

    if job.spec:
        gym.registry.setdefault(job.spec.id, job.spec)
    settings = dict(job.settings)
    name = settings.pop("env")
    if is_run(job.folder):
        own_code = {key: settings[key] for key in ("network", "baseline") if key in settings}
        train(job.factory or name, resume=job.folder, on_progress=report, **own_code)
    else:
        train(job.factory or name, run_dir=job.folder, on_progress=report, **settings)


class _Forward(logging.Handler):
    def __init__(self, send: Callable[[Event], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Warned(record.getMessage()))


def _load_kernels() -> None:
    """One worker of a machine compiles them, and the others wait for it."""
    with contextlib.suppress(OSError, RunError), filelock.FileLock(cache_folder() / "kernels.lock"):
        kernels.library("common")


def _listen(parent: Channel, inbox: queue.SimpleQueue) -> None:
    for job in parent:
        inbox.put(job)
    inbox.put(None)
    # A run saves on this signal; without a run, it ends the process.
    if hasattr(signal, "pthread_kill"):  # which also wakes an environment that waits
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)
    time.sleep(SECONDS_TO_SAVE)
    os._exit(1)


def serve(parent: Channel) -> None:
    send = parent.send
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
    inbox: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(parent, inbox), daemon=True).start()
    logging.getLogger("dqn_cli").addHandler(_Forward(send))
    _load_kernels()
    for name, pickled_job in iter(inbox.get, None):
        error = None
        try:
            run(pickle.loads(pickled_job), send)
        except (InputError, RunError) as fault:
            error = str(fault)
        except Exception:
            error = traceback.format_exc().rstrip()
        except KeyboardInterrupt:
            os._exit(128 + signal.SIGTERM)
        sys.stdout.flush()
        send(Ended(name, error))
    os._exit(0)  # the listener is still asleep
