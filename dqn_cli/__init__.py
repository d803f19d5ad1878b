"""Train a deep Q-network on any Gymnasium environment."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dqn_cli.agent.replay import ReplayBuffer
    from dqn_cli.errors import InputError, RunError
    from dqn_cli.experiments.compare import compare
    from dqn_cli.experiments.sweep import sweep
    from dqn_cli.inference.evaluation import evaluate
    from dqn_cli.inference.policy import Policy, load
    from dqn_cli.training.loop import train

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
    "Policy": "inference.policy",
    "ReplayBuffer": "agent.replay",
    "RunError": "errors",
    "compare": "experiments.compare",
    "evaluate": "inference.evaluation",
    "load": "inference.policy",
    "sweep": "experiments.sweep",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `dqn --help` stays quick."""
    if name not in _HOMES:
        raise AttributeError(f"module 'dqn_cli' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dqn_cli.{_HOMES[name]}"), name)
