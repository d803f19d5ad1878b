"""Defaults that depend on the kind of observation. A preset overrides those that it names."""

import sys
from typing import Any

from dqn_cli.agent.replay import slot_bytes, slots_on_mps
from dqn_cli.envs.task import Task
from dqn_cli.settings import Settings

REPLAY_BYTES = 2_200_000_000  # the most that a replay takes unless it is asked to

TABLE = {"hidden": (64, 64), "learning_rate": 3e-4, "gamma": 0.995, "average_steps": 8000}
GRID = {
    "hidden": (256, 128),
    "learning_rate": 2.5e-4,
    "n_steps": 2,
    "double": True,
    "learning_starts": 5000,
    "target_update_interval": 200,
    "exploration_steps": 50_000,
    "exploration_top_eps": 0.1,
    "average_steps": 4000,
    "patience": 500_000,
}
IMAGE = {
    "hidden": (512,),
    "learning_rate": 2.5e-4,
    "batch_size": 32,
    "buffer_size": 300_000,
    "learning_starts": 5000,
    "target_update_interval": 500,
    "exploration_steps": 20_000,
    "exploration_top_eps": 0.1,
    "n_steps": 10,
    "double": True,
    "priority_beta_steps": 2_000_000,
    "average_steps": 4000,
    "patience": 1_000_000,
}
ATARI = {"frame_stack": 4, "clip_rewards": True, "life_loss_ends": True}


def for_task(task: Task) -> dict[str, Any]:
    observations = task.spaces.observations
    defaults: dict[str, Any] = {}
    if observations.of_kind("image"):
        defaults |= IMAGE | (ATARI if task.atari else {})
    elif any(leaf.height_axis is not None for leaf in observations.leaves):
        defaults |= GRID
    elif not observations.of_kind("numbers"):
        defaults |= TABLE
    rows = int(observations.categories[1].sum())
    if rows // 4 > defaults.get("average_steps", Settings().average_steps):
        defaults["average_steps"] = rows // 4  # each averaging passes over the whole table
    fits = REPLAY_BYTES // slot_bytes(task.spaces.fields)
    if sys.platform == "darwin":  # on any device, since a resumed run may move to MPS
        fits = min(fits, slots_on_mps(task.spaces.fields))
    defaults["buffer_size"] = min(defaults.get("buffer_size", Settings().buffer_size), fits)
    return defaults
