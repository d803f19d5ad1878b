"""The state for resuming: one file that is replaced atomically, and the replay segments it lists.

The replay only ever gains slots at one end and loses them at the other, so a save writes just the
segments that are new, straight from the replay's memory.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.errors import InputError
from dqn_cli.files import remove_leftovers
from dqn_cli.storage import tensor_file

STATE = "state.safetensors"
SEGMENT_BYTES = 32_000_000


class _Manifest(msgspec.Struct):
    state: dict[str, Any]
    segments: list[tuple[int, int]]


class Snapshots:
    def __init__(self, run: Path) -> None:
        self._folder = run / "resume"
        self._segments: list[tuple[int, int]] = []  # those that the state on disk lists

    def exists(self) -> bool:
        return (self._folder / STATE).exists()

    def save(self, state: dict[str, Any], replay: ReplayBuffer) -> None:
        self._folder.mkdir(exist_ok=True)
        self._remove_unlisted()  # what a killed save left must not take this one's room
        segments = [self._save_segment(replay, *segment) for segment in _segments(replay)]
        arrays: dict[str, np.ndarray] = {}
        manifest = _Manifest(_take_arrays(state, "", arrays), segments)
        tensor_file.save(self._folder / STATE, "state", arrays, manifest)
        self._segments = segments
        self._remove_unlisted()

    def load_state(self) -> dict[str, Any]:
        arrays, manifest = tensor_file.load(self._folder / STATE, "state", _Manifest)
        self._segments = manifest.segments
        return _put_arrays(manifest.state, arrays)

    def load_replay(self, replay: ReplayBuffer, limits: dict[str, int]) -> None:
        """`limits` bounds the columns of indices, which the kernels follow without checking."""
        for start, stop in self._segments:
            saved, _ = tensor_file.load(self._path(start, stop), "replay")
            sized = all(len(values) == stop - start <= replay.capacity for values in saved.values())
            if not sized or not all(
                0 <= saved[name].min() <= saved[name].max() < limits[name]
                for name in saved.keys() & limits.keys()
            ):
                raise InputError(f"{self._path(start, stop)} is damaged.")
            replay.write(start, saved)

    def _save_segment(self, replay: ReplayBuffer, start: int, stop: int) -> tuple[int, int]:
        """The oldest segment keeps its file while the ring eats into it."""
        for saved in self._segments:
            if saved[0] <= start and saved[1] == stop:
                return saved
        tensor_file.save(self._path(start, stop), "replay", replay.read(start, stop))
        return start, stop

    def _remove_unlisted(self) -> None:
        remove_leftovers(self._folder)
        listed = {self._path(*segment) for segment in self._segments}
        for path in set(self._folder.glob("replay-*.safetensors")) - listed:
            path.unlink()

    def _path(self, start: int, stop: int) -> Path:
        return self._folder / f"replay-{start}-{stop}.safetensors"


def _segments(replay: ReplayBuffer) -> list[tuple[int, int]]:
    """Ranges that cover the slots in use, cut at fixed places of the ring."""
    slot_bytes = sum(values.nbytes for values in replay.read(0, 1).values())
    size = max(1, min(SEGMENT_BYTES // slot_bytes, max(replay.capacity // 8, 50_000)))
    start, segments = replay.written - len(replay), []
    while start < replay.written:
        position = start % replay.capacity
        stop = min(
            start + size - position % size, start + replay.capacity - position, replay.written
        )
        segments.append((start, stop))
        start = stop
    return segments


def _take_arrays(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Move the arrays of nested dicts to `arrays`, leaving their names for JSON to hold."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, dict):
        return {key: _take_arrays(item, f"{name}/{key}", arrays) for key, item in value.items()}
    return value


def _put_arrays(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return arrays[value["$array"]]
    return {key: _put_arrays(item, arrays) for key, item in value.items()}
