"""The state for resuming: one file, replaced atomically, which lists the replay's segments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.storage import tensor_file
from dqn_cli.storage.segments import Segment, Segments

STATE = "resume/state.safetensors"


class _Manifest(msgspec.Struct):
    state: dict[str, Any]
    segments: list[Segment]


class Snapshots:
    def __init__(self, run: Callable[[], Path]) -> None:
        self._run = run
        self.segments = Segments(lambda: self._file.parent)

    @property
    def _file(self) -> Path:
        return self._run() / STATE

    def exists(self) -> bool:
        return self._file.exists()

    def save(self, state: dict[str, Any], replay: ReplayBuffer) -> None:
        self._file.parent.mkdir(exist_ok=True)
        arrays: dict[str, np.ndarray] = {}
        manifest = _Manifest(_take_arrays(state, "", arrays), self.segments.write_rest(replay))
        tensor_file.save(self._file, "state", arrays, manifest)
        self.segments.keep_only(manifest.segments)

    def load_state(self) -> dict[str, Any]:
        arrays, manifest = tensor_file.load(self._file, "state", _Manifest)
        self.segments.listed = manifest.segments
        return _put_arrays(manifest.state, arrays)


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
