"""The replay on disk, as segments that are each written once.

The replay only gains slots at one end and loses them at the other, so a save needs just the
segments that are new. Those of a large replay are written while training goes on.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.errors import InputError
from dqn_cli.files import remove_leftovers
from dqn_cli.storage import tensor_file

SEGMENT_BYTES = 32_000_000
WORTH_A_THREAD = 8  # segments in the ring

Segment = tuple[int, int]  # its first slot and the one after its last, counted like `written`


class Segments:
    def __init__(self, folder: Callable[[], Path]) -> None:
        """`folder` says where they belong now, since a run may be moved while it trains."""
        self._folder = folder
        self.listed: list[Segment] = []  # by the state on disk
        self._ahead: list[Segment] = []  # written since, for the next save
        self._thread = ThreadPoolExecutor(1)
        self._writing: tuple[Segment, Future] | None = None
        self._size = 0

    def write_ahead(self, replay: ReplayBuffer) -> None:
        """Start on a full segment in the background, unless one is under way."""
        if self._writing and not self._writing[1].done():
            return
        if replay.capacity < WORTH_A_THREAD * self._slots_in_one(replay):
            return
        self._collect(replay)
        if missing := set(self._cover(replay)[1:-1]) - {*self.listed, *self._ahead}:
            self._folder().mkdir(exist_ok=True)
            newest = max(missing)  # the last that the ring will overwrite
            job = tensor_file.save, self._path(newest), "replay", replay.read(*newest)
            self._writing = newest, self._thread.submit(*job)

    def write_rest(self, replay: ReplayBuffer) -> list[Segment]:
        """Write what is missing, and return the segments that hold the replay as it is now."""
        self._collect(replay)
        self._remove_unused()  # what a killed save left must not take this one's room
        on_disk = [s for s in (*self.listed, *self._ahead) if self._path(s).exists()]
        by_stop = {segment[1]: segment for segment in on_disk}
        segments = []
        for start, stop in self._cover(replay):
            if stop in by_stop and by_stop[stop][0] <= start:  # the ring may have eaten into it
                segments.append(by_stop[stop])
            else:
                tensor_file.save(self._path((start, stop)), "replay", replay.read(start, stop))
                segments.append((start, stop))
        return segments

    def keep_only(self, segments: list[Segment]) -> None:
        self.listed, self._ahead = segments, []
        self._remove_unused()

    def load(self, replay: ReplayBuffer, limits: dict[str, int]) -> None:
        """`limits` bounds the columns of indices, which the kernels follow without checking."""
        for start, stop in self.listed:
            saved, _ = tensor_file.load(path := self._path((start, stop)), "replay")
            sized = all(len(values) == stop - start <= replay.capacity for values in saved.values())
            if not sized or not all(
                0 <= saved[name].min() <= saved[name].max() < limits[name]
                for name in saved.keys() & limits.keys()
            ):
                raise InputError(f"{path} is damaged.")
            replay.write(start, saved)

    def close(self) -> None:
        self._thread.shutdown()

    def _collect(self, replay: ReplayBuffer) -> None:
        """Wait for the background write. It counts only if the ring has not reached it yet."""
        if self._writing:
            (segment, job), self._writing = self._writing, None
            with contextlib.suppress(OSError):  # the next save writes what is not on disk
                job.result()
            oldest = replay.written - len(replay)
            self._ahead = [ahead for ahead in self._ahead if ahead[1] > oldest]
            self._ahead += [segment] if segment[0] >= oldest else []
            self._remove_unused()

    def _remove_unused(self) -> None:
        remove_leftovers(self._folder())
        used = {self._path(segment).name for segment in (*self.listed, *self._ahead)}
        for path in self._folder().glob("replay-*.safetensors"):
            if path.name not in used:
                path.unlink()

    def _cover(self, replay: ReplayBuffer) -> list[Segment]:
        """Ranges that cover the slots in use, cut at fixed places of the ring."""
        size, start, segments = self._slots_in_one(replay), replay.written - len(replay), []
        while start < replay.written:
            position = start % replay.capacity
            room = min(size - position % size, replay.capacity - position, replay.written - start)
            segments.append((start, start + room))
            start += room
        return segments

    def _slots_in_one(self, replay: ReplayBuffer) -> int:
        if not self._size:
            slot_bytes = sum(values.nbytes for values in replay.read(0, 1).values())
            self._size = max(1, min(SEGMENT_BYTES // slot_bytes, max(replay.capacity // 4, 50_000)))
        return self._size

    def _path(self, segment: Segment) -> Path:
        return self._folder() / "replay-{}-{}.safetensors".format(*segment)
