"""What a sweep is to run, and the name of each run's folder."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from dqn_cli import keyed_json
from dqn_cli.datasets.store import whole_name
from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import InputError
from dqn_cli.settings import loading
from dqn_cli.settings.grid import Axis, Point, Range, overlay, read_axes, shown
from dqn_cli.settings.schema import AS_IN_FORMAT_1
from dqn_cli.storage import tensor_file
from dqn_cli.usercode import CODE_SETTINGS, Name

MOST_RUNS = 100_000
ONE_CORE = {"workers": 0, "threads": 1}


class Plan(msgspec.Struct, frozen=True):
    settings: dict[str, Any]  # the user's choices that all runs share
    axes: dict[str, Axis]
    first_seed: int
    seeds: int
    trials: int | None
    version: int = 1  # the format in which the sweep began, whose defaults its runs all keep

    def points(self) -> list[Point]:
        """The whole grid. For a search, enough points to show each value and each range's ends."""
        lists = {
            key: [axis.low, axis.high] if isinstance(axis, Range) else axis
            for key, axis in self.axes.items()
        }
        if self.trials:
            first = {key: values[0] for key, values in lists.items()}
            return [first] + [first | {key: value} for key in lists for value in lists[key][1:]]
        return [dict(zip(lists, row, strict=True)) for row in itertools.product(*lists.values())]

    def runs(self, point: Point, group: str) -> dict[str, dict[str, Any]]:
        """The settings for each seed of a point, by the run's folder within the sweep's."""
        settings = (AS_IN_FORMAT_1 if self.version == 1 else {}) | overlay(self.settings, point)
        settings |= {name: value for name, value in ONE_CORE.items() if settings.get(name) is None}
        return {
            f"{group}/seed-{seed}".lstrip("/"): settings | {"seed": seed}
            for seed in range(self.first_seed, self.first_seed + self.seeds)
        }

    def identity(self) -> dict[str, Any]:
        """Plans that agree in this may share a folder: a name means the same run in both."""
        if self.trials:
            seeds = {"seed": self.first_seed, "seeds": self.seeds}
            return self.settings | seeds | {"grid": self.axes, "trials": True}
        return self.settings | {"grid": list(self.axes)}

    def folder_name(self) -> str:
        label = _slug(Name.parse(self.settings.get("env", "")).label)
        kind = "search" if self.trials else "sweep"
        return f"{label}_{kind}_{digest([self.identity(), self.axes])}".lstrip("_")


def make_plan(
    env: EnvLike | None,
    flags: dict[str, Any],
    config_file: str | Path | None,
    grid: Mapping[str, Any] | Iterable[str],
    seeds: int,
    trials: int | None,
) -> Plan:
    axes = read_axes(grid)
    given = loading.checked(flags) | ({} if env is None else {"env": str(Name.of(env))})
    if twice := sorted(axes.keys() & given.keys()):
        raise InputError(f"{twice[0]} is both set and in --grid. Drop one.")
    from_file = loading.read_file(Path(config_file).expanduser()) if config_file else {}
    version = 1 if loading.is_from_format_1(from_file) else tensor_file.VERSION
    if version == 1:  # which stands for these, so that the sweep is the one that it was then
        from_file = {name: value for name, value in from_file.items() if name not in AS_IN_FORMAT_1}
    presets = axes.get("preset", [given["preset"]] if "preset" in given else [])
    for preset in presets if from_file and isinstance(presets, list) else ():
        loading.warn_if_overridden(preset, from_file)
    settings = {k: _anchored(k, v) for k, v in overlay(from_file, given).items() if k not in axes}
    named = Name.parse(settings.get("env", ""))
    if env is None and "env" not in axes and (named.kind == "object" or not named.label):
        raise InputError("Name an environment, as in: dqn sweep --env CartPole-v1 --seeds 5")
    for key, axis in axes.items():
        if isinstance(axis, list):
            axes[key] = [_anchored(key, value) for value in axis]
        elif trials is None:
            raise InputError(f"{key} is a range. Add --trials N to search it, or list values: A,B")
    if trials is not None and (not axes or "env" in axes):
        raise InputError(
            "A search takes one environment, and settings to vary, such as: "
            "--grid learning_rate=1e-4..1e-2"
        )
    points = trials or math.prod(len(axis) for axis in axes.values() if isinstance(axis, list))
    if seeds < 1 or trials == 0 or not 1 <= seeds * points <= MOST_RUNS:
        raise InputError(f"--seeds, --grid and --trials must make from 1 to {MOST_RUNS:,} runs.")
    first_seed = settings.pop("seed", 0)
    return Plan(settings, axes, first_seed, seeds, trials, version)


def group_name(point: Point) -> str:
    """A folder name that no other point has: where it cannot spell a value, it adds a hash."""
    words = {key: shown(key, value) for key, value in point.items()}
    name = ",".join(f"{_slug(key)}={_slug(word)}" for key, word in words.items())
    if len(name) <= 120 and all(_slug(text) == text for text in (*words, *words.values())):
        return name
    return f"{name[:120]}_{digest(point)}"


def digest(value: Any) -> str:
    with_text_keys = json.loads(keyed_json.dumps(value))  # only those can be sorted
    return hashlib.sha256(msgspec.json.encode(with_text_keys, order="sorted")).hexdigest()[:8]


def _slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text.rpartition("/")[2], flags=re.ASCII)[-40:]


def _anchored(name: str, value: Any) -> Any:
    if name == "init_from" and value:
        return str(Path(value).expanduser().resolve())
    if name == "data":
        return whole_name(value)
    return str(Name.of(value)) if name in CODE_SETTINGS else value
