"""What passes between a sweep and the pool that trains its runs."""

import dataclasses
from pathlib import Path
from typing import Any, Protocol

from dqn_cli.usercode import CODE_SETTINGS, Name


def own_code(settings: dict[str, Any]) -> dict[str, Name]:
    """Those of a run's settings that name the user's code."""
    names = {key: Name.parse(settings.get(key, "")) for key in CODE_SETTINGS}
    return {key: name for key, name in names.items() if name.is_code}


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    folder: Path
    settings: dict[str, Any]
    factory: Any = None  # the environment, if it is a Python object
    spec: Any = None  # Gymnasium's record of an id, which may be registered only by the caller

    def has_own_code(self) -> bool:
        return self.factory is not None or bool(own_code(self.settings))


@dataclasses.dataclass(frozen=True)
class Advanced:
    name: str
    steps: int
    latest_return: float | None


@dataclasses.dataclass(frozen=True)
class Warned:
    message: str


@dataclasses.dataclass(frozen=True)
class Ended:
    name: str
    error: str | None = None


Event = Advanced | Warned | Ended


class Pool(Protocol):
    def slots(self) -> int:
        """How many jobs may run at once."""

    def start(self, job: Job) -> None: ...

    def events(self) -> list[Event]:
        """What has happened, after a short wait. Every job ends with one `Ended`."""

    def ask_to_stop(self) -> None:
        """Have the running jobs save and end."""

    def close(self) -> None:
        """Leave no process behind."""
