"""What to call each action in a video."""

import enum
import itertools

import gymnasium as gym

from dqn_cli.envs.actions import ActionLayout

# Gymnasium's own environments name their actions only in their documentation.
DOCUMENTED = {
    "AcrobotEnv": ("torque -1", "no torque", "torque +1"),
    "BlackjackEnv": ("stick", "hit"),
    "CartPoleEnv": ("push left", "push right"),
    "CliffWalkingEnv": ("up", "right", "down", "left"),
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "LunarLander": ("coast", "left engine", "main engine", "right engine"),
    "MountainCarEnv": ("push left", "coast", "push right"),
    "TaxiEnv": ("south", "north", "east", "west", "pick up", "drop off"),
}
MINATAR = ("no-op", "left", "up", "right", "down", "fire")


def action_names(env: gym.Env, actions: ActionLayout) -> list[str]:
    """The environment's names if it has one for each action, or else the actions' values."""
    names = _given(env)
    if actions.in_parts:
        return [f"part {n}: {x:.5g}" for n, values in enumerate(actions.choices) for x in values]
    if actions.shape is None and len(names) == actions.count:
        return names
    return [", ".join(f"{x:.5g}" for x in values) for values in itertools.product(*actions.choices)]


def _given(env: gym.Env) -> list[str]:
    inner = env.unwrapped
    package = type(inner).__module__.partition(".")[0]
    if env.has_wrapper_attr("get_action_meanings"):
        return [str(name) for name in env.get_wrapper_attr("get_action_meanings")()]
    members = getattr(inner, "actions", None)
    if isinstance(members, type) and issubclass(members, enum.IntEnum):  # as in MiniGrid
        return [member.name for member in sorted(members)]
    if package == "minatar":
        return [MINATAR[number] for number in env.get_wrapper_attr("action_set")]
    if package == "highway_env":
        return list(getattr(env.get_wrapper_attr("action_type"), "actions_indexes", ()))
    return list(DOCUMENTED.get(type(inner).__name__, ())) if package == "gymnasium" else []
