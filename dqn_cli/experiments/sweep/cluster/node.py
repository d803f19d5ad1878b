"""One job on a node of a cluster, trained in a scratch folder."""

import dataclasses
import os
import tempfile
import time
from pathlib import Path

from dqn_cli import __version__
from dqn_cli.experiments.sweep.cluster import transfer
from dqn_cli.experiments.sweep.jobs import Ended, Event, Job
from dqn_cli.experiments.sweep.local import LocalPool

POLL_SECONDS = 0.3

Answer = tuple[list[Event], transfer.Saved | None]


class NodeRun:
    def start(self, version: str, job: Job, parcel: transfer.Parcel, gpu: bool) -> Answer:
        """`gpu` tells whether one is reserved, in which case Ray shows us that one alone."""
        if version != __version__:
            return [Ended(job.name, f"The node has dqn {__version__}. Install {version}.")], None
        self._scratch = tempfile.TemporaryDirectory(prefix="dqn-")
        job, cwd = transfer.unpack(job, parcel, Path(self._scratch.name))
        if not gpu:  # Ray may leave those of other runs in sight
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
            if job.settings.get("device", "auto") == "auto":  # nothing hides a Mac's
                job = dataclasses.replace(job, settings=job.settings | {"device": "cpu"})
        self._changes = transfer.Changes(job.folder)
        self._pool = LocalPool(1, cwd)
        self._pool.start(job)
        return [], None

    def poll(self, stop: bool) -> Answer:
        """What has happened, and the run's files if it has saved."""
        if stop:
            self._pool.ask_to_stop()
        events: list[Event] = []
        ended, deadline = False, time.monotonic() + POLL_SECONDS
        while not ended and time.monotonic() < deadline:
            events += self._pool.events()
            ended = any(isinstance(event, Ended) for event in events)
        saved = self._changes.take(ended)
        if ended:
            self._pool.close()
            self._scratch.cleanup()
        return events, saved
