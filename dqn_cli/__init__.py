"""Train a deep Q-network on any Gymnasium environment."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dqn_cli.agent.replay import ReplayBuffer
    from dqn_cli.errors import InputError, RunError
    from dqn_cli.evaluate import evaluate
    from dqn_cli.experiments.compare import compare
    from dqn_cli.experiments.sweep import sweep
    from dqn_cli.policy import Policy, load
    from dqn_cli.train import train

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Policy",
    "ReplayBuffer",
    "RunError",
    "compare",
    "evaluate",
    "load",
    "sweep",
    "train",
]

_HOMES = {
    "InputError": "errors",
    "Policy": "policy",
    "ReplayBuffer": "agent.replay",
    "RunError": "errors",
    "compare": "experiments.compare",
    "evaluate": "evaluate",
    "load": "policy",
    "sweep": "experiments.sweep",
    "train": "train",
}


class _Package(ModuleType):
    """Imports on first use, so that `dqn --help` stays quick.

    Importing the module `dqn_cli.train` would otherwise hide the function of that name.
    """

    def __getattribute__(self, name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"dqn_cli.{_HOMES[name]}"), name)
        return super().__getattribute__(name)


sys.modules[__name__].__class__ = _Package
