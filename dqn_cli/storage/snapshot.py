"""The state for resuming: one file that is replaced atomically, and the replay segments it lists.

The replay only ever gains slots at one end and loses them at the other, so a save writes just the
segments that are new, straight from the replay's memory.
"""

from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.errors import InputError
from dqn_cli.storage import tensor_file

STATE = "state.safetensors"
SEGMENT_BYTES = 32_000_000


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._segments: list[tuple[int, int]] = []

    def exists(self) -> bool:
        return (self._folder / STATE).exists()

    def save(self, state: dict[str, Any], replay: ReplayBuffer) -> None:
        self._folder.mkdir(exist_ok=True)
        start_of_saved = {stop: start for start, stop in self._segments}
        segments = []
        for start, stop in _segments(replay):
            if start_of_saved.get(stop, stop) <= start:
                start = start_of_saved[stop]
            else:
                tensor_file.save(self._path(start, stop), "replay", replay.read(start, stop))
            segments.append((start, stop))
        arrays: dict[str, np.ndarray] = {}
        about = {"state": _take_arrays(state, "", arrays), "segments": segments}
        tensor_file.save(self._folder / STATE, "state", arrays, about)
        self._segments = segments
        listed = {self._folder / STATE, *(self._path(*segment) for segment in segments)}
        for path in set(self._folder.iterdir()) - listed:
            path.unlink()

    def load_state(self) -> dict[str, Any]:
        arrays, about = tensor_file.load(self._folder / STATE, "state")
        self._segments = [(int(start), int(stop)) for start, stop in about["segments"]]
        return _put_arrays(about["state"], arrays)

    def load_replay(self, replay: ReplayBuffer, table_rows: int) -> None:
        for start, stop in self._segments:
            saved, _ = tensor_file.load(self._path(start, stop), "replay")
            # The kernels follow these numbers without checking them.
            for name, limit in ("back", replay.capacity), ("observation.indices", table_rows):
                if name in saved and not 0 <= saved[name].min() <= saved[name].max() < limit:
                    raise InputError(f"{self._path(start, stop)} is damaged.")
            replay.write(start, saved)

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
    """Move the arrays of nested dicts to `arrays`, leaving their names, so that JSON holds the rest."""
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
