"""Find runs, and group them by environment and by the settings that differ."""

import dataclasses
import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from dqn_cli import keyed_json
from dqn_cli.errors import InputError
from dqn_cli.experiments.curves import Curve
from dqn_cli.experiments.sweep.folder import PLAN
from dqn_cli.settings import Settings, loading
from dqn_cli.settings.grid import Point, describe, shown
from dqn_cli.storage.run_folder import CONFIG, SUMMARY, read_summary
from dqn_cli.usercode import Name

log = logging.getLogger(__name__)

NO_EFFECT = ("workers", "threads", "checkpoint_every", "baseline")
NOT_GROUPING = ("env", "seed", *NO_EFFECT)
DEFAULTS = msgspec.json.decode(msgspec.json.encode(Settings()))


@dataclasses.dataclass(frozen=True)
class Record:
    path: Path
    settings: dict[str, Any]  # with each argument of the environment as env_args.NAME
    result: dict[str, Any]
    curve: Curve
    fingerprint: str | None  # of an environment that is a Python object

    @property
    def best_return(self) -> float:
        tested = self.result["best_return"]  # a time limit may have left no time for that
        return self.curve.returns.max() if tested is None else tested


@dataclasses.dataclass(frozen=True)
class RunGroup:
    env: str
    settings: Point  # those that set it apart
    runs: list[Record]

    @property
    def label(self) -> str:
        return describe(self.settings) or "all runs"


def read_groups(paths: Iterable[str | Path]) -> list[RunGroup]:
    records, by_env = _read_records(paths), defaultdict(list)
    tasks = Counter(name for name, _ in {(r.settings["env"], r.fingerprint) for r in records})
    for record in records:
        name = record.settings["env"]
        by_env[name if tasks[name] == 1 else f"{name} {record.fingerprint}"].append(record)
    return [group for env in sorted(by_env) for group in _split(env, by_env[env])]


def _read_records(paths: Iterable[str | Path]) -> list[Record]:
    folders = {run.resolve(): run for path in paths for run in _find(Path(path).expanduser())}
    records, seen = [], set()
    left_out: dict[str, list[Path]] = defaultdict(list)
    for folder in folders.values():
        try:
            settings, curve = _read_settings(folder), Curve.read(folder)
        except (InputError, OSError) as error:
            log.warning("%s", error)
            left_out["damaged"].append(folder)
            continue
        summary = read_summary(folder)
        result = summary.get("result") or summary.get("so_far")
        fingerprint = summary.get("fingerprint") or _stand_in(folder, settings["env"])
        effective = [item for item in sorted(settings.items()) if item[0] not in NO_EFFECT]
        identity = str([fingerprint, *effective])
        if not result:
            left_out["not finished"].append(folder)
        elif not len(curve.steps):
            left_out["never evaluated in an environment"].append(folder)
        elif identity in seen:
            left_out["the same settings and seed as another"].append(folder)
        else:
            seen.add(identity)
            records.append(Record(folder, settings, result, curve, fingerprint))
            if "result" not in summary:
                log.warning("%s was stopped early, and counts as far as it got.", folder)
    for reason, runs in left_out.items():
        more = f" and {len(runs) - 1} more" * (len(runs) > 1)
        log.warning("Left out %s%s: %s.", runs[0], more, reason)
    if not records:
        raise InputError("There is no finished run with evaluations to compare.")
    return records


def _stand_in(run: Path, env: str) -> str | None:
    """Runs of format 1 have no fingerprint. Those on a nameless object match only in one sweep."""
    if Name.parse(env) not in (Name("object", "lambda"), Name("object", "partial")):
        return None
    return str(next((folder for folder in run.parents if (folder / PLAN).exists()), run))


def _find(path: Path) -> list[Path]:
    runs = []
    for folder, subfolders, files in os.walk(path):
        subfolders.sort()
        if CONFIG in files and SUMMARY in files:
            runs.append(Path(folder))
    if not runs:
        problem = "holds no runs" if path.is_dir() else "is not a folder"
        raise InputError(f"{path} {problem}. Give runs, or folders that hold them.")
    return runs


def _read_settings(run: Path) -> dict[str, Any]:
    try:  # a run writes JSON values, which read far faster as such than as YAML
        pairs = (line.split(": ", 1) for line in (run / CONFIG).read_text("utf-8").splitlines())
        values = json.loads("{" + ",".join(f'"{name}":{value}' for name, value in pairs) + "}")
    except ValueError:
        values = keyed_json.loads(keyed_json.dumps(loading.read_file(run / CONFIG)))
    values = loading.with_later_settings(values)
    settings: dict[str, Any] = {}
    for name, value in (DEFAULTS | values).items():
        if isinstance(value, dict):
            settings |= {f"{name}.{argument}": item for argument, item in value.items()}
        else:
            settings[name] = value
    if settings["steps"] or settings["time_limit"]:  # then no plateau ends the run
        settings["patience"] = None
    return settings


def _split(env: str, records: list[Record]) -> list[RunGroup]:
    names = dict.fromkeys(name for record in records for name in record.settings)
    differing = [n for n in names if n not in NOT_GROUPING and len(_values(n, records)) > 1]
    if "preset" in differing:
        presets = {p: _preset(p) for p in {record.settings["preset"] for record in records}}
        differing = [n for n in differing if n == "preset" or not _follows(presets, n, records)]
    groups: dict[str, RunGroup] = {}
    for record in records:
        point = {name: record.settings[name] for name in differing if name in record.settings}
        if "preset" in point:
            point["preset"] = point["preset"] or "default"
        groups.setdefault(repr(point), RunGroup(env, point, [])).runs.append(record)
    return list(groups.values())


def _values(name: str, records: list[Record]) -> set[str]:
    return {repr(record.settings.get(name, ...)) for record in records}


def _preset(name: str | None) -> dict[str, Any]:
    return loading.gather({"preset": name}) if name in loading.presets() else {}


def _follows(presets: dict[Any, dict[str, Any]], name: str, records: list[Record]) -> bool:
    """Whether a setting differs only because the presets do, so that naming the preset says it."""
    free = []
    for record in records:
        preset = presets[record.settings["preset"]]
        if name not in preset:
            free.append(record)
        elif shown(name, preset[name]) != shown(name, record.settings[name]):
            return False
    return len(_values(name, free)) <= 1
