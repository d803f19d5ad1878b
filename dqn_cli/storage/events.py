"""Write TensorBoard's event file, from its own message types.

Its writer classes take a quarter of a CartPole run to import, so the records are framed here.
"""

import re
import struct
import time
from pathlib import Path
from typing import Any

import google_crc32c
import msgspec
from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import plugin_data_pb2

from dqn_cli.settings import Settings

DASHBOARD = {
    "How good is the policy?": {
        "Greedy return": ["eval/return$", "eval/random_return", "eval/baseline_return"],
        "Return while exploring": ["train/episode_return"],
        "Episode length": [".*/episode_length"],
    },
    "Is learning healthy?": {
        "Predicted value": ["train/q_mean"],
        "TD loss": ["train/loss"],
        "Exploration": ["train/epsilon"],
        "Speed": ["time/steps_per_second"],
    },
}


def own_event_files(folder: Path) -> list[Path]:
    """The oldest first. Other tools name theirs after a host, where ours have only a time."""
    files = sorted(folder.glob("events.out.tfevents.*"))
    return [file for file in files if re.fullmatch(r"events\.out\.tfevents\.\d+\.\d{6}", file.name)]


def read_events(folder: Path) -> list[dict[str, float]]:
    """The rows of metrics in the newest of our event files that has any."""
    rows: list[dict[str, float]] = []
    for file in own_event_files(folder):
        data, at, events = file.read_bytes(), 0, []
        while at + 12 <= len(data):
            record = data[at + 12 : at + 12 + struct.unpack_from("<Q", data, at)[0]]
            at += 16 + len(record)
            if data[at - 4 : at] != _checksum(record):
                break
            events.append(event_pb2.Event.FromString(record))
        rows = [
            {"step": event.step, "seconds": event.wall_time - events[0].wall_time}
            | {value.tag: value.simple_value for value in event.summary.value}
            for event in events
            if event.step
        ] or rows
    return rows


class EventFile:
    def __init__(self, folder: Path, settings: Settings, started: float) -> None:
        self.name = f"events.out.tfevents.{time.time():.6f}"
        # Unbuffered, so that TensorBoard sees each point at once.
        self._file = (folder / self.name).open("wb", buffering=0)
        self._write(started, file_version="brain.Event:2")
        self._write(started, session_log={"status": event_pb2.SessionLog.START})
        self._write(started, summary={"value": [_hparams(settings, started), _dashboard()]})

    def add(self, step: int, wall_time: float, scalars: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._write(wall_time, step=step, summary={"value": values})

    def close(self) -> None:
        self._file.close()

    def _write(self, wall_time: float, **fields: Any) -> None:
        event = event_pb2.Event(wall_time=wall_time, **fields).SerializeToString()
        length = struct.pack("<Q", len(event))
        self._file.write(length + _checksum(length) + event + _checksum(event))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _hparams(settings: Settings, started: float) -> Any:
    data = plugin_data_pb2.HParamsPluginData()
    data.session_start_info.start_time_secs = started
    for name, value in msgspec.to_builtins(settings).items():
        cell = data.session_start_info.hparams[name]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, int | float):
            cell.number_value = value
        else:
            cell.string_value = str(value)
    empty = tensor_pb2.TensorProto(dtype=types_pb2.DT_FLOAT, tensor_shape={"dim": [{"size": 0}]})
    return _plugin_value("_hparams_/session_start_info", "hparams", data.SerializeToString(), empty)


def _dashboard() -> Any:
    layout = layout_pb2.Layout(
        category=[
            {
                "title": question,
                "chart": [{"title": t, "multiline": {"tag": tags}} for t, tags in charts.items()],
            }
            for question, charts in DASHBOARD.items()
        ]
    )
    tensor = tensor_pb2.TensorProto(
        dtype=types_pb2.DT_STRING, string_val=[layout.SerializeToString()]
    )
    return _plugin_value("custom_scalars__config__", "custom_scalars", b"", tensor)


def _plugin_value(tag: str, plugin: str, content: bytes, tensor: Any) -> Any:
    metadata = {"plugin_data": {"plugin_name": plugin, "content": content}}
    return summary_pb2.Summary.Value(tag=tag, metadata=metadata, tensor=tensor)
