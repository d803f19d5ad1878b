"""Carry a job's files to a node that shares no disk with the caller, and its saves back."""

import dataclasses
import json
from pathlib import Path

from msgspec.structs import replace

from dqn_cli.experiments.sweep.jobs import Job, own_code
from dqn_cli.files import write_atomically
from dqn_cli.settings import Settings, loading, notation
from dqn_cli.storage import checkpoint
from dqn_cli.storage.checkpoint import BEST, LAST
from dqn_cli.storage.events import own_event_files
from dqn_cli.storage.run_folder import CONFIG, SUMMARY
from dqn_cli.storage.snapshot import STATE
from dqn_cli.training.reports import result_paths
from dqn_cli.usercode import CODE_SETTINGS

PATH_SETTINGS = (*CODE_SETTINGS, "init_from")

Files = dict[str, bytes]  # by relative path


@dataclasses.dataclass(frozen=True)
class Parcel:
    files: Files
    paths: dict[str, str]  # the settings that name one of these files


@dataclasses.dataclass(frozen=True)
class Saved:
    changed: Files
    names: list[str]  # of all the run's files


def pack(job: Job) -> Parcel:
    """The user's code with the modules beside it, the weights to start from, and the last save."""
    files: Files = {}
    paths = {}
    for key, name in own_code(job.settings).items():
        place, module = Path(name.place), Path(name.place.partition(".")[0])
        if name.kind == "file":
            files |= _read(_python_files(place.parent), place.parent, key)
            paths[key] = str(name.at(f"{key}/{place.name}"))
        elif name.kind == "module" and (module.is_dir() or module.with_suffix(".py").is_file()):
            files |= _read(_python_files(Path.cwd()), Path.cwd(), "cwd")
    if start := job.settings.get("init_from"):
        paths["init_from"] = "start.safetensors"
        files[paths["init_from"]] = checkpoint.find(start).read_bytes()
    if (job.folder / STATE).exists():
        files |= _read(_run_files(job.folder), job.folder, "run")
    return Parcel(files, paths)


def unpack(job: Job, parcel: Parcel, scratch: Path) -> tuple[Job, Path]:
    """The job as the node sees it, and the folder to run it in."""
    (scratch / "cwd").mkdir()
    for name, content in parcel.files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_bytes(content)
    settings = job.settings | {key: str(scratch / path) for key, path in parcel.paths.items()}
    return dataclasses.replace(job, folder=scratch / "run", settings=settings), scratch / "cwd"


class Changes:
    """Follows a run's folder while the run writes to it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sent = self._stamps()

    def take(self, ended: bool) -> Saved | None:
        """The files that have changed, once there is a new save and all of it could be read."""
        try:
            stamps = self._stamps()
            if not ended and stamps.get(STATE) == self._sent.get(STATE):
                return None
            names = [name for name in stamps if stamps[name] != self._sent.get(name)]
            changed = {name: (self._folder / name).read_bytes() for name in names}
            after = self._stamps()
        except FileNotFoundError:
            return None
        if after.keys() != stamps.keys() or after.get(STATE) != stamps.get(STATE):
            return None  # it saved again meanwhile
        self._sent = stamps
        return Saved(changed, list(stamps)) if changed else None

    def _stamps(self) -> dict[str, tuple[int, int, int]]:
        stats = {path: path.stat() for path in _run_files(self._folder)}
        return {
            path.relative_to(self._folder).as_posix(): (stat.st_ino, stat.st_mtime_ns, stat.st_size)
            for path, stat in stats.items()
        }


def store(saved: Saved, job: Job) -> None:
    """Write a node's save as if the run were local, in the order in which a run writes it."""
    own = {key: job.settings[key] for key in PATH_SETTINGS if key in job.settings}
    rank = {CONFIG: -1, STATE: 1, LAST: 2, SUMMARY: 3}
    for name in sorted(saved.changed, key=lambda name: rank.get(name, 0)):
        path, content = job.folder / name, saved.changed[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        if name == CONFIG:
            settings = Settings(**loading.checked(notation.parse_yaml(content)) | own)
            content = notation.to_yaml(settings).encode()
        elif name == SUMMARY:
            content = _moved_summary(content, job.folder)
        write_atomically(path, content)
        if name in (BEST, LAST):
            loaded = checkpoint.load(path)
            about = replace(loaded.about, settings=replace(loaded.about.settings, **own))
            checkpoint.Checkpoint(loaded.weights, about).save(path)
    for path in [*job.folder.glob("resume/*"), *own_event_files(job.folder)]:
        if path.relative_to(job.folder).as_posix() not in saved.names:
            path.unlink()


def _moved_summary(content: bytes, folder: Path) -> bytes:
    summary = json.loads(content)
    if "result" in summary:
        summary["result"] |= result_paths(folder)
    return json.dumps(summary, indent=2).encode() + b"\n"


def _run_files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("[!.]*") if not path.is_dir()]


def _python_files(folder: Path) -> list[Path]:
    packages = [marker.parent for marker in folder.glob("*/__init__.py")]
    found = [*folder.glob("*.py"), *(path for p in packages for path in p.rglob("*.py"))]
    return [path for path in found if path.is_file()]


def _read(paths: list[Path], root: Path, prefix: str) -> Files:
    return {f"{prefix}/{path.relative_to(root).as_posix()}": path.read_bytes() for path in paths}
