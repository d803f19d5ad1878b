"""The replay: where steps are stored, and how batches of transitions are drawn from them."""

from dqn_cli.agent.replay.batch import Batch, Draw
from dqn_cli.agent.replay.buffer import ReplayBuffer

__all__ = ["Batch", "Draw", "ReplayBuffer"]
