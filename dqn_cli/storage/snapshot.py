"""The state for resuming: one file, replaced atomically, which lists the replay's segments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.storage import tensor_file
from dqn_cli.storage.segments import Segment, Segments

STATE = "resume/state.safetensors"

State = TypeVar("State", bound=msgspec.Struct)


class _Manifest(msgspec.Struct, Generic[State]):
    state: State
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

    def save(self, state: msgspec.Struct, replay: ReplayBuffer) -> None:
        """The state's arrays become tensors, and their names stand for them in its JSON."""
        arrays: dict[str, np.ndarray] = {}

        def set_aside(values: np.ndarray) -> dict[str, str]:
            arrays[name := str(len(arrays))] = values
            return {"$array": name}

        self._file.parent.mkdir(exist_ok=True)
        manifest = _Manifest(state, self.segments.write_rest(replay))
        about = msgspec.to_builtins(manifest, enc_hook=set_aside)
        tensor_file.save(self._file, "state", arrays, about)
        self.segments.keep_only(manifest.segments)

    def load(self, kind: type[State]) -> State:
        arrays, about = tensor_file.load(self._file, "state")
        wanted: Any = _Manifest[kind]  # type: ignore[valid-type]
        manifest = msgspec.convert(about, wanted, dec_hook=lambda _, name: arrays[name["$array"]])
        self.segments.listed = manifest.segments
        return manifest.state
