"""A checkpoint: one policy, with all that it needs to stand alone."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec

from dqn_cli.agent.heads import HeadState
from dqn_cli.engines.architecture import Weights
from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings
from dqn_cli.storage import tensor_file

if TYPE_CHECKING:
    from dqn_cli.agent.agent import Agent

BEST, LAST = "best.safetensors", "last.safetensors"


class About(msgspec.Struct, frozen=True):
    settings: Settings
    spaces: Spaces
    steps: int
    unit: Annotated[float, msgspec.Meta(gt=0)]  # the reward that an output of 1 stands for
    support: tuple[float, float] | None  # the outer atoms of a categorical head
    offset: float = 0  # the value that an output of 0 stands for
    trial: dict[str, Any] | None = None  # the validation episodes that made it its run's best

    @property
    def head(self) -> HeadState:
        return HeadState(self.unit, self.support, self.offset)


class Checkpoint(NamedTuple):
    weights: Weights
    about: About

    def save(self, path: Path) -> None:
        tensor_file.save(path, "checkpoint", self.weights, self.about)


def policy_of(agent: "Agent") -> Checkpoint:
    """As it is now."""
    about = About(agent.settings, agent.spaces, agent.steps, *agent.q.head.state())
    return Checkpoint(agent.learner.policy_weights(), about)


def find(path: str | Path) -> Path:
    """The file itself, or a run's best checkpoint, or failing that its last."""
    path = Path(path).expanduser()
    for file in (path / BEST, path / LAST, path):
        if file.is_file():
            return file
    if path.is_dir():
        raise InputError(
            f"{path} holds no checkpoint. Give one run's folder, or a .safetensors file."
        )
    raise InputError(f"There is no checkpoint {path}. Give a run's folder, or a .safetensors file.")


def load(path: str | Path) -> Checkpoint:
    return Checkpoint(*tensor_file.load(find(path), "checkpoint", About))
