"""Defaults that depend on the kind of observation. A preset overrides those that it names."""

from typing import Any, Literal

from dqn_cli.settings.schema import Settings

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
    "hidden": (256, 256),
    "learning_rate": 5e-4,
    "weight_decay": 0.02,
    "train_freq": 8,
    "buffer_size": 300_000,
    "learning_starts": 5000,
    "target_update_interval": 1000,
    "exploration_steps": 20_000,
    "exploration_top_eps": 0.1,
    "n_steps": 8,
    "advantage_learning": 0.85,
    "prioritized": True,
    "priority_beta_steps": 50_000_000,
    "eval_share": 0.1,
    "average_steps": 400_000,
    "patience": 1_000_000,
}
LARGE_CONVOLUTIONS = {"hidden": (512,), "learning_rate": 2.5e-4}
# As many replayed samples for each step as above, in fewer and larger calls.
GPU_IMAGE = {
    "n_envs": 64,
    "batch_size": 256,
    "train_freq": 32,
    "convolutions": "nature",
    "hidden": (512, 256),
    "target_update_interval": 2048,
    "exploration_steps": 40_000,
    "cuda_graph": True,
}
# The frame skip already holds each action.
ATARI = {"frame_stack": 4, "clip_rewards": True, "life_loss_ends": True, "exploration_hold": 1}


BOARD = {
    "n_steps": 4,
    "double": True,
    "weight_decay": 0.1,
    "advantage_learning": 0.6,
    "exploration_final_eps": 0.002,
    "exploration_top_eps": 0.1,
    "average_steps": 16_000,
    "patience": 500_000,
}
PLAYER = BOARD | {
    "batch_size": 128,
    "train_freq": 8,
    "n_steps": 2,
    "double": False,
    "weight_decay": 0.05,
    "advantage_learning": 0.7,
    "exploration_final_eps": 0.001,
    "exploration_top_eps": 0.03,
    "target_update_interval": 500,
}
LIST = {
    "learning_rate": 3e-3,
    "batch_size": 128,
    "train_freq": 8,
    "gamma": 0.997,
    "n_steps": 15,
    "exploration_final_eps": 0.003,
    "exploration_top_eps": 0.1,
    "exploration_hold": 1,
    "average_steps": 16_000,
}
ENDLESS_LIST = LIST | {"gamma": 0.99, "n_steps": 3, "advantage_learning": 0.7}
PARTS: dict[str, Any] = {
    "hidden": (64, 64),
    "batch_size": 128,
    "train_freq": 8,
    "gamma": 0.98,
    "n_steps": 1,
    "weight_decay": 0.01,
    "advantage_learning": 0.8,
    "buffer_size": 1_000_000,
    "exploration_final_eps": 0.02,
    "exploration_top_eps": 0.2,
    "exploration_hold": 1,
    "average_steps": 50_000,
}
MEMORY: dict[str, Any] = {
    "batch_size": 128,
    "train_freq": 16,
    "n_steps": 2,
    "advantage_learning": 0.8,
    "buffer_size": 500_000,
    "exploration_top_eps": 0.2,
    "exploration_hold": 1,
    "average_steps": 400_000,
}
HELD_OUT: dict[str, Any] = {"blur_recorded": True, "weight_decay": 0.1, "average_steps": 50_000}
HEAD_START: dict[str, Any] = {
    "learning_starts": 0,
    "exploration_steps": 1,
    "exploration_waits": False,
}
LOGGED_SYNC_UPDATES = 20  # between two syncs of the target, while only a log is learnt from
# With no environment, a step is an update. A longer window would value the log's own actions.
OFFLINE: dict[str, Any] = {
    "n_envs": 1,
    "batch_size": 128,
    "train_freq": 1,
    "learning_starts": 0,
    "target_update_interval": LOGGED_SYNC_UPDATES,
    "n_steps": 1,
    "double": True,
    "prioritized": False,
    "advantage_learning": 0.0,
    "average_steps": 2000,
    "patience": None,
}
BATCHED = {"n_envs": 64}  # a batch's step costs little more for being larger
SLOW_STEP, SLOW = 5e-3, {"eval_share": 0.06}  # from so many seconds a step on

Kind = Literal[
    "numbers", "list", "endless list", "board", "player", "table", "grid", "image", "atari"
]
BY_KIND: dict[Kind, dict[str, Any]] = {
    "numbers": {},
    "list": LIST,
    "endless list": ENDLESS_LIST,
    "board": BOARD,
    "player": PLAYER,
    "table": TABLE,
    "grid": GRID,
    "image": IMAGE,
    "atari": IMAGE | ATARI,
}


def for_task(
    kind: Kind, in_parts: bool, held_out: bool, memory: bool, table_rows: int
) -> dict[str, Any]:
    """`table_rows` counts the values of discrete observations."""
    own = BY_KIND[kind] | (MEMORY if memory and kind == "numbers" else {})
    own |= HELD_OUT if held_out and kind == "numbers" else {}
    own |= PARTS if in_parts else {}
    # Each pass of the average reads every row.
    return own | {"average_steps": max(Settings(**own).average_steps, table_rows // 4)}
